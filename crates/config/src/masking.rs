//! Collects the values to mask, from the environment, the settings, the credential, runtimes'
//! logins and jobs' secrets. The set is global to the process.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    fs,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError},
};

use ac_mask::Secrets;
use ac_os::{environment, environment::Variables};
use percent_encoding::percent_decode_str;
use regex::bytes::Regex;
use serde::{Deserialize, Serialize};

use crate::{Config, Credential};

/// A variable looks secret if one of the words of its name ends in one of these.
const SECRET_WORDS: [&str; 11] = [
    "AUTH",
    "COOKIE",
    "CREDENTIAL",
    "CREDENTIALS",
    "KEY",
    "PASS",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "SECRET",
    "TOKEN",
];
/// A name with one of these as its last word only describes a secret, and does not hold one.
const PLAIN_ENDINGS: [&str; 10] =
    ["DIR", "FILE", "HOST", "METHOD", "NAME", "PATH", "SOCK", "TYPE", "URL", "USER"];
/// Longer than any key. It bounds how much output a masker holds back.
pub const MAX_VALUE_BYTES: usize = 16 << 10;
const MAX_LOGIN_BYTES: u64 = 1 << 20;
/// Past this many, the secret that a job had longest ago is forgotten.
pub(crate) const MAX_JOB_SECRETS: usize = 256;

#[derive(Default)]
struct Known {
    secrets: Arc<Secrets>,
    credential: Vec<String>,
    logins: BTreeMap<PathBuf, Vec<String>>,
    /// The latest last.
    job_secrets: VecDeque<JobSecret>,
    /// See [`left_secrets`](crate::left_secrets).
    left_secrets: Vec<JobSecret>,
}

impl Known {
    fn of_jobs(&self) -> impl Iterator<Item = &JobSecret> {
        self.job_secrets.iter().chain(&self.left_secrets)
    }
}

/// One of the console's secrets, which a job on this machine has been given.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct JobSecret {
    pub name: String,
    pub value: String,
    /// The working tree where the job could have left it, if that outlasts the job.
    pub tree: Option<PathBuf>,
}

static KNOWN: LazyLock<Mutex<Known>> = LazyLock::new(Mutex::default);

/// The secrets as of the last [`refresh`].
pub fn current() -> Arc<Secrets> {
    known().secrets.clone()
}

/// Masks a credential's values from the next [`refresh`] on.
pub fn remember(credential: &Credential) {
    let headers = credential.access.headers.iter().map(|(_, value)| value);
    // `Bearer TOKEN` hides the token too.
    known().credential = headers
        .chain([&credential.token])
        .filter_map(|it| it.split(' ').next_back())
        .map(String::from)
        .collect();
}

/// Masks one of the console's secrets from the next [`refresh`] on.
pub fn remember_job_secret(secret: JobSecret) {
    let secrets = &mut known().job_secrets;
    secrets.retain(|other| *other != secret);
    secrets.push_back(secret);
    secrets.drain(..secrets.len().saturating_sub(MAX_JOB_SECRETS));
}

pub(crate) fn remember_left_secrets(secrets: Vec<JobSecret>) {
    known().left_secrets = secrets;
}

/// Whether this process has fetched a secret.
pub fn knows_job_secret(name: &str) -> bool {
    known().job_secrets.iter().any(|it| it.name == name)
}

/// Masks the keys and tokens in a runtime's login file from the next [`refresh`] on.
pub fn remember_login(path: &Path) {
    // It fits JSON, TOML, YAML and .env alike.
    static SETTING: LazyLock<Regex> = LazyLock::new(|| {
        let pattern =
            r#"(?i-u)(?:token|key|secret|access|refresh)["']?\s*[:=]\s*["']?([\w.+/=~-]{16,})"#;
        Regex::new(pattern).expect("the pattern is valid")
    });
    let is_small = path.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_LOGIN_BYTES);
    if !is_small {
        return;
    }
    let Ok(text) = fs::read(path) else { return };
    let values =
        SETTING.captures_iter(&text).map(|found| String::from_utf8_lossy(&found[1]).into_owned());
    // Such as `env_key = "SOME_PROVIDER_API_KEY"`.
    let is_a_name = |value: &String| value.chars().all(|c| c.is_ascii_uppercase() || c == '_');
    known().logins.insert(path.to_owned(), values.filter(|it| !is_a_name(it)).collect());
}

/// Collects the secrets again, and returns them.
pub fn refresh(config: &Config) -> Arc<Secrets> {
    keep(of_machine(config))
}

/// Refreshes, and returns what a job is to mask besides its own secrets. Other jobs' secrets count
/// only if they may be in its folders, since one can be an ordinary word elsewhere.
pub fn for_job(config: &Config, folders: &[&Path]) -> BTreeSet<String> {
    let mut values = of_machine(config);
    keep(values.clone());
    let known = known();
    let overlaps =
        |tree: &PathBuf| folders.iter().any(|it| it.starts_with(tree) || tree.starts_with(it));
    let left_there = known.of_jobs().filter(|it| it.tree.as_ref().is_some_and(overlaps));
    values.extend(left_there.map(|it| it.value.clone()));
    values
}

fn keep(mut values: BTreeSet<String>) -> Arc<Secrets> {
    let mut known = known();
    values.extend(known.of_jobs().map(|it| it.value.clone()));
    if *known.secrets.values() != values {
        known.secrets = Arc::new(Secrets::new(values));
    }
    known.secrets.clone()
}

fn of_machine(config: &Config) -> BTreeSet<String> {
    let variables = environment::merged(config.job_environment());
    let variables = variables.iter().chain(config.agents.values().flat_map(|agent| &agent.env));
    let in_urls = variables.clone().filter_map(|(_, value)| password_in(value));
    let named = variables
        .filter(|(name, value)| is_secret(config, name, value))
        .map(|(_, value)| value.clone());
    let is_small = |path: &&PathBuf| {
        path.metadata().is_ok_and(|it| it.is_file() && it.len() <= MAX_VALUE_BYTES as u64)
    };
    let files = config
        .mask
        .files()
        .filter(is_small)
        .flat_map(fs::read_to_string)
        .map(|text| text.replace('\u{feff}', ""));
    let mut values: BTreeSet<_> =
        in_urls.chain(named).chain(files).chain(config.mask.values.clone()).collect();
    values.extend(config.webhooks.iter().map(|hook| hook.secret().to_owned()));
    let known = known();
    values.extend(known.credential.iter().chain(known.logins.values().flatten()).cloned());
    values.retain(|value| value.len() <= MAX_VALUE_BYTES);
    values
}

/// The names of the variables that hold secrets, except those that the owner set for jobs in
/// `[env]`.
pub fn secret_variables(config: &Config) -> Vec<String> {
    let variables: Variables = environment::merged(environment::login());
    // Without its proxy, a job could download nothing.
    let has_password = |name: &str, value| {
        password_in(value).is_some() && !name.to_lowercase().ends_with("_proxy")
    };
    let secret = variables
        .iter()
        .filter(|(name, value)| is_secret(config, name, value) || has_password(name, value));
    secret.map(|(name, _)| name.clone()).filter(|name| !config.env.contains_key(name)).collect()
}

fn is_secret(config: &Config, name: &str, value: &str) -> bool {
    is_secret_name(name) && !is_a_path(value)
        || config.mask.variables.iter().any(|it| it.trim().eq_ignore_ascii_case(name))
}

/// Whether a variable's name says that it holds a secret.
pub fn is_secret_name(name: &str) -> bool {
    let upper = name.to_ascii_uppercase();
    let words: Vec<_> = upper.split('_').collect();
    let names_a_secret = |word: &&str| SECRET_WORDS.iter().any(|it| word.ends_with(it));
    let only_describes = words.last().is_some_and(|last| PLAIN_ENDINGS.contains(last))
        || upper.starts_with("GIT_CONFIG_KEY_");
    words.iter().any(names_a_secret) && !only_describes
}

/// A secret in base64 can begin with a slash too.
fn is_a_path(value: &str) -> bool {
    Path::new(value).is_absolute() && Path::new(value).exists()
}

fn password_in(value: &str) -> Option<String> {
    if !value.contains('@') {
        return None;
    }
    let url = url::Url::parse(value).ok()?;
    Some(percent_decode_str(url.password()?).decode_utf8_lossy().into_owned())
}

fn known() -> MutexGuard<'static, Known> {
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}
