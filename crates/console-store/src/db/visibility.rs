//! Keeps from a caller the machines on which they have no role, and all that belongs to those.
//!
//! A lookup of one machine or job asks [`Db::check_role`]. A list or a count adds [`Db::visible`] to
//! its conditions. Both follow from [`Rights::role_on`].
#![cfg_attr(
    all(windows, target_env = "gnu"),
    expect(
        clippy::missing_const_for_thread_local,
        reason = "it is const, which this target hides"
    )
)]

use std::{
    cell::RefCell,
    collections::{BTreeSet, HashMap, HashSet},
    sync::{Arc, Mutex, PoisonError},
};

use ac_console_api::{Role, Sharing};
use ac_protocol::ErrorCode;

use rusqlite::{Connection, functions::FunctionFlags};

use super::{
    Db, json,
    sharing::{self, SHARING},
};
use crate::{Error, Requester, Result, Rights, person_of, sql::Value};

/// Up to this many machines, looking up each one's rows is faster than passing over all others'.
const MAX_FEW_MACHINES: usize = 400;
/// Each entry can hold the ids of half the fleet.
const MAX_CACHED: usize = 64;

thread_local! {
    /// What the SQL function `is_visible` answers by. [`Db::visible`] sets it for its next query.
    static IN_QUERY: RefCell<Option<Arc<Visible>>> = const { RefCell::new(None) };
}

/// Each caller's machines, as of one revision of the machines' labels and sharing.
#[derive(Default)]
pub(super) struct VisibleCache(Mutex<HashMap<(Rights, Role), Arc<Visible>>>);

/// The machines on which a caller has some role.
#[derive(Default)]
pub struct Visible {
    revision: i64,
    /// Those machines, or else all the others, whichever are fewer.
    ids: HashSet<String>,
    has_the_others: bool,
    /// How many of `ids` have not been removed.
    listed: u32,
}

/// The conditions of a query, with their parameters in order.
#[derive(Clone, Default)]
pub(super) struct Conditions {
    sql: Vec<String>,
    values: Vec<Value<'static>>,
}

pub(super) fn add_function(connection: &Connection) -> rusqlite::Result<()> {
    connection.create_scalar_function("is_visible", 1, FunctionFlags::SQLITE_UTF8, |call| {
        let id = call.get_raw(0).as_str().ok();
        Ok(IN_QUERY.with_borrow(|it| it.as_ref().zip(id).is_some_and(|(it, id)| it.contains(id))))
    })
}

impl Visible {
    pub fn contains(&self, machine: &str) -> bool {
        self.ids.contains(machine) != self.has_the_others
    }

    pub fn is_all(&self) -> bool {
        self.has_the_others && self.ids.is_empty()
    }

    pub(super) fn is_few(&self) -> bool {
        !self.has_the_others && self.ids.len() <= MAX_FEW_MACHINES
    }
}

impl<'a> Db<'a> {
    /// The same transaction, for work that the console does itself once a request is allowed.
    pub fn unrestricted(self) -> Self {
        Self { needs: None, ..self }
    }

    /// The same transaction, for a lookup that takes at least this role.
    pub fn needing(self, role: Role) -> Self {
        Self { needs: self.needs.map(|needs| needs.max(role)), ..self }
    }

    /// The same transaction, for a lookup that any role allows.
    pub fn looking_only(self) -> Self {
        Self { needs: self.needs.map(|_| Role::Viewer), ..self }
    }

    /// The caller, unless this transaction may see everything.
    pub(super) fn restricted_to(self) -> Option<&'a Requester> {
        self.requester.filter(|_| self.needs.is_some())
    }

    /// The caller's role for what belongs to no one machine.
    pub(super) fn console_role(self) -> Option<Role> {
        self.restricted_to().map_or(Some(Role::Owner), |it| it.rights.console_role())
    }

    /// The person who asks, unless a token does.
    pub(super) fn in_person(self) -> Option<&'a str> {
        self.requester?.rights.in_person()
    }

    /// Whether the caller did something that is recorded under a name.
    pub(super) fn is_callers(self, name: &str) -> bool {
        self.requester.is_some_and(|it| it.name == name || Some(&*it.name) == person_of(name))
    }

    pub(super) fn role_on(
        self,
        id: &str,
        labels: &BTreeSet<String>,
        sharing: &Sharing,
    ) -> Option<Role> {
        self.restricted_to().map_or(Some(Role::Owner), |it| it.rights.role_on(id, labels, sharing))
    }

    /// Refuses a role that is below the one that is needed. `place` says where the caller has it.
    pub(super) fn check_role(self, role: Role, place: &str) -> Result<()> {
        let Some((caller, needs)) = self.requester.zip(self.needs).filter(|it| role < it.1) else {
            return Ok(());
        };
        let message =
            format!("that takes the role {needs}, and {} has the role {role} {place}", caller.name);
        Err(Error::refused(ErrorCode::NotGranted, message))
    }

    /// The machines on which the caller has the role that is needed.
    pub fn visible_machines(self) -> Result<Arc<Visible>> {
        match self.requester.zip(self.needs) {
            Some((caller, needs)) => self.machines_of(&caller.rights, needs),
            None => Ok(Visible { has_the_others: true, ..Visible::default() }.into()),
        }
    }

    pub(super) fn count_visible(self, of_all: impl FnOnce() -> Result<u32>) -> Result<u32> {
        let visible = self.visible_machines()?;
        Ok(if visible.has_the_others { of_all()? - visible.listed } else { visible.listed })
    }

    /// SQL for a column that has the id of one of the [visible machines](Self::visible_machines).
    pub(super) fn visible(self, column: &str) -> Result<String> {
        let visible = self.visible_machines()?;
        if visible.is_all() {
            return Ok(format!("{column} NOTNULL"));
        } else if visible.ids.is_empty() {
            // The column is named, so that SQLite can still use an index that the query asks for.
            return Ok(format!("{column} = ''"));
        } else if self.by_backend(visible.is_few(), true) {
            // The console made these ids, and an id has no quote.
            let ids = Vec::from_iter(visible.ids.iter().map(|id| format!("'{id}'")));
            let not = if visible.has_the_others { "NOT " } else { "" };
            return Ok(format!("{column} {not}IN ({})", ids.join(",")));
        }
        IN_QUERY.set(Some(visible));
        Ok(format!("is_visible({column})"))
    }

    /// Conditions for the rows that the caller made. `name` is the column of who did, and `actor`
    /// has the same without a token's name after a person's.
    pub(super) fn callers_own(self, name: &str) -> Conditions {
        let caller = self.requester.map_or("", |it| &it.name);
        let mut own = Conditions::default();
        own.add_actor(name, caller);
        own
    }

    pub(super) fn machines_of(self, rights: &Rights, needs: Role) -> Result<Arc<Visible>> {
        let sql = "SELECT access_revision FROM console";
        let revision = self.first(sql, [], |row| row.get(0))?.unwrap_or(0);
        let Some(VisibleCache(cache)) = self.cache else {
            return self.find_machines_of(rights, needs, revision).map(Arc::new);
        };
        let entries = || cache.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (rights.clone(), needs);
        if let Some(known) = entries().get(&key).filter(|it| it.revision == revision) {
            return Ok(known.clone());
        }
        let visible = Arc::new(self.find_machines_of(rights, needs, revision)?);
        let mut entries = entries();
        if entries.len() >= MAX_CACHED {
            entries.clear();
        }
        entries.insert(key, visible.clone());
        Ok(visible)
    }

    fn find_machines_of(self, rights: &Rights, needs: Role, revision: i64) -> Result<Visible> {
        let has_all_shared = rights.console_role() >= Some(needs);
        let which =
            if has_all_shared { "machines_private WHERE is_private" } else { "machines_for_roles" };
        let sql = format!(
            "SELECT id, is_forgotten, role_labels, {SHARING} FROM machines INDEXED BY {which}"
        );
        let rows = self.all(&sql, [], |row| {
            let id: String = row.get(0)?;
            let role = rights.role_on(&id, &json(row, 2)?, &sharing::read(row, 3)?);
            Ok((role >= Some(needs), (id, row.get::<bool>(1)?)))
        })?;
        let (seen, others): (Vec<_>, Vec<_>) = rows.into_iter().partition(|it| it.0);
        let is_most = seen.len() > others.len().max(MAX_FEW_MACHINES);
        let has_the_others = has_all_shared || is_most;
        let (ids, removed): (_, Vec<_>) =
            if has_the_others { others } else { seen }.into_iter().map(|it| it.1).unzip();
        let listed = removed.into_iter().filter(|is_removed| !is_removed).count() as u32;
        Ok(Visible { revision, ids, has_the_others, listed })
    }

    /// The highest keys below `before` among the rows of any of `parts`, as a JSON array. Each part
    /// has its tables and its conditions, and is a query of its own so that it can use its own index.
    pub(super) fn newest_keys(
        self,
        key: &str,
        parts: impl IntoIterator<Item = (String, Conditions)>,
        before: i64,
        limit: u32,
    ) -> Result<String> {
        let mut keys: Vec<i64> = Vec::new();
        for (tables, mut conditions) in parts {
            conditions.add(format!("{key} < ?"), [before]);
            let Conditions { sql, mut values } = conditions;
            values.push(i64::from(limit).into());
            let sql = sql.join(" AND ");
            let sql = format!("SELECT {key} FROM {tables} WHERE {sql} ORDER BY {key} DESC LIMIT ?");
            keys.extend(self.all(&sql, values, |row| row.get::<i64>(0))?);
        }
        keys.sort_unstable_by(|a, b| b.cmp(a));
        keys.dedup();
        keys.truncate(limit as usize);
        Ok(serde_json::to_string(&keys)?)
    }
}

impl Conditions {
    pub fn add<T: Into<Value<'static>>>(
        &mut self,
        sql: impl Into<String>,
        values: impl IntoIterator<Item = T>,
    ) {
        self.sql.push(sql.into());
        self.values.extend(values.into_iter().map(Into::into));
    }

    /// Adds a condition with one parameter, if that is given.
    pub fn add_given(&mut self, sql: &str, value: Option<&str>) {
        if let Some(value) = value {
            self.add(sql, [value.to_owned()]);
        }
    }

    /// A person's name stands for their tokens too.
    pub fn add_actor(&mut self, name_column: &str, name: &str) {
        let (actor, token) = name.split_once('/').map_or((name, None), |it| (it.0, Some(name)));
        self.add_given("actor = ? COLLATE NOCASE", Some(actor));
        self.add_given(&format!("{name_column} = ? COLLATE NOCASE"), token);
    }

    pub fn with(mut self, sql: impl Into<String>) -> Self {
        self.sql.push(sql.into());
        self
    }

    pub fn and(mut self, other: Self) -> Self {
        self.sql.extend(other.sql);
        self.values.extend(other.values);
        self
    }
}
