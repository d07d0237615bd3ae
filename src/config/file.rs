use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use ac_protocol::job::Permission;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use toml_edit::{Array, Document, DocumentMut, Item, TableLike, Value};

use super::{Config, ConfigError, describe, exec_capability, keys};
use crate::os;

/// `agent.toml` as a running agent sees it. Every use looks at the file, so nothing polls.
pub struct ConfigFile {
    path: PathBuf,
    good: watch::Sender<Arc<Config>>,
    /// The text last read, good or bad.
    seen: Mutex<Option<String>>,
}

/// Changes `agent.toml` and keeps its comments, order, line endings and unknown keys.
pub struct Editor {
    path: PathBuf,
    original: String,
    document: DocumentMut,
}

impl ConfigFile {
    /// Reads the file. A missing one means the defaults.
    pub fn open(path: PathBuf) -> Result<Self, ConfigError> {
        let text = read(&path)?;
        let good = watch::Sender::new(Arc::new(parse(&path, &text)?));
        Ok(Self { path, good, seen: Mutex::new(Some(text)) })
    }

    /// What the file says now. While it is broken, the last good settings hold.
    pub fn current(&self) -> Arc<Config> {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let text = read(&self.path);
        if text.as_ref().ok() != seen.as_ref() {
            *seen = text.as_ref().ok().cloned();
            match text.and_then(|text| parse(&self.path, &text)) {
                Ok(config) => drop(self.good.send_replace(Arc::new(config))),
                Err(error) => {
                    let mistyped = matches!(error, ConfigError::Mistyped { .. });
                    let effect = if mistyped {
                        "refusing new work"
                    } else {
                        "keeping the last good settings"
                    };
                    tracing::warn!("{effect}: {}", describe(&error));
                    self.good
                        .send_modify(|config| Arc::make_mut(config).policy.mistyped |= mistyped);
                }
            }
        }
        self.good.borrow().clone()
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Tells of each change that [`current`](Self::current) comes upon.
    pub fn subscribe(&self) -> watch::Receiver<Arc<Config>> {
        self.good.subscribe()
    }
}

impl Editor {
    /// Refuses a file that the agent would refuse, so that a bad file is never rewritten.
    pub fn open(path: PathBuf) -> Result<Self, ConfigError> {
        let original = read(&path)?;
        parse(&path, &original)?;
        let document = document(&path, &original)?.into_mut();
        Ok(Self { path, original, document })
    }

    /// Allows a capability, even one that was denied.
    pub fn allow(&mut self, capability: &str) {
        self.move_capability(capability, "deny", "allow");
    }

    pub fn deny(&mut self, capability: &str) {
        self.move_capability(capability, "allow", "deny");
    }

    /// The items that a list under `[policy]` has now, which for `hidden` may be the default ones.
    pub fn policy_list(&self, key: &str) -> Result<Vec<String>, ConfigError> {
        let written = self.document.get("policy").and_then(|policy| policy.get(key)?.as_array());
        Ok(match written {
            Some(items) => items.iter().filter_map(Value::as_str).map(String::from).collect(),
            None if key == "hidden" => {
                self.config()?.policy.hidden().iter().map(|it| it.display().to_string()).collect()
            }
            None => Vec::new(),
        })
    }

    /// With no value, the key goes back to its default.
    pub fn set_policy(&mut self, key: &str, value: Option<Value>) {
        match value {
            Some(value) => set(self.table("policy"), key, value),
            None => drop(self.table("policy").remove(key)),
        }
    }

    /// Takes another file's text for this one's or, to merge, its values over this one's.
    pub fn import(&mut self, name: &Path, text: &str, merge: bool) -> Result<(), ConfigError> {
        parse(name, text)?;
        let other = document(name, text)?.into_mut();
        if merge {
            merge_tables(self.document.as_table_mut(), other.as_table());
        } else {
            self.document = other;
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

    /// What the file would say if it were saved now.
    pub fn config(&self) -> Result<Config, ConfigError> {
        parse(&self.path, &self.text())
    }

    /// Writes the file, unless nothing has changed.
    pub fn save(self) -> Result<(), ConfigError> {
        let text = self.text();
        if text == self.original {
            return Ok(());
        }
        self.config()?;
        // Dotfile managers make the file a link, which must stay one.
        let target = dunce::canonicalize(&self.path).unwrap_or(self.path);
        os::files::replace(&target, text.as_bytes()).map_err(ConfigError::io("write", &target))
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

fn read(path: &Path) -> Result<String, ConfigError> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        text => text.map_err(ConfigError::io("read", path)),
    }
}

fn document<'a>(path: &Path, text: &'a str) -> Result<Document<&'a str>, ConfigError> {
    Document::parse(text).map_err(|error| invalid(path, text, error.span(), error.message()))
}

fn parse(path: &Path, text: &str) -> Result<Config, ConfigError> {
    if let Some((span, advice)) = keys::find_mistake(document(path, text)?.as_table()) {
        return Err(ConfigError::Mistyped {
            path: path.to_owned(),
            line: line_of(text, span),
            advice,
        });
    }
    let mut config: Config = parse_toml(path, text)?;
    config.apply_environment()?;
    config.policy.runtimes = config.runtimes.keys().map(|name| exec_capability(name)).collect();
    Ok(config)
}

/// `path` is for the error, which also names the line.
pub fn parse_toml<T: DeserializeOwned>(path: &Path, text: &str) -> Result<T, ConfigError> {
    toml_edit::de::from_str(text)
        .map_err(|error| invalid(path, text, error.span(), error.message()))
}

fn invalid(
    path: &Path,
    text: &str,
    span: Option<std::ops::Range<usize>>,
    cause: &str,
) -> ConfigError {
    ConfigError::Invalid {
        path: path.to_owned(),
        line: line_of(text, span),
        cause: cause.trim().to_owned(),
    }
}

fn line_of(text: &str, span: Option<std::ops::Range<usize>>) -> usize {
    1 + text.bytes().take(span.map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count()
}
