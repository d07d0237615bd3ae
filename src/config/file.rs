use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use serde::de::DeserializeOwned;
use tokio::sync::watch;
use toml_edit::Document;

use super::{Config, ConfigError, describe, exec_capability, keys};

/// `agent.toml` as a running agent sees it. Every use looks at the file, so nothing polls.
pub struct ConfigFile {
    path: PathBuf,
    good: watch::Sender<Arc<Config>>,
    /// The text last read, good or bad.
    seen: Mutex<Option<String>>,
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

pub(super) fn read(path: &Path) -> Result<String, ConfigError> {
    match fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
        text => text.map_err(ConfigError::io("read", path)),
    }
}

pub(super) fn document<'a>(path: &Path, text: &'a str) -> Result<Document<&'a str>, ConfigError> {
    Document::parse(text).map_err(|error| invalid(path, text, error.span(), error.message()))
}

pub(super) fn parse(path: &Path, text: &str) -> Result<Config, ConfigError> {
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
