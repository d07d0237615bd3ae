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

/// The first half of a file can be valid too, so new text counts only once it has stood this long.
const SETTLE_TIME: Duration = Duration::from_millis(400);
/// The longest that a request waits for that, and a command for a writer to close the file.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// `agent.toml` as a running agent sees it. Every use looks at the file, so nothing polls.
pub struct ConfigFile {
    path: PathBuf,
    good: watch::Sender<Arc<Config>>,
    seen: Mutex<Seen>,
    /// It is fair, so requests that wait for an edit go on in the order that they came.
    turn: tokio::sync::Mutex<()>,
}

struct Seen {
    /// The text that was last judged, good or bad.
    judged: String,
    /// Other text that the file has had since this time.
    new: Option<(String, Instant)>,
    /// Why the last good settings were last said to be kept.
    warned: Option<String>,
}

/// The file at one moment.
struct Reading {
    text: String,
    /// How long ago it was changed.
    age: Duration,
    is_being_written: bool,
}

impl ConfigFile {
    /// Reads the file. A missing one means the defaults.
    pub fn open(path: PathBuf) -> Result<Self, ConfigError> {
        let text = read(&path)?;
        let good = watch::Sender::new(Arc::new(parse(&path, &text)?));
        Ok(Self {
            path,
            good,
            turn: Default::default(),
            seen: Mutex::new(Seen { judged: text, new: None, warned: None }),
        })
    }

    /// What the file says now. While it is missing, empty, broken or being written, the last good
    /// settings hold.
    pub fn current(&self) -> Arc<Config> {
        self.refresh();
        self.good.borrow().clone()
    }

    /// As [`current`](Self::current), after a short wait for an edit that has only just been made.
    /// Whatever decides on a request or a job uses this, so that an edit applies to the very next.
    pub async fn settled(&self) -> Arc<Config> {
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        let _turn = self.turn.lock().await;
        while self.refresh() && Instant::now() < deadline {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        self.good.borrow().clone()
    }

    /// Whether the settings in force came from the file, and are not just the defaults.
    pub fn has_settings(&self) -> bool {
        !is_blank(&self.seen.lock().unwrap_or_else(PoisonError::into_inner).judged)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Tells of each change that [`current`](Self::current) comes upon.
    pub fn subscribe(&self) -> watch::Receiver<Arc<Config>> {
        self.good.subscribe()
    }

    /// Takes new settings from the file, if it has any. Says whether an edit is still settling.
    fn refresh(&self) -> bool {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        let earlier = seen.new.take();
        let reading = match Reading::of(&self.path) {
            Ok(reading) if reading.text == seen.judged => {
                seen.warned = None;
                return false;
            }
            Ok(reading) if is_blank(&reading.text) => {
                let path = self.path.display();
                seen.warn(format!(
                    "{path} is missing or empty; a restart would bring the defaults"
                ));
                return false;
            }
            Ok(reading) => reading,
            Err(error) => {
                seen.warn(describe(&error));
                return false;
            }
        };
        // Our own count too, since the file's time can be from another clock.
        let since = earlier.filter(|(text, _)| *text == reading.text).map(|(_, since)| since);
        let since = since.unwrap_or_else(Instant::now);
        let is_settling = reading.age.max(since.elapsed()) < SETTLE_TIME;
        if is_settling || reading.is_being_written {
            if !is_settling {
                seen.warn(format!("a program has {} open for writing", self.path.display()));
            }
            seen.new = Some((reading.text, since));
            return is_settling;
        }
        self.judge(&reading.text);
        *seen = Seen { judged: reading.text, new: None, warned: None };
        false
    }

    fn judge(&self, text: &str) {
        match parse(&self.path, text) {
            Ok(config) => drop(self.good.send_replace(Arc::new(config))),
            Err(error @ ConfigError::Mistyped { .. }) => {
                tracing::warn!("refusing new work: {}", describe(&error));
                self.good.send_modify(|config| Arc::make_mut(config).policy.mistyped = true);
            }
            Err(error) => tracing::warn!("keeping the last good settings: {}", describe(&error)),
        }
    }
}

impl Seen {
    fn warn(&mut self, cause: String) {
        if self.warned.as_ref() != Some(&cause) {
            tracing::warn!("keeping the last good settings: {cause}");
            self.warned = Some(cause);
        }
    }
}

impl Reading {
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
            reading => reading.map_err(ConfigError::io("read", path)),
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
        let reading = Reading::of(path)?;
        if !reading.is_being_written {
            return Ok(reading.text);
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
