//! Encrypts small values, with ChaCha20-Poly1305.

use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

pub struct Key(LessSafeKey);

impl Key {
    pub fn new(bytes: [u8; 32]) -> Self {
        Self(LessSafeKey::new(
            UnboundKey::new(&CHACHA20_POLY1305, &bytes).expect("the length is the cipher's"),
        ))
    }

    /// The name is authenticated too, so that no value can be moved to another name.
    pub fn seal(&self, name: &str, value: &[u8]) -> Vec<u8> {
        let (nonce, mut sealed) = (ac_os::random::<NONCE_LEN>(), value.to_vec());
        self.0
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(name),
                &mut sealed,
            )
            .expect("no value in memory is too long for the cipher");
        [&nonce[..], &sealed].concat()
    }

    pub fn open(&self, name: &str, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        Some(self.0.open_in_place(nonce, Aad::from(name), rest).ok()?.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_under_its_own_key_and_name() {
        let [key, other] = [1, 2].map(|byte| Key::new([byte; 32]));
        let sealed = key.seal("A", b"open sesame");
        assert_ne!(sealed, key.seal("A", b"open sesame"));
        assert_eq!(key.open("A", sealed.clone()).unwrap(), b"open sesame");
        assert_eq!(key.open("B", sealed.clone()), None);
        assert_eq!(other.open("A", sealed), None);
    }
}
