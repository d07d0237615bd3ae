use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use ac_protocol::{ErrorCode, Grants, Id, Timestamp};
use rusqlite::Row;
use serde_json::to_string;

use super::{Db, id, json};
use crate::{
    error::{Error, Result},
    secret,
    types::{GrantChange, Machine, Profile},
};

/// All of a machine's grants travel in one frame.
const MAX_GRANTS_BYTES: usize = 256 << 10;

const SELECT: &str = "SELECT id, name, profile, grants, paired_at, last_seen_at,
    NOT EXISTS (SELECT 1 FROM credentials WHERE machine = machines.id AND revoked = 0) FROM machines";

#[derive(Debug, Clone)]
pub struct CredentialRow {
    /// A later credential has a greater one.
    pub seq: i64,
    pub machine: Id,
    pub revoked: bool,
}

impl Db<'_> {
    /// Every machine reads as offline: only the hub knows better.
    pub fn machines(self) -> Result<Vec<Machine>> {
        self.all(&format!("{SELECT} ORDER BY name"), [], machine)
    }

    /// By id, or else by name in any letter case.
    pub fn machine(self, key: &str) -> Result<Machine> {
        let found = self.first(
            &format!("{SELECT} WHERE id = ?1 OR name = ?1 ORDER BY id != ?1"),
            [key],
            machine,
        )?;
        let unknown =
            || format!("no machine is called {key:.64}; `ac-agent console machines` lists them");
        found.ok_or_else(|| Error::refused(ErrorCode::NotFound, unknown()))
    }

    /// Adds a machine under the wanted name or, if that is taken, a numbered one.
    pub fn add_machine(self, wanted: &str, now: Timestamp) -> Result<Machine> {
        let (id, mut name, mut number) = (secret::new_id(), wanted.to_owned(), 1);
        while self.count("SELECT count(*) FROM machines WHERE name = ?", [&name])? > 0 {
            number += 1;
            name = format!("{wanted}-{number}");
        }
        let sql = "INSERT INTO machines (id, name, profile, grants, paired_at) VALUES (?, ?, '{}', '{}', ?)";
        self.execute(sql, (id.as_str(), name, now))?;
        self.machine(id.as_str())
    }

    pub fn set_profile(self, machine: &Id, profile: &Profile) -> Result<()> {
        self.execute(
            "UPDATE machines SET profile = ? WHERE id = ?",
            (to_string(profile)?, machine.as_str()),
        )
        .map(drop)
    }

    pub fn set_seen(self, machine: &Id, journal: &Id, now: Timestamp) -> Result<()> {
        let sql = "UPDATE machines SET journal = ?, last_seen_at = ? WHERE id = ?";
        self.execute(sql, (journal.as_str(), now, machine.as_str())).map(drop)
    }

    pub fn set_relay_port(self, machine: &Id, address: Option<SocketAddr>) -> Result<()> {
        let address = address.as_ref().map(to_string).transpose()?;
        self.execute("UPDATE machines SET relay_port = ? WHERE id = ?", (address, machine.as_str()))
            .map(drop)
    }

    pub fn relay_ports(self) -> Result<Vec<(Id, SocketAddr)>> {
        let sql = "SELECT id, relay_port FROM machines WHERE relay_port IS NOT NULL";
        self.all(sql, [], |row| Ok((id(row, 0)?, json(row, 1)?)))
    }

    pub fn change_grants(self, key: &str, change: GrantChange) -> Result<Machine> {
        let mut machine = self.machine(key)?;
        let held =
            machine.grants.entry(change.plugin.unwrap_or_else(Id::console_plugin)).or_default();
        for capability in &change.add {
            held.insert(capability_name(capability)?);
        }
        for capability in &change.remove {
            held.remove(&capability_name(capability)?);
        }
        machine.grants.retain(|_, held| !held.is_empty());
        let grants = to_string(&machine.grants)?;
        if grants.len() > MAX_GRANTS_BYTES {
            return Err(Error::refused(
                ErrorCode::TooLarge,
                format!("a machine's grants may take {MAX_GRANTS_BYTES} bytes"),
            ));
        }
        self.execute("UPDATE machines SET grants = ? WHERE id = ?", (grants, machine.id.as_str()))?;
        Ok(machine)
    }

    pub fn add_credential(self, machine: &Id) -> Result<String> {
        let token = secret::generate("acm");
        self.execute(
            "INSERT INTO credentials (hash, machine) VALUES (?, ?)",
            (secret::hash(&token), machine.as_str()),
        )?;
        Ok(token)
    }

    pub fn credential(self, token: &str) -> Result<Option<CredentialRow>> {
        let read = |row: &Row| {
            Ok(CredentialRow { seq: row.get(0)?, machine: id(row, 1)?, revoked: row.get(2)? })
        };
        self.first(
            "SELECT seq, machine, revoked FROM credentials WHERE hash = ?",
            [secret::hash(token)],
            read,
        )
    }

    pub fn is_revoked(self, credential: &CredentialRow) -> Result<bool> {
        Ok(self.count("SELECT revoked FROM credentials WHERE seq = ?", [credential.seq])? > 0)
    }

    /// The machine that this token was issued to, if it comes with that machine's own journal.
    /// A copy of a state folder has the token and another journal.
    pub fn proven_machine(self, token: &str, journal: Option<&Id>) -> Result<Option<Id>> {
        let sql = "SELECT id FROM machines JOIN credentials ON machine = id WHERE hash = ? AND (journal IS NULL OR journal = ?)";
        self.first(sql, (secret::hash(token), journal.map(Id::as_str)), |row| id(row, 0))
    }

    /// Revokes a machine's credentials that are older than `seq`.
    pub fn revoke_before(self, machine: &Id, seq: i64) -> Result<()> {
        let sql =
            "UPDATE credentials SET revoked = 1 WHERE machine = ? AND revoked = 0 AND seq < ?";
        self.execute(sql, (machine.as_str(), seq)).map(drop)
    }
}

/// The revision is a hash, so that a restored backup cannot reuse one for other content.
pub fn grants_frame(grants: BTreeMap<Id, BTreeSet<String>>) -> Result<Grants> {
    Ok(Grants::new(hex::encode(&secret::hash(&to_string(&grants)?)[..12]), grants))
}

/// Checks a capability as a person typed it, and gives its plain form.
pub(super) fn capability_name(typed: &str) -> Result<String> {
    let name = typed.trim().to_ascii_lowercase();
    if name.starts_with("agent.") && name.parse::<Id>().is_ok() {
        return Ok(name);
    }
    Err(Error::refused(
        ErrorCode::Invalid,
        format!("{typed:.64} is not the full name of a capability, such as agent.git.read"),
    ))
}

fn machine(row: &Row) -> rusqlite::Result<Machine> {
    Ok(Machine {
        id: id(row, 0)?,
        name: row.get(1)?,
        online: false,
        profile: json(row, 2)?,
        grants: json(row, 3)?,
        paired_at: row.get(4)?,
        last_seen_at: row.get(5)?,
        revoked: row.get(6)?,
    })
}
