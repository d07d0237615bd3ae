//! The owner's command that prints a key. It runs outside the sandbox, where the owner's password
//! manager is, and where the job cannot see what it prints.

use std::{
    io,
    process::Command,
    time::{Duration, Instant},
};

use ac_os::run::{Limits, run};
use tokio::sync::Mutex;

/// As long as Claude Code keeps such a key.
const KEY_LIFETIME: Duration = Duration::from_secs(300);
/// A job must not be able to make the command run without pause.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const LIMITS: Limits = Limits { time: Duration::from_secs(60), output_bytes: 16 << 10 };

pub struct KeyCommand {
    line: String,
    search_path: String,
    last: Mutex<Option<(Instant, String)>>,
}

impl KeyCommand {
    pub fn new(line: String, search_path: String) -> Self {
        Self { line, search_path, last: Mutex::default() }
    }

    /// `refused` is a key that the provider has refused.
    pub async fn key(&self, refused: Option<&str>) -> io::Result<String> {
        let mut last = self.last.lock().await;
        if let Some((at, key)) = &*last {
            if at.elapsed() < KEY_LIFETIME && refused != Some(key) {
                return Ok(key.clone());
            }
            tokio::time::sleep(MIN_INTERVAL.saturating_sub(at.elapsed())).await;
        }
        // It gets neither the job's variables nor its folder, since the job can steer both.
        let mut command = Command::new("sh");
        command.args(["-c", &self.line]).env("PATH", &self.search_path);
        command.current_dir(ac_config::home());
        let ran = run(command, LIMITS).await.map_err(io::Error::other)?;
        let key = ran.stdout.text().trim().to_owned();
        if !ran.status.success() || key.is_empty() {
            return Err(io::Error::other("the command in apiKeyHelper printed no key"));
        }
        *last = Some((Instant::now(), key.clone()));
        Ok(key)
    }
}
