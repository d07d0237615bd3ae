//! What the sandbox changes in a command's variables, once its helper has inherited them.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

use crate::view::Environment;

/// These are stored, so they leave out each inherited value, which may be a secret.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct VariableChanges(Vec<(OsString, Change)>);

#[derive(Debug, Serialize, Deserialize)]
enum Change {
    Set(OsString),
    Append(String),
    Remove,
}

impl VariableChanges {
    pub fn between(old: &Environment, new: &Environment) -> Self {
        let removed = old.keys().filter(|it| !new.contains_key(*it));
        let mut changes: Vec<_> = removed.map(|it| (it.clone(), Change::Remove)).collect();
        for (name, value) in new.iter().filter(|(name, value)| old.get(*name) != Some(value)) {
            let added = |old: &OsString| {
                str::from_utf8(value.as_encoded_bytes().strip_prefix(old.as_encoded_bytes())?).ok()
            };
            let change = match old.get(name).and_then(added) {
                Some(added) => Change::Append(added.into()),
                None => Change::Set(value.clone()),
            };
            changes.push((name.clone(), change));
        }
        Self(changes)
    }

    pub fn apply(&self, environment: &mut Environment) {
        for (name, change) in &self.0 {
            match change {
                Change::Set(value) => drop(environment.insert(name.clone(), value.clone())),
                Change::Append(added) => environment.entry(name.clone()).or_default().push(added),
                Change::Remove => drop(environment.remove(name)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn changes_give_the_new_variables_and_hold_no_inherited_value() {
        let [mut old, new] = [
            [("KEPT", "secret"), ("LONGER", "secret"), ("OTHER", "secret"), ("GONE", "secret")],
            [("KEPT", "secret"), ("LONGER", "secret -a"), ("OTHER", "b"), ("NEW", "c")],
        ]
        .map(|it| Environment::from(it.map(|(name, value)| (name.into(), value.into()))));
        let changes = VariableChanges::between(&old, &new);
        assert!(!format!("{changes:?}").contains("secret"));
        changes.apply(&mut old);
        assert_eq!(old, new);
    }
}
