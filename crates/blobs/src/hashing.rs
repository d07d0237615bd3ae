//! Works out a blob's name while its bytes pass.

use std::io::{self, Read, Write};

use ac_protocol::files::{BlobRef, Digest};
use sha2::{Digest as _, Sha256};

const BUFFER_BYTES: usize = 256 << 10;

/// Hashes all that is written to it, and passes it on.
pub struct Hashing<W> {
    pub inner: W,
    hasher: Sha256,
    size: u64,
}

#[derive(Debug, thiserror::Error)]
#[error("its content does not match its digest")]
struct Mismatch;

impl<W: Write> Hashing<W> {
    pub fn new(inner: W) -> Self {
        Self { inner, hasher: Sha256::new(), size: 0 }
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    pub fn blob(&self) -> BlobRef {
        BlobRef::new(Digest(self.hasher.clone().finalize().into()), self.size)
    }

    pub fn copy_from(&mut self, source: impl Read) -> io::Result<()> {
        io::copy(&mut io::BufReader::with_capacity(BUFFER_BYTES, source), self).map(drop)
    }
}

impl<W: Write> Write for Hashing<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let len = self.inner.write(bytes)?;
        self.hasher.update(&bytes[..len]);
        self.size += len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// Reads some content to its end, and gives its name.
pub fn blob_of(content: impl Read) -> io::Result<BlobRef> {
    let mut hashing = Hashing::new(io::sink());
    hashing.copy_from(content).map(|()| hashing.blob())
}

/// Whether an error says that a blob's content is not what its name stands for.
pub fn is_mismatch(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Mismatch>())
}

pub(crate) fn check(found: BlobRef, expected: BlobRef) -> io::Result<()> {
    if found == expected { Ok(()) } else { Err(mismatch()) }
}

pub(crate) fn mismatch() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, Mismatch)
}
