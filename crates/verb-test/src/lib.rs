//! Calls verbs in a test's own process, on a temporary folder.
//!
//! The dispatcher takes no part, so nothing checks grants or masks an answer. The process's home and
//! `PATH` are the user's own, so a verb that uses either is tested end to end instead.

#![expect(clippy::unwrap_used, reason = "a failed step should fail its test")]

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};

use ac_config::{Config, Folders, parse_toml};
use ac_protocol::{Blob, Fault};
use ac_verb::{Context, Input, Outcome, Registry, Verb};
use serde_json::Value;
use tempfile::TempDir;
use tokio::{runtime, sync::watch};

/// Some verbs, their settings, and a folder that stands for the home.
pub struct Machine {
    home: TempDir,
    verbs: Registry<Context>,
    config: Mutex<Arc<Config>>,
}

impl Machine {
    pub fn new(verbs: Vec<Verb>, settings: &str) -> Self {
        let home = TempDir::new().unwrap();
        let config = Mutex::new(config(home.path(), settings));
        Self { home, verbs: Registry::new(verbs), config }
    }

    /// Replaces the text of `agent.toml`, in which `'~` stands for this machine's folder.
    pub fn configure(&self, settings: &str) {
        *self.config.lock().unwrap() = config(self.home.path(), settings);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn state(&self) -> PathBuf {
        self.path("state")
    }

    /// Writes a file and its folders, and gives its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path.to_str().unwrap().into()
    }

    /// Calls a verb by its name or its tool's, and gives its answer or its refusal.
    pub fn call(&self, verb: &str, input: Value) -> Value {
        let runtime = runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let body = runtime.block_on(self.run(verb, input)).unwrap_or_else(|fault| fault.to_body());
        serde_json::from_slice(&body).unwrap()
    }

    #[track_caller]
    pub fn ok(&self, verb: &str, input: Value) -> Value {
        let answer = self.call(verb, input);
        assert_eq!(answer["ok"], true, "{verb}: {answer}");
        answer
    }

    /// Checks that a call is refused with these words, and gives the refusal's code.
    #[track_caller]
    pub fn refuses(&self, verb: &str, input: Value, saying: &str) -> Value {
        let mut answer = self.call(verb, input);
        assert_eq!(answer["ok"], false, "{verb}: {answer}");
        assert_has(answer["error"].as_str().unwrap(), saying);
        answer["code"].take()
    }

    async fn run(&self, verb: &str, input: Value) -> Result<Blob, Fault> {
        fs::create_dir_all(self.state()).unwrap();
        let folders = Folders {
            config: self.path("config"),
            state: self.state(),
            profile: Default::default(),
        };
        let context = Context {
            config: self.config.lock().unwrap().clone(),
            folders: folders.into(),
            scope: Default::default(),
            identity: None,
            token: None,
            signer: None,
            live_pairing: watch::channel(None).1,
        };
        let input = Input::new(self.verbs.get_for_mcp(verb)?, input.to_string().into());
        match input.bind(context)?.await? {
            Outcome::Answer(body) => Ok(body),
            Outcome::Job(_) => panic!("{verb} starts a job, which needs an agent"),
        }
    }
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, wanted: &str) {
    assert!(text.as_ref().contains(wanted), "{wanted:?} is not in:\n{}", text.as_ref());
}

/// Parses settings. It ignores the environment, and no default leads to the user's own folders.
fn config(home: &Path, settings: &str) -> Arc<Config> {
    let folders =
        "repos_root = '~/repos'\nclaude_projects_dir = '~/projects'\npublish_dir = '~/mirror'";
    let text = format!("{folders}\n{settings}").replace("'~", &format!("'{}", home.display()));
    Arc::new(parse_toml(Path::new("agent.toml"), &text).unwrap())
}
