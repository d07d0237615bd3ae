//! Signs each of a client's messages, so that a console cannot make one up, repeat it or reorder it.
//!
//! An SSH key may need a touch for each signature. So it signs only the opening, which names a key
//! that lasts as long as the client's process.

use std::sync::Arc;

use ac_protocol::{
    Blob, ErrorCode, Fault,
    channel::{Control, Message},
};
use bytes::Bytes;
use ring::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};

#[derive(Clone)]
pub struct MessageKey(Arc<Ed25519KeyPair>);

impl MessageKey {
    pub fn generate() -> Self {
        let pair = Ed25519KeyPair::from_seed_unchecked(&ac_os::random::<32>());
        Self(pair.expect("any 32 bytes are a seed").into())
    }

    pub fn public(&self) -> Blob {
        self.0.public_key().as_ref().to_vec().into()
    }

    /// Gives the function that signs one channel's messages, in their order.
    pub fn signer(self, challenge: Blob) -> impl FnMut(Bytes) -> Bytes {
        let mut count = 0;
        move |message| {
            let signature = self.0.sign(&Message::to_sign(&challenge, count, &message));
            count += 1;
            Message::with_signature(signature.as_ref(), &message)
        }
    }
}

/// Gives the function that checks one channel's messages, and takes their signatures off. With no
/// key, it passes them as they are.
pub fn verifier(key: Option<Blob>, challenge: Blob) -> impl FnMut(Bytes) -> Result<Bytes, Fault> {
    let mut count = 0;
    move |bytes| {
        let Some(key) = &key else { return Ok(bytes) };
        let (signature, message) = Message::split_signature(&bytes);
        let is_valid = match signature {
            Some(signature) => {
                let signed = Message::to_sign(&challenge, count, &message);
                UnparsedPublicKey::new(&ED25519, &key[..]).verify(&signed, signature).is_ok()
            }
            // A console may break a stream off, as it may cancel a job.
            None => matches!(
                Message::decode(&message),
                Ok(Message::Control(Control::Close { error: Some(_) }))
            ),
        };
        count += 1;
        let forged = || {
            Fault::new(ErrorCode::BadSignature, "a message was not signed by the channel's client")
        };
        is_valid.then_some(message).ok_or_else(forged)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_clients_messages_pass_each_once_in_order_and_on_their_own_channel() {
        let key = MessageKey::generate();
        let plain = ["rm", " -i"].map(|text| Message::Data(text.into()).encode());
        let signed = plain.clone().map(key.clone().signer("challenge".into()));
        let passes = |challenge: &'static str, messages: &[&Bytes]| {
            let mut verify = verifier(Some(key.public()), challenge.into());
            messages.iter().map(|&it| verify(it.clone())).collect::<Result<Vec<_>, _>>().ok()
        };
        assert_eq!(passes("challenge", &[&signed[0], &signed[1]]), Some(plain.to_vec()));
        let strangers = MessageKey::generate().signer("challenge".into())(plain[0].clone());
        let end = Message::from(Control::End).encode();
        for forged in
            [&[&signed[1]][..], &[&signed[0], &signed[0]], &[&plain[0]], &[&strangers], &[&end]]
        {
            assert_eq!(passes("challenge", forged), None);
        }
        assert_eq!(passes("another", &[&signed[0]]), None);
    }
}
