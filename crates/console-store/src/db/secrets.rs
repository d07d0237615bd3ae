//! Secrets, whose values are encrypted before they get here.

use std::collections::BTreeSet;

use ac_console_api::{Role, Secret, Sharing};
use ac_protocol::{ErrorCode, Id};

use super::{Db, Row, json};
use crate::{Error, Result};

const MAX_SECRETS: u32 = 1000;

impl Db<'_> {
    pub fn put_secret(self, secret: &Secret, sealed: &[u8]) -> Result<()> {
        let Secret { name, labels, set_at, set_by } = secret;
        if self.count("SELECT count(*) FROM secrets WHERE name != ?", [name])? >= MAX_SECRETS {
            let message = format!("there are {MAX_SECRETS} secrets already; remove one first");
            return Err(Error::refused(ErrorCode::Conflict, message).about("name"));
        }
        let row = (name, serde_json::to_string(labels)?, set_at, set_by, sealed);
        self.remove_secret(name)?;
        self.execute("INSERT INTO secrets VALUES (?, ?, ?, ?, ?)", row).map(drop)
    }

    /// Those that the caller may give to a job, by name.
    pub fn secrets(self) -> Result<Vec<Secret>> {
        let sql = "SELECT name, labels, set_at, set_by FROM secrets ORDER BY name";
        self.usable_secrets(self.all(sql, [], secret)?)
    }

    /// Finds a secret, and its encrypted value.
    pub fn secret(self, name: &str) -> Result<(Secret, Vec<u8>)> {
        let sql = "SELECT name, labels, set_at, set_by, sealed FROM secrets WHERE name = ?";
        let (found, sealed) =
            self.first(sql, [name], |row| Ok((secret(row)?, row.get(4)?)))?.unzip();
        self.usable_secrets(Vec::from_iter(found))?.pop().zip(sealed).ok_or_else(|| {
            let message = format!(
                "there is no secret {name:.128}; `ac-agent console secret list` lists them"
            );
            Error::refused(ErrorCode::NotFound, message).about("secrets")
        })
    }

    pub fn remove_secret(self, name: &str) -> Result<()> {
        self.execute("DELETE FROM secrets WHERE name = ?", [name]).map(drop)
    }

    /// The labels that a machine needs to get all of these secrets.
    pub fn labels_of_secrets(self, names: &BTreeSet<String>) -> Result<BTreeSet<String>> {
        let mut labels = BTreeSet::new();
        for name in names {
            labels.extend(self.secret(name)?.0.labels);
        }
        Ok(labels)
    }

    /// Refuses secrets that are limited to labels which a machine lacks.
    pub fn check_secret_labels(self, names: &BTreeSet<String>, machine: &Id) -> Result<()> {
        for name in names {
            let (secret, _) = self.secret(name)?;
            let machine = self.machine(machine.as_str())?;
            if let Some(label) = secret.labels.difference(&machine.labels).next() {
                let message = format!(
                    "the secret {name} is only for machines with the label {label}, which {} lacks",
                    machine.name
                );
                return Err(Error::refused(ErrorCode::NotGranted, message).about("secrets"));
            }
        }
        Ok(())
    }

    /// Whoever can give a job a secret can read it. So an operator of only some machines has only the
    /// secrets that an owner has labelled for those machines, and none that is for any machine.
    fn usable_secrets(self, mut secrets: Vec<Secret>) -> Result<Vec<Secret>> {
        if self.console_role() >= Some(Role::Operator) || secrets.is_empty() {
            return Ok(secrets);
        }
        let sql = format!(
            "SELECT DISTINCT labels FROM machines INDEXED BY machines_to_weigh WHERE NOT is_private AND {}",
            self.needing(Role::Operator).visible("id")?
        );
        let machines: Vec<BTreeSet<String>> = self.all(&sql, [], |row| json(row, 0))?;
        secrets.retain(|Secret { labels, .. }| {
            // A pool's machines may be started only when a job waits for one.
            let covers_all = self.role_on("", labels, &Sharing::default()) >= Some(Role::Operator);
            !labels.is_empty() && (covers_all || machines.iter().any(|it| labels.is_subset(it)))
        });
        Ok(secrets)
    }
}

fn secret(row: &Row) -> Result<Secret> {
    Ok(Secret {
        name: row.get(0)?,
        labels: json(row, 1)?,
        set_at: row.get(2)?,
        set_by: row.get(3)?,
    })
}
