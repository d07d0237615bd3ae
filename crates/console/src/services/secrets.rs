//! Keeps the secrets that jobs name, and gives each to the machines whose work needs it.
//!
//! The values are encrypted under a key that is in a file of its own, which no backup copies.

use std::{
    io,
    path::{Path, PathBuf},
};

use ac_config::masking::MAX_VALUE_BYTES;
use ac_console_api::{NewSecret, Secret};
use ac_console_store::{
    Db, Error, Folder, NewAuditEntry, Result, SECRETS_KEY, Store, now, sealing::Key,
    validate_labels,
};
use ac_mask::MIN_BYTES;
use ac_protocol::{ErrorCode, Id, inputs::check_name};

pub struct Secrets {
    store: Store,
    key_file: PathBuf,
}

impl Secrets {
    pub fn new(store: Store, folder: &Folder) -> Self {
        Self { store, key_file: folder.path(SECRETS_KEY) }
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
            let key = load_or_create_key(&key_file)?;
            let earlier = db.secrets()?.into_iter().find(|it| it.name == name).map(|it| it.labels);
            let labels = labels.or(earlier).unwrap_or_default();
            let secret = Secret { name, labels, set_at: now(), set_by: who };
            db.put_secret(&secret, &key.seal(&secret.name, value.as_bytes()))?;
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
            load_key(&key_file)?.and_then(|key| key.open(&name, sealed)).ok_or_else(|| {
                let message = format!(
                    "the console's {SECRETS_KEY} is not the one that it was set under; restore that file, or set the secret again"
                );
                Error::refused(ErrorCode::Failed, message)
            })
        };
        self.store.read(read).await
    }
}

pub(crate) fn load_or_create_key(path: &Path) -> io::Result<Key> {
    if let Some(key) = load_key(path)? {
        return Ok(key);
    }
    let bytes = ac_os::random::<32>();
    ac_os::files::replace(path, (hex::encode(bytes) + "\n").as_bytes()).map(|()| Key::new(bytes))
}

fn load_key(path: &Path) -> io::Result<Option<Key>> {
    let text = match std::fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        text => text?,
    };
    let bytes = hex::FromHex::from_hex(text.trim_start_matches('\u{feff}').trim());
    Ok(Some(Key::new(
        bytes
            .map_err(|_| io::Error::other(format!("{SECRETS_KEY} does not hold 64 hex digits")))?,
    )))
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
