//! Changing `agent.toml` in place.

use std::{
    fs::File,
    path::{Path, PathBuf},
};

use ac_protocol::job::Permission;
use toml_edit::{Array, DocumentMut, Item, TableLike, Value};

use crate::{
    Config, ConfigError,
    file::{document, is_blank, parse, read},
};

/// Written in place of an empty file, which a running daemon would ignore as an accident.
const NO_SETTINGS: &str = "# Every setting has its default.\n";

/// Changes `agent.toml` and keeps its comments, order, line endings and unknown keys.
pub struct Editor {
    path: PathBuf,
    original: String,
    document: DocumentMut,
    lock: Option<File>,
    /// The whole document was imported from another file.
    is_replaced: bool,
}

impl Editor {
    /// Reads the file. It refuses one that the daemon would refuse, so that a bad file is never
    /// rewritten.
    pub fn open(path: PathBuf) -> Result<Self, ConfigError> {
        let original = read(&path)?;
        parse(&path, &original)?;
        let document = document(&path, &original)?.into_mut();
        Ok(Self { path, original, document, lock: None, is_replaced: false })
    }

    /// Like [`open`](Self::open), but other editors wait until this one is saved or dropped, so
    /// that no edit is lost. Do not hold it across a prompt or a network call.
    pub fn lock(path: PathBuf) -> Result<Self, ConfigError> {
        let lock = lock_beside(&path)?;
        Ok(Self { lock: Some(lock), ..Self::open(path)? })
    }

    /// The lock file that serialises edits.
    pub fn lock_file(path: &Path) -> PathBuf {
        path.with_extension("lock")
    }

    /// Allows a capability, even one that was denied.
    pub fn allow(&mut self, capability: &str) {
        self.move_capability(capability, "deny", "allow");
    }

    pub fn deny(&mut self, capability: &str) {
        self.move_capability(capability, "allow", "deny");
    }

    /// The items that a list under `[policy]` has now.
    pub fn policy_list(&self, key: &str) -> Vec<String> {
        let written = self.document.get("policy").and_then(|policy| policy.get(key)?.as_array());
        let text = |item: &Value| {
            item.as_str().map(String::from).or(item.as_integer().map(|number| number.to_string()))
        };
        written.into_iter().flatten().filter_map(text).collect()
    }

    /// Sets a key under `[policy]`. `None` restores its default.
    pub fn set_policy(&mut self, key: &str, value: Option<Value>) {
        match value {
            Some(value) => set(self.table("policy"), key, value),
            None => drop(self.table("policy").remove(key)),
        }
    }

    /// Replaces this file with another's text. With `merge`, only the values in that text are
    /// replaced.
    pub fn import(&mut self, name: &Path, text: &str, merge: bool) -> Result<(), ConfigError> {
        parse(name, text)?;
        let other = document(name, text)?.into_mut();
        if merge {
            merge_tables(self.document.as_table_mut(), other.as_table());
        } else {
            self.document = other;
            self.is_replaced = true;
        }
        Ok(())
    }

    pub fn set_max_permission(&mut self, permission: Permission) {
        set(self.table("policy"), "max_permission", permission.as_str());
    }

    pub fn set_repos_root(&mut self, root: &str) {
        set(self.document.as_table_mut(), "repos_root", root);
    }

    pub fn set_port(&mut self, port: u16) {
        set(self.document.as_table_mut(), "port", i64::from(port));
    }

    pub fn set_machine(&mut self, name: &str) {
        set(self.document.as_table_mut(), "machine", name);
    }

    pub fn set_update(&mut self, key: &str, value: &dyn ToString) {
        set(self.table("update"), key, value.to_string());
    }

    /// A top-level value as the file has it, whatever the environment says.
    pub fn written(&self, key: &str) -> Option<String> {
        let value = self.document.get(key)?.as_value()?;
        Some(
            value
                .as_str()
                .map_or_else(|| value.clone().decorated("", "").to_string(), str::to_owned),
        )
    }

    pub fn register_repo(&mut self, name: &str, path: &str) {
        set(self.table("repos"), name, path);
    }

    pub fn unregister_repo(&mut self, name: &str) {
        self.table("repos").remove(name);
    }

    /// Sets a list under `[worktrees.REPO]`. An empty one removes the key.
    pub fn set_worktree_list(&mut self, repo: &str, key: &str, items: &[String]) {
        let all = self.table("worktrees");
        let Some(table) = all.entry(repo).or_insert_with(toml_edit::table).as_table_like_mut()
        else {
            return;
        };
        match items {
            [] => drop(table.remove(key)),
            _ => set(table, key, Array::from_iter(items)),
        }
        if table.is_empty() {
            all.remove(repo);
        }
        if let Some(all) = self.document.get_mut("worktrees").and_then(Item::as_table_mut) {
            all.set_implicit(true);
        }
    }

    /// What the file would say if it were saved now.
    pub fn config(&self) -> Result<Config, ConfigError> {
        parse(&self.path, &self.text())
    }

    /// Whether the file was missing or empty, so that saving would leave nothing in it but this
    /// edit.
    pub fn starts_from_nothing(&self) -> bool {
        is_blank(&self.original) && !self.is_replaced && self.text() != self.original
    }

    /// Writes the file, unless nothing has changed. It refuses to overwrite an edit made since it read.
    pub fn save(self) -> Result<(), ConfigError> {
        let mut text = self.text();
        if text == self.original {
            return Ok(());
        }
        self.config()?;
        let _lock = self.lock.map_or_else(|| lock_beside(&self.path), Ok)?;
        if read(&self.path)? != self.original {
            return Err(ConfigError::ChangedMeanwhile(self.path));
        }
        if text.trim().is_empty() {
            text = NO_SETTINGS.into();
        }
        // Dotfile managers make the file a link, which must stay one.
        let target = dunce::canonicalize(&self.path).unwrap_or(self.path);
        ac_os::files::replace(&target, text.as_bytes()).map_err(ConfigError::io("write", &target))
    }

    /// The file as it was read.
    pub fn original(&self) -> &str {
        &self.original
    }

    fn text(&self) -> String {
        let text = self.document.to_string();
        if self.original.contains("\r\n") {
            text.replace("\r\n", "\n").replace('\n', "\r\n")
        } else {
            text
        }
    }

    fn move_capability(&mut self, capability: &str, from: &str, to: &str) {
        let is_it = |entry: &Value| {
            entry.as_str().is_some_and(|it| it.trim().eq_ignore_ascii_case(capability))
        };
        let policy = self.table("policy");
        if let Some(list) = policy.get_mut(from).and_then(Item::as_array_mut) {
            list.retain(|entry| !is_it(entry));
        }
        if let Some(list) = policy.entry(to).or_insert(Array::new().into()).as_array_mut()
            && !list.iter().any(is_it)
        {
            list.push(capability);
        }
    }

    fn table(&mut self, name: &str) -> &mut dyn TableLike {
        let item = self.document.entry(name).or_insert_with(toml_edit::table);
        if !item.is_table_like() {
            *item = toml_edit::table();
        }
        item.as_table_like_mut().expect("it was made a table just above")
    }
}

fn lock_beside(path: &Path) -> Result<File, ConfigError> {
    let lock = Editor::lock_file(path);
    ac_os::files::lock(&lock).map_err(ConfigError::io("lock", &lock))
}

fn merge_tables(ours: &mut dyn TableLike, theirs: &dyn TableLike) {
    for (key, item) in theirs.iter() {
        match (
            ours.get_mut(key).and_then(Item::as_table_like_mut),
            item.as_table_like(),
            item.as_value(),
        ) {
            (Some(ours), Some(theirs), _) => merge_tables(ours, theirs),
            (_, _, Some(value)) => set(ours, key, value.clone()),
            _ => drop(ours.insert(key, item.clone())),
        }
    }
}

/// Sets a value and keeps the comment beside the old value.
fn set(table: &mut dyn TableLike, key: &str, value: impl Into<Value>) {
    let mut new = value.into();
    match table.get_mut(key).and_then(Item::as_value_mut) {
        Some(old) if old.as_str().zip(new.as_str()).is_some_and(|(old, new)| old == new) => {}
        Some(old) => {
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        None => drop(table.insert(key, new.into())),
    }
}
