//! Paired machines, with their labels, grants and credentials.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
};

use ac_console_api::{
    GrantChange, LastError, Load, Machine, MachineChange, MachineFilter, MachineProfile, Role,
    Sharing,
};
use ac_os::token::TokenHash;
use ac_protocol::{ErrorCode, Grants, Id, Timestamp, limits::MAX_GRANTED_NAMES};
use serde_json::to_string;

use super::{
    Db, Lane, Row, id,
    jobs::TAKES_ROOM,
    json,
    sharing::{self, SHARING},
};
use crate::{Error, Result, json_bounds, now, own_names::machine_endings, sql::Value};

/// All of a machine's grants travel in one frame.
const MAX_GRANTS_BYTES: usize = 256 << 10;

const MAX_NAME_CHARS: usize = 64;
const MAX_LABELS: usize = 32;
const MAX_LABEL_BYTES: usize = 64;

/// SQL for [`Machine::takes_jobs_by_label`].
const TAKES_JOBS_BY_LABEL: &str = "NOT is_private AND (paired_by IS NULL OR labels != '[]')";
/// SQL for the machine whose id or name is the first parameter. With `OR`, SQLite would read every row.
const HAS_KEY: &str = "id IN (?1, (SELECT id FROM machines WHERE name = ?1 COLLATE NOCASE))";
const COLUMNS: &str = "id, name, profile, grants, paired_at, last_seen_at,
    NOT EXISTS (SELECT 1 FROM credentials WHERE machine = machines.id AND NOT revoked), labels, last_error, is_forgotten, role_labels";

#[derive(Debug, Clone)]
pub struct CredentialRow {
    /// Increases with each credential.
    pub seq: i64,
    pub machine: Id,
    pub revoked: bool,
}

/// A machine's load, by which placement ranks it.
pub struct Candidate {
    pub id: Id,
    /// Its unfinished jobs.
    pub taken: u32,
    pub slots: u32,
}

impl Candidate {
    /// An agent that states no limit always has a free slot.
    pub fn has_free_slot(&self) -> bool {
        self.taken < self.slots || self.slots == 0
    }
}

impl Db<'_> {
    /// Lists machines by name. Each reads as offline and idle, and the caller fills in its presence
    /// and load.
    pub fn machines(self, filter: &MachineFilter) -> Result<Vec<Machine>> {
        self.machines_among(self, filter)
    }

    /// The same, with a [summary](Self::machine_or_summary) of each private one for an owner of the console.
    pub fn machines_and_summaries(self, filter: &MachineFilter) -> Result<Vec<Machine>> {
        self.machines_among(self.for_machine_lists(), filter)
    }

    /// Lists the machines that are visible in `scope`, each as this transaction's caller sees it.
    fn machines_among(
        self,
        scope: Self,
        MachineFilter { label, q, after, limit }: &MachineFilter,
    ) -> Result<Vec<Machine>> {
        let labels = validate_labels(label.iter().flat_map(|list| list.split(',')))?;
        let visible = scope.visible("id")?;
        // Sorting a few machines is faster than passing over all others in the order of their names.
        let name = if scope.visible_machines()?.is_few() { "+name" } else { "name" };
        let sql = format!(
            "SELECT {COLUMNS}, {SHARING} FROM machines WHERE id IN (SELECT id FROM machines WHERE {visible} AND {name} > ?1 COLLATE NOCASE AND NOT is_forgotten AND instr(lower(name) || labels, ?2) > 0
             AND NOT EXISTS (SELECT value FROM json_each(?3) EXCEPT SELECT value FROM json_each(labels))
             ORDER BY {name} COLLATE NOCASE LIMIT ?4) ORDER BY name COLLATE NOCASE"
        );
        let [after, q] = [after, q].map(|text| text.as_deref().unwrap_or_default().trim());
        self.all(
            &sql,
            (after, q.to_ascii_lowercase(), to_string(&labels)?, limit.unwrap_or(u32::MAX)),
            |row| self.machine_row(row),
        )
    }

    /// The shared machines that have all of a lane's labels, and that its caller may use.
    pub fn candidates(self, Lane { labels, rights, role, .. }: &Lane) -> Result<Vec<Candidate>> {
        // A label holds no quote, so it is found in the JSON without parsing that.
        let tests = " AND instr(labels, ?) > 0".repeat(labels.len());
        let sql = format!(
            "SELECT id, slots FROM machines INDEXED BY machines_to_weigh WHERE {TAKES_JOBS_BY_LABEL} {tests}"
        );
        // Most machines are idle, so one grouped query is far cheaper than a count for each.
        let busy = format!(
            "SELECT machine, count(*) FROM jobs INDEXED BY jobs_open WHERE machine > '' AND {TAKES_ROOM} GROUP BY machine"
        );
        let busy = BTreeMap::from_iter(self.all(&busy, [], |row| Ok((id(row, 0)?, row.get(1)?)))?);
        let mut found = self.all(
            &sql,
            Vec::from_iter(labels.iter().map(|it| Value::from(format!("\"{it}\"")))),
            |row| {
                let id = id(row, 0)?;
                Ok(Candidate { taken: busy.get(&id).copied().unwrap_or(0), slots: row.get(1)?, id })
            },
        )?;
        if let Some(rights) = rights {
            let usable = self.machines_of(rights, *role)?;
            found.retain(|it| usable.contains(it.id.as_str()));
        }
        Ok(found)
    }

    pub fn candidate(self, machine: &Id) -> Result<Candidate> {
        let sql = format!(
            "SELECT count(*) FROM jobs INDEXED BY jobs_open WHERE machine = ? AND {TAKES_ROOM}"
        );
        let taken = self.count(&sql, [machine.as_str()])?;
        let slots = self.count("SELECT slots FROM machines WHERE id = ?", [machine.as_str()])?;
        Ok(Candidate { id: machine.clone(), taken, slots })
    }

    /// How many machines [`machines_and_summaries`](Self::machines_and_summaries) would list.
    pub fn count_machines(self) -> Result<u32> {
        let sql = "SELECT count(*) FROM machines INDEXED BY machines_listed WHERE NOT is_forgotten";
        self.for_machine_lists().count_visible(|| self.count(sql, []))
    }

    /// The same transaction, in which an owner of the console sees that private machines exist.
    pub fn for_machine_lists(self) -> Self {
        if self.console_role() == Some(Role::Owner) { self.unrestricted() } else { self }
    }

    /// How many machines a run on all with these checked labels would match.
    pub fn count_machines_with(self, labels: &BTreeSet<String>) -> Result<u32> {
        let sql = format!("SELECT count(*) FROM machines INDEXED BY machines_to_weigh WHERE {TAKES_JOBS_BY_LABEL} AND {}
            AND EXISTS (SELECT 1 FROM credentials WHERE machine = id AND NOT revoked)
            AND NOT EXISTS (SELECT value FROM json_each(?) EXCEPT SELECT value FROM json_each(labels))",
            self.needing(Role::Operator).visible("id")?);
        self.count(&sql, [to_string(labels)?])
    }

    pub fn load(self, machine: &Id) -> Result<Load> {
        let sql = "SELECT count(*) FILTER (WHERE status = 'running'), count(*) FILTER (WHERE status != 'running')
                   FROM jobs INDEXED BY jobs_open WHERE machine = ? AND NOT ended";
        let load = self.first(sql, [machine.as_str()], |row| {
            Ok(Load { running: row.get(0)?, waiting: row.get(1)? })
        });
        Ok(load?.unwrap_or_default())
    }

    pub fn change_machine(
        self,
        key: &str,
        MachineChange { name, labels, add_labels, remove_labels }: &MachineChange,
    ) -> Result<Machine> {
        let machine = self.listed_machine(key)?;
        let labels = validate_labels(labels.as_ref().unwrap_or(&machine.labels) | add_labels)?;
        let labels = &labels - &validate_labels(remove_labels)?;
        let id = machine.id.as_str();
        let name = name.as_deref().unwrap_or(&machine.name).trim();
        if !is_name(name) {
            return Err(Error::refused(
                ErrorCode::Invalid,
                format!("a name has 1 to {MAX_NAME_CHARS} printable characters"),
            )
            .about("name"));
        } else if self.count(
            &format!("SELECT count(*) FROM machines WHERE {HAS_KEY} AND id != ?2"),
            [name, id],
        )? > 0
        {
            return Err(Error::refused(
                ErrorCode::Conflict,
                format!("another machine is called {name}"),
            )
            .about("name"));
        }
        self.execute(
            "UPDATE machines SET name = ?, labels = ? WHERE id = ?",
            (name, to_string(&labels)?, id),
        )?;
        self.machine(id)
    }

    pub fn set_last_error(self, machine: &Id, message: &str, at: Timestamp) -> Result<()> {
        let error = to_string(&LastError { at, message: format!("{message:.500}") })?;
        self.execute("UPDATE machines SET last_error = ? WHERE id = ?", (error, machine.as_str()))
            .map(drop)
    }

    /// Finds a machine by its id, or else by its name in any letter case. One on which the caller
    /// has no role is refused like one that does not exist.
    pub fn machine(self, key: &str) -> Result<Machine> {
        let machine = self.machine_or_summary(key)?;
        let Machine { name, sharing, role, .. } = &machine;
        let Some(role) = *role else {
            let message = format!(
                "{name} is private to {}; an owner can revoke it, or `ac-agent console share` it, which that person will see",
                sharing.paired_by.as_deref().unwrap_or_default()
            );
            return Err(Error::refused(ErrorCode::NotGranted, message).about("machine"));
        };
        self.check_role(role, &format!("on {name}")).map(|()| machine)
    }

    /// Finds a machine whatever the caller's role on it. An owner of the console gets a summary of
    /// one that is private to someone else: its name, its system, its state and its person.
    pub fn machine_or_summary(self, key: &str) -> Result<Machine> {
        let sql =
            format!("SELECT {COLUMNS}, {SHARING} FROM machines WHERE {HAS_KEY} ORDER BY id != ?1");
        let find = |key: &str| self.first(&sql, [key], |row| self.machine_row(row));
        let mut found =
            find(key)?.filter(|it| it.role.is_some() || self.console_role() == Some(Role::Owner));
        // A person may leave the ending off the name of their own machine.
        if let Some(person) = self.restricted_to().and_then(|it| it.rights.person.as_deref())
            && found.is_none()
        {
            for ending in machine_endings(person) {
                let is_own = |it: &Machine| {
                    it.role.is_some() && it.sharing.paired_by.as_deref() == Some(person)
                };
                found = found.or(find(&format!("{key}{ending}"))?.filter(is_own));
            }
        }
        let unknown =
            || format!("no machine is called {key:.64}; `ac-agent console machines` lists them");
        found.ok_or_else(|| Error::refused(ErrorCode::NotFound, unknown()).about("machine"))
    }

    /// Finds a machine that the caller may revoke, remove or share, as an owner of the console may
    /// every machine.
    pub fn owned_machine(self, key: &str) -> Result<Machine> {
        match self.console_role() {
            Some(Role::Owner) => self.machine_or_summary(key),
            _ => self.needing(Role::Owner).machine(key),
        }
    }

    /// Finds a machine that is to be changed, which a removed one cannot be.
    pub(super) fn listed_machine(self, key: &str) -> Result<Machine> {
        let machine = self.machine(key)?;
        if machine.forgotten {
            return Err(Error::refused(ErrorCode::NotFound, "that machine was removed"));
        }
        Ok(machine)
    }

    /// Adds a machine under the wanted name or, if that is taken, a numbered one.
    pub fn add_machine(self, wanted: &str, now: Timestamp) -> Result<Machine> {
        self.insert_machine(&self.free_name(wanted, "")?, now)
    }

    /// Adds a machine that is private to a person, with [their ending](crate::own_names) to its name.
    pub(super) fn add_private_machine(
        self,
        wanted: &str,
        person: &str,
        now: Timestamp,
    ) -> Result<Machine> {
        let [short, long] = machine_endings(person);
        let sql = "SELECT count(*) FROM people WHERE instr(address, ?) = 1 AND address != ?";
        let start = format!("{}@", &short[1..]);
        let ending = if self.count(sql, [&start, person])? == 0 { short } else { long };
        let name = self.free_name(wanted.strip_suffix(&ending).unwrap_or(wanted), &ending)?;
        let machine = self.insert_machine(&name, now)?;
        self.make_private(&machine.id, person).map(|()| machine)
    }

    fn insert_machine(self, name: &str, now: Timestamp) -> Result<Machine> {
        let id = ac_os::new_id();
        let sql = "INSERT INTO machines (id, name, profile, grants, paired_at) VALUES (?, ?, '{}', '{}', ?)";
        self.execute(sql, (id.as_str(), name, now))?;
        self.unrestricted().machine(id.as_str())
    }

    /// Takes a revoked machine out of the lists, with its name, labels, grants and skills.
    pub fn forget_machine(self, machine: &Machine, now: Timestamp) -> Result<()> {
        let name = &machine.name;
        if machine.forgotten {
            return Err(Error::refused(ErrorCode::NotFound, "that machine was removed already"));
        } else if !machine.revoked {
            let message = format!("{name} is still paired; `ac-agent console revoke` it first");
            return Err(Error::refused(ErrorCode::Conflict, message));
        }
        let id = machine.id.as_str();
        let sql = "UPDATE machines SET is_forgotten = true, name = ?, last_labels = labels, labels = '[]', grants = '{}', revoked_at = coalesce(revoked_at, ?) WHERE id = ?";
        self.execute(sql, (self.free_name(name, " (removed)")?, now, id))?;
        for table in ["limits", "bindings", "binding_sets", "schedule_uses"] {
            self.execute(&format!("DELETE FROM {table} WHERE machine = ?"), [id])?;
        }
        Ok(())
    }

    fn machine_row(self, row: &Row) -> Result<Machine> {
        let (id, sharing) = (id(row, 0)?, sharing::read(row, 11)?);
        let machine = Machine {
            role: self.role_on(id.as_str(), &json(row, 10)?, &sharing),
            id,
            name: row.get(1)?,
            online: false,
            profile: json(row, 2)?,
            grants: json(row, 3)?,
            paired_at: row.get(4)?,
            last_seen_at: row.get(5)?,
            revoked: row.get(6)?,
            forgotten: row.get(9)?,
            labels: json(row, 7)?,
            load: Load::default(),
            last_error: json(row, 8)?,
            sharing,
        };
        Ok(if machine.role.is_some() { machine } else { summary(machine) })
    }

    /// Puts a number between a name and its ending, if that is needed.
    fn free_name(self, wanted: &str, ending: &str) -> Result<String> {
        let sql = "SELECT count(*) FROM machines WHERE name = ? COLLATE NOCASE";
        let (mut ending_now, mut number) = (ending.to_owned(), 1);
        loop {
            let room = MAX_NAME_CHARS - ending_now.chars().count();
            let name = format!("{wanted:.room$}{ending_now}");
            if self.count(sql, [&name])? == 0 {
                return Ok(name);
            }
            number += 1;
            ending_now = format!("-{number}{ending}");
        }
    }

    pub fn set_profile(self, machine: &Id, profile: &MachineProfile) -> Result<()> {
        let text = to_string(profile)?;
        json_bounds::PROFILE.check(text.as_bytes())?;
        let slots = u32::try_from(profile.offer.limits.max_running).unwrap_or(u32::MAX);
        let sql = "UPDATE machines SET profile = ?, slots = ? WHERE id = ?";
        self.execute(sql, (text, slots, machine.as_str())).map(drop)
    }

    /// Whether the machine last connected with this journal, and has no older credential to revoke.
    pub fn is_known_identity(self, credential: &CredentialRow, journal: &Id) -> Result<bool> {
        let sql = "SELECT count(*) FROM machines WHERE id = ?1 AND journal = ?2
                   AND NOT EXISTS (SELECT 1 FROM credentials WHERE machine = ?1 AND NOT revoked AND seq < ?3)";
        Ok(self.count(sql, (credential.machine.as_str(), journal.as_str(), credential.seq))? > 0)
    }

    pub fn set_seen(self, machine: &Id, journal: &Id, now: Timestamp) -> Result<()> {
        let sql = "UPDATE machines SET journal = ?, last_seen_at = ? WHERE id = ?";
        self.execute(sql, (journal.as_str(), now, machine.as_str())).map(drop)
    }

    pub fn set_revoked_at(self, machine: &Id, now: Timestamp) -> Result<()> {
        let sql = "UPDATE machines SET revoked_at = ? WHERE id = ?";
        self.execute(sql, (now, machine.as_str())).map(drop)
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
        let mut machine = self.listed_machine(key)?;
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
        let names = machine.grants.len() + machine.grants.values().flatten().count();
        if grants.len() > MAX_GRANTS_BYTES || names > MAX_GRANTED_NAMES {
            return Err(Error::refused(
                ErrorCode::TooLarge,
                format!(
                    "a machine's grants may have {MAX_GRANTED_NAMES} names in {MAX_GRANTS_BYTES} bytes"
                ),
            ));
        }
        self.execute("UPDATE machines SET grants = ? WHERE id = ?", (grants, machine.id.as_str()))?;
        Ok(machine)
    }

    pub fn add_credential(self, machine: &Id) -> Result<String> {
        let token = ac_os::token::generate("acm");
        self.execute(
            "INSERT INTO credentials (hash, machine) VALUES (?, ?)",
            (TokenHash::of(&token).0, machine.as_str()),
        )?;
        Ok(token)
    }

    pub fn credential(self, token: &str) -> Result<Option<CredentialRow>> {
        let read = |row: &Row| {
            Ok(CredentialRow { seq: row.get(0)?, machine: id(row, 1)?, revoked: row.get(2)? })
        };
        self.first(
            "SELECT seq, machine, revoked FROM credentials WHERE hash = ?",
            [TokenHash::of(token).0],
            read,
        )
    }

    pub fn is_revoked(self, credential: &CredentialRow) -> Result<bool> {
        Ok(self.count("SELECT NOT revoked FROM credentials WHERE seq = ?", [credential.seq])? == 0)
    }

    /// Finds the machine that a token was issued to, if the journal is that machine's too. A copied
    /// state folder has the same token and another journal.
    pub fn machine_with_credential(self, token: &str, journal: Option<&Id>) -> Result<Option<Id>> {
        let sql = "SELECT id FROM machines JOIN credentials ON machine = id WHERE hash = ? AND NOT is_forgotten AND (journal IS NULL OR journal = ?)";
        self.first(sql, (TokenHash::of(token).0, journal.map(Id::as_str)), |row| id(row, 0))
    }

    /// Revokes a machine's credentials that are older than `seq`.
    pub fn revoke_before(self, machine: &Id, seq: i64) -> Result<()> {
        let sql = "UPDATE credentials SET revoked = true, revoked_at = ? WHERE machine = ? AND NOT revoked AND seq < ?";
        self.execute(sql, (now(), machine.as_str(), seq)).map(drop)
    }
}

fn summary(machine: Machine) -> Machine {
    let MachineProfile { os, arch, version, .. } = machine.profile;
    Machine {
        profile: MachineProfile { os, arch, version, ..MachineProfile::default() },
        grants: BTreeMap::new(),
        last_error: None,
        sharing: Sharing { shared_with: BTreeMap::new(), ..machine.sharing },
        ..machine
    }
}

/// Builds the `grants` frame. Its revision is a hash, so that a restored backup cannot reuse one
/// for other content.
pub fn grants_frame(grants: BTreeMap<Id, BTreeSet<String>>) -> Result<Grants> {
    Ok(Grants::new(hex::encode(&TokenHash::of(&to_string(&grants)?).0[..12]), grants))
}

/// Validates a capability's name, and returns it trimmed and in lower case.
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

pub fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_CHARS).contains(&text.trim().chars().count()) && !text.contains(char::is_control)
}

/// Validates labels, and returns them trimmed and in lower case.
pub fn validate_labels(
    typed: impl IntoIterator<Item = impl AsRef<str>>,
) -> Result<BTreeSet<String>> {
    let plain = typed.into_iter().map(|label| label.as_ref().trim().to_ascii_lowercase());
    let labels: BTreeSet<_> = plain.filter(|label| !label.is_empty()).collect();
    let is_label = |label: &String| {
        label.len() <= MAX_LABEL_BYTES
            && label.chars().all(|c| c.is_ascii_alphanumeric() || "._-=:/".contains(c))
    };
    if labels.len() <= MAX_LABELS && labels.iter().all(is_label) {
        return Ok(labels);
    }
    let message = format!(
        "give up to {MAX_LABELS} labels, each of up to {MAX_LABEL_BYTES} letters, digits and any of ._-=:/"
    );
    Err(Error::refused(ErrorCode::Invalid, message).about("labels"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_is_found_without_reading_the_others() {
        let dir = tempfile::tempdir().unwrap();
        let connection = crate::db::SCHEMA.open(&dir.path().join("db")).unwrap();
        let db = Db::of(crate::sql::Connection::Sqlite(&connection));
        let sql = format!("EXPLAIN QUERY PLAN SELECT profile FROM machines WHERE {HAS_KEY}");
        let plan = db.all(&sql, ["box"], |row| row.get::<String>(3)).unwrap().concat();
        assert!(plan.contains("SEARCH") && !plan.contains("SCAN"), "{plan}");
    }
}
