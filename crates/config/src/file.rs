//! Reading and parsing `agent.toml`, and following changes to it.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use ac_os::describe;
use serde::de::DeserializeOwned;
use tokio::sync::watch;
use toml_edit::Document;

use crate::{Config, ConfigError, exec_capability, keys};

/// How long new text must stay unchanged before it is used, since half of a file can be valid too.
const SETTLE_TIME: Duration = Duration::from_millis(400);
/// The longest that a request waits for an edit to settle, or a command for a writer to close the
/// file.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// `agent.toml` as a running daemon sees it. Every use rereads the file, so nothing polls.
pub struct ConfigFile {
    path: PathBuf,
    last_good: watch::Sender<Arc<Config>>,
    reload: Mutex<ReloadState>,
    /// A fair lock, so that requests which wait for an edit continue in their order of arrival.
    settle_lock: tokio::sync::Mutex<()>,
}

struct ReloadState {
    /// The text that was last parsed, valid or not.
    parsed: String,
    /// Different text that has not settled yet, and when it was first seen.
    new: Option<(String, Instant)>,
    /// The last warning that was logged, so that it is not repeated.
    warned: Option<String>,
}

/// The file at one moment.
struct Snapshot {
    text: String,
    /// How long ago it was changed.
    age: Duration,
    is_being_written: bool,
}

impl ConfigFile {
    /// Reads the file. A missing one means the defaults.
    pub fn open(path: PathBuf) -> Result<Self, ConfigError> {
        let text = read(&path)?;
        let last_good = watch::Sender::new(Arc::new(parse(&path, &text)?));
        Ok(Self {
            path,
            last_good,
            settle_lock: Default::default(),
            reload: Mutex::new(ReloadState { parsed: text, new: None, warned: None }),
        })
    }

    /// The current settings. While the file is missing, empty, invalid or being written, these are
    /// the last good ones.
    pub fn current(&self) -> Arc<Config> {
        self.refresh();
        self.last_good.borrow().clone()
    }

    /// Like [`current`](Self::current), but first waits briefly for a fresh edit to settle.
    /// Decisions on requests and jobs use this, so that an edit applies to the very next one.
    pub async fn settled(&self) -> Arc<Config> {
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        let _guard = self.settle_lock.lock().await;
        while self.refresh() && Instant::now() < deadline {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.last_good.borrow().clone()
    }

    /// Whether the settings in force came from the file, and are not just the defaults.
    pub fn has_settings(&self) -> bool {
        !is_blank(&self.reload.lock().unwrap_or_else(PoisonError::into_inner).parsed)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Subscribes to the changes that [`current`](Self::current) finds.
    pub fn subscribe(&self) -> watch::Receiver<Arc<Config>> {
        self.last_good.subscribe()
    }

    /// Loads new settings if the file has changed. Returns whether an edit is still settling.
    fn refresh(&self) -> bool {
        let mut reload = self.reload.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = reload.new.take();
        let snapshot = match Snapshot::of(&self.path) {
            Ok(snapshot) if snapshot.text == reload.parsed => {
                reload.warned = None;
                return false;
            }
            Ok(snapshot) if is_blank(&snapshot.text) => {
                let path = self.path.display();
                reload.warn(format!(
                    "{path} is missing or empty; a restart would bring the defaults"
                ));
                return false;
            }
            Ok(snapshot) => snapshot,
            Err(error) => {
                reload.warn(describe(&error));
                return false;
            }
        };
        // Measure the age with our own clock too, since the file's time can come from another.
        let since = earlier.filter(|(text, _)| *text == snapshot.text).map(|(_, since)| since);
        let since = since.unwrap_or_else(Instant::now);
        let is_settling = snapshot.age.max(since.elapsed()) < SETTLE_TIME;
        if is_settling || snapshot.is_being_written {
            if !is_settling {
                reload.warn(format!("a program has {} open for writing", self.path.display()));
            }
            reload.new = Some((snapshot.text, since));
            return is_settling;
        }
        self.load(&snapshot.text);
        *reload = ReloadState { parsed: snapshot.text, new: None, warned: None };
        false
    }

    fn load(&self, text: &str) {
        match parse(&self.path, text) {
            Ok(config) => drop(self.last_good.send_replace(Arc::new(config))),
            Err(error @ ConfigError::Mistyped { .. }) => {
                tracing::warn!("refusing new work: {}", describe(&error));
                self.last_good.send_modify(|config| Arc::make_mut(config).policy.mistyped = true);
            }
            Err(error) => tracing::warn!("keeping the last good settings: {}", describe(&error)),
        }
    }
}

impl ReloadState {
    fn warn(&mut self, cause: String) {
        if self.warned.as_ref() != Some(&cause) {
            tracing::warn!("keeping the last good settings: {cause}");
            self.warned = Some(cause);
        }
    }
}

impl Snapshot {
    /// A missing file reads as an empty one.
    fn of(path: &Path) -> Result<Self, ConfigError> {
        let read = || {
            let (mut file, is_being_written) = ac_os::files::open_excluding_writers(path)?;
            let mut text = String::new();
            file.read_to_string(&mut text)?;
            let age = file.metadata()?.modified()?.elapsed().unwrap_or_default();
            Ok(Self { text, age, is_being_written })
        };
        match read() {
            Err::<_, io::Error>(error) if error.kind() == io::ErrorKind::NotFound => {
                Ok(Self { text: String::new(), age: Duration::MAX, is_being_written: false })
            }
            snapshot => snapshot.map_err(ConfigError::io("read", path)),
        }
    }
}

pub(super) fn is_blank(text: &str) -> bool {
    text.trim_start_matches('\u{feff}').trim().is_empty()
}

/// Reads the file once nothing is writing it.
pub(super) fn read(path: &Path) -> Result<String, ConfigError> {
    let deadline = Instant::now() + SETTLE_TIMEOUT;
    loop {
        let snapshot = Snapshot::of(path)?;
        if !snapshot.is_being_written {
            return Ok(snapshot.text);
        } else if Instant::now() >= deadline {
            return Err(ConfigError::BeingWritten(path.to_owned()));
        }
        std::thread::sleep(POLL_INTERVAL);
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

/// Parses TOML. An error names `path` and the line.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn complaint_about(text: &str) -> String {
        describe(&parse(Path::new("agent.toml"), text).map(drop).expect_err(text))
    }

    #[test]
    fn a_bad_file_is_refused_with_its_line_and_cause() {
        for (text, complaint) in [
            ("# one\r\n\r\nmachine = \"box\r\n", "line 3: "),
            ("[jobs]\nmax_running = 0", "line 2: invalid value: integer `0`"),
            ("[jobs]\n\ncancel_grace = 10", "line 3: expected a duration in quotes"),
            ("[policy]\nmax_permission = 'all'", "line 2: \"all\" is not read_only"),
            (
                "[policy]\ndeny = ['agent.*']",
                "line 2: \"agent.*\" is not the full name of a capability",
            ),
            ("repos_root = 'repos'", "line 1: \"repos\" is not an absolute path"),
            ("\n[Policy]\ndeny = []", "line 2: `Policy` must be spelled `policy`"),
            ("[polcy]\ndeny = []", "line 1: [polcy] must be spelled [policy]"),
            (
                "[policy]\nMax-Permission = 'read_only'",
                "line 2: `Max-Permission` must be spelled `max_permission`",
            ),
            ("[jobs]\ndeny = ['agent.git.pull']", "line 2: `deny` belongs under [policy]"),
            ("[policy]\nrepos_root = '/srv'", "line 2: `repos_root` belongs at the top"),
        ] {
            let error = complaint_about(text);
            assert!(error.contains(&format!("agent.toml {complaint}")), "{error}");
        }
    }

    #[test]
    fn a_mistaken_price_is_named() {
        for (setting, advice) in [
            ("input = -1", "a number from 0"),
            ("input = nan", "a number from 0"),
            ("window = 0", "nonzero"),
            ("Cache-Read = 1", "must be spelled `cache_read`"),
            ("long_prompt = { above = 150000, factor = 2 }", "a multiple of 100000"),
        ] {
            let error = complaint_about(&format!("scans.models.m.{setting}"));
            assert!(error.contains(advice), "{error}");
        }
    }
}
