//! Refusing a file that holds a secret, since a file must arrive exact or not at all.

use std::io::{self, Read};

use crate::Secrets;

struct WithoutSecrets<'a, R> {
    file: R,
    secrets: &'a Secrets,
    /// The end of what was read, in which a secret could begin.
    tail: Vec<u8>,
}

impl Secrets {
    /// Fails if the bytes hold one of the known values.
    pub fn refuse(&self, bytes: &[u8]) -> io::Result<()> {
        match self.find_values(bytes).is_empty() {
            true => Ok(()),
            false => Err(io::Error::other("it holds a secret")),
        }
    }

    /// Reads a file, and fails once it has read one of the known values.
    pub fn refuse_in(&self, file: impl Read) -> impl Read {
        WithoutSecrets { file, secrets: self, tail: Vec::new() }
    }
}

impl<R: Read> Read for WithoutSecrets<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = self.file.read(buffer)?;
        self.tail.extend_from_slice(&buffer[..len]);
        self.secrets.refuse(&self.tail)?;
        self.tail.drain(..self.tail.len().saturating_sub(self.secrets.longest()));
        Ok(len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_found_wherever_the_reads_split_it() {
        let secrets = Secrets::new(["open-sesame".into()].into());
        let read = |text: &[u8], at: usize| {
            secrets.refuse_in(text[..at].chain(&text[at..])).read_to_end(&mut Vec::new())
        };
        for at in 0..20 {
            assert!(read(b"..... open-sesame .....", at).is_err(), "{at}");
            assert_eq!(read(b"..... open-sesamo .....", at).unwrap(), 23);
        }
    }
}
