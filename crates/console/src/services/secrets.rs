//! Keeps the secrets that jobs name, and gives each to the machines whose work needs it.
//!
//! The values are encrypted under a key that is in a file of its own, which no backup copies.

use std::{
    io,
    path::{Path, PathBuf},
};

use ac_config::masking::MAX_VALUE_BYTES;
use ac_console_api::{NewSecret, Secret};
use ac_console_store::{Db, Error, Folder, NewAuditEntry, Result, Store, now, validate_labels};
use ac_mask::MIN_BYTES;
use ac_protocol::{ErrorCode, Id, inputs::check_name};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};

const KEY_FILE: &str = "secrets.key";

pub struct Secrets {
    store: Store,
    key_file: PathBuf,
}

struct Key(LessSafeKey);

impl Secrets {
    pub fn new(store: Store, folder: &Folder) -> Self {
        Self { store, key_file: folder.path(KEY_FILE) }
    }

    pub async fn list(&self) -> Result<Vec<Secret>> {
        self.store.read(|db| db.secrets()).await
    }

    pub async fn set(&self, who: String, new: NewSecret) -> Result<Secret> {
        let NewSecret { name, value, labels } = new;
        check_name(&name).map_err(|fault| Error::from(fault).about("name"))?;
        check_value(&value).map_err(|error| error.about("value"))?;
        // A blank label often comes from an unset variable. Dropping it would open the secret to all.
        if labels.iter().flatten().any(|label| label.trim().is_empty()) {
            return Err(Error::refused(ErrorCode::Invalid, "a label is blank").about("labels"));
        }
        let labels = labels.map(validate_labels).transpose()?;
        let key_file = self.key_file.clone();
        let set = move |db: Db| {
            // In the transaction, so that two first secrets cannot each make a key.
            let key = match Key::load(&key_file)? {
                Some(key) => key,
                None => Key::create(&key_file)?,
            };
            let earlier = db.secrets()?.into_iter().find(|it| it.name == name).map(|it| it.labels);
            let labels = labels.or(earlier).unwrap_or_default();
            let secret = Secret { name, labels, set_at: now(), set_by: who };
            db.put_secret(&secret, &key.seal(&secret.name, &value)?)?;
            db.add_audit_entry(NewAuditEntry::new(&secret.set_by, "secret.set", &secret.name))?;
            Ok(secret)
        };
        self.store.write(set).await
    }

    /// Returns the secret as it was.
    pub async fn remove(&self, who: String, name: String) -> Result<Secret> {
        let remove = move |db: Db| {
            let (secret, _) = db.secret(&name)?;
            db.remove_secret(&name)?;
            db.add_audit_entry(NewAuditEntry::new(&who, "secret.removed", &name))?;
            Ok(secret)
        };
        self.store.write(remove).await
    }

    /// Gives a machine a secret's value, if its work names that and it has the secret's labels.
    pub async fn value_for(&self, machine: Id, job: Id, name: String) -> Result<Vec<u8>> {
        let key_file = self.key_file.clone();
        let read = move |db: Db| {
            if !db.may_have_secret(&machine, &job, &name)? {
                let message = "no job or schedule that this console has asked for names it";
                return Err(Error::refused(ErrorCode::NotGranted, message));
            }
            db.check_secret_labels(&[name.clone()].into(), &machine)?;
            let (_, sealed) = db.secret(&name)?;
            Key::load(&key_file)?.and_then(|key| key.open(&name, sealed)).ok_or_else(|| {
                let message = format!(
                    "the console's {KEY_FILE} is not the one that it was set under; restore that file, or set the secret again"
                );
                Error::refused(ErrorCode::Failed, message)
            })
        };
        self.store.read(read).await
    }
}

impl Key {
    fn load(path: &Path) -> io::Result<Option<Self>> {
        match std::fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => Self::parse(&text?).map(Some),
        }
    }

    fn create(path: &Path) -> io::Result<Self> {
        let text = hex::encode(ac_os::random::<32>()) + "\n";
        ac_os::files::replace(path, text.as_bytes())?;
        Self::parse(&text)
    }

    fn parse(text: &str) -> io::Result<Self> {
        let bytes = hex::decode(text.trim_start_matches('\u{feff}').trim()).unwrap_or_default();
        let key = UnboundKey::new(&CHACHA20_POLY1305, &bytes);
        let malformed = |_| io::Error::other(format!("{KEY_FILE} does not hold 64 hex digits"));
        Ok(Self(LessSafeKey::new(key.map_err(malformed)?)))
    }

    /// The name is authenticated too, so that no value can be moved to another secret.
    fn seal(&self, name: &str, value: &str) -> io::Result<Vec<u8>> {
        let nonce = ac_os::random::<NONCE_LEN>();
        let mut sealed = value.as_bytes().to_vec();
        self.0
            .seal_in_place_append_tag(
                Nonce::assume_unique_for_key(nonce),
                Aad::from(name),
                &mut sealed,
            )
            .map_err(|_| io::Error::other("the value cannot be encrypted"))?;
        Ok([&nonce[..], &sealed].concat())
    }

    fn open(&self, name: &str, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let (nonce, rest) = sealed.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        Some(self.0.open_in_place(nonce, Aad::from(name), rest).ok()?.to_vec())
    }
}

fn check_value(value: &str) -> Result<()> {
    let problem = if value.trim().len() < MIN_BYTES {
        format!("a secret needs at least {MIN_BYTES} bytes, or it could not be masked in output")
    } else if value.len() > MAX_VALUE_BYTES {
        format!("a secret may have at most {} KiB", MAX_VALUE_BYTES >> 10)
    } else if value.contains('\0') {
        "a secret becomes a variable, so it cannot hold a NUL character".into()
    } else {
        return Ok(());
    };
    Err(Error::refused(ErrorCode::Invalid, problem))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_opens_only_under_its_own_key_and_name() {
        let [key, other] = ["1", "2"].map(|digit| Key::parse(&digit.repeat(64)).unwrap());
        let sealed = key.seal("A", "open sesame").unwrap();
        assert_ne!(sealed, key.seal("A", "open sesame").unwrap());
        assert_eq!(key.open("A", sealed.clone()).unwrap(), b"open sesame");
        assert_eq!(key.open("B", sealed.clone()), None);
        assert_eq!(other.open("A", sealed), None);
    }
}
