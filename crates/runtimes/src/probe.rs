//! Starting a runtime only to query it. It gets no prompt, and none of a repository's settings.

use std::{
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use ac_config::Config;
use ac_os::{
    blocking,
    process::Group,
    run::{Limits, run},
};
use ac_protocol::{ErrorCode, Fault, coding::Session};
use tokio::time::timeout;

use crate::{
    CodexRefresh, Runtime, RuntimeAccess, SessionConfig, Wire,
    adapter::{Effect, Effects, MAX_SESSIONS, Probe},
    protocols::Protocol,
    transcripts,
};

const MAX_TITLE_CHARS: usize = 200;
const MAX_MODELS: usize = 200;
const MAX_NAME_BYTES: usize = 128;
/// Some take seconds to start, and longer on a busy machine.
const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

/// The runtime's newest sessions in a checkout, whoever began them.
pub async fn sessions(
    runtime: &Runtime,
    config: &Config,
    checkout: &Path,
) -> Result<Vec<Session>, Fault> {
    let preset = runtime.preset();
    let checkout = ac_os::paths::real_path(checkout);
    let mut sessions = match preset.dirs {
        [dir] if preset.protocol == Protocol::Claude => {
            let dir = dir.path(&ac_os::environment::merged(config.job_environment()));
            blocking(move || transcripts::claude::sessions(&dir, &checkout, MAX_SESSIONS)).await
        }
        _ => {
            let pick = |effect| if let Effect::Sessions(it) = effect { Some(it) } else { None };
            query(runtime, config, &checkout, Probe::Sessions, pick).await?
        }
    };
    sessions.sort_by_key(|session| std::cmp::Reverse(session.updated_at));
    sessions.truncate(MAX_SESSIONS);
    let secrets = ac_config::masking::current();
    for Session { title, .. } in &mut sessions {
        // Masked before it is cut, or half a secret would show.
        *title = format!(
            "{:.MAX_TITLE_CHARS$}",
            secrets.mask_text(title).replace(char::is_control, " ")
        );
    }
    Ok(sessions)
}

/// Lets a runtime that has never been started create the database that a job's sessions are saved
/// in. A failure is left for the job to report.
pub async fn initialize(runtime: &Runtime, config: &Config) {
    let environment = ac_os::environment::merged(config.job_environment());
    let mut databases =
        runtime.preset().dirs.iter().filter_map(|dir| {
            Some(dir.path(&environment).join(dir.transcripts.as_ref()?.database()?))
        });
    if databases.any(|file| !file.exists())
        && let Ok(empty) = ac_os::files::TempDir::new()
    {
        let _ = models(runtime, config, empty.path()).await;
    }
}

pub(super) async fn models(
    runtime: &Runtime,
    config: &Config,
    empty: &Path,
) -> Result<Vec<String>, Fault> {
    let pick = |effect| if let Effect::Models(it) = effect { Some(it) } else { None };
    let models = query(runtime, config, empty, Probe::Models, pick).await?.into_iter();
    Ok(models.filter(|name| name.len() <= MAX_NAME_BYTES).take(MAX_MODELS).collect())
}

/// The first word that looks like a version in the output of `--version`.
pub(super) async fn version(runtime: &Runtime, config: &Config, empty: &Path) -> Option<String> {
    let mut command = command(runtime.launcher()?, config, empty);
    command.arg("--version");
    let ran = run(command, Limits { time: PROBE_TIMEOUT, output_bytes: 4096 }).await.ok()?;
    let text = ran.stdout.text();
    let mut words = text.split_whitespace().map(|word| word.trim_start_matches('v'));
    let word =
        words.find(|word| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.'))?;
    Some(format!("{word:.32}"))
}

async fn query<T>(
    runtime: &Runtime,
    config: &Config,
    directory: &Path,
    probe: Probe,
    pick: fn(Effect) -> Option<T>,
) -> Result<T, Fault> {
    let failed = |cause: String| Fault::new(ErrorCode::Failed, format!("{} {cause}", runtime.name));
    let mut adapter = runtime.preset().protocol.adapter(SessionConfig {
        probe: Some(probe),
        ..SessionConfig::read_only(directory.into())
    });
    // This is not confined, so it does not run where a job has been able to write.
    let empty = ac_os::files::TempDir::new()
        .map_err(|error| failed(format!("has nowhere to run: {error}")))?;
    let mut command = command(&runtime.command, config, empty.path());
    adapter.configure(&mut command);
    let access =
        RuntimeAccess::new(&runtime.name, &runtime.command, config, empty.path(), directory);
    let environment = config.job_environment();
    let refresh = CodexRefresh::start(&access, &environment).await;
    refresh.iter().for_each(|refresh| refresh.configure(&mut command, &environment));
    let pending = Wire::prepare(runtime, &mut command);
    command
        .env("PWD", empty.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut group =
        Group::spawn(command).map_err(|error| failed(format!("cannot be started: {error}")))?;
    let pipes = group.leader.stdin.take().zip(group.leader.stdout.take());
    let mut wire = pipes
        .map(|(stdin, stdout)| pending.connect(stdin, stdout, None))
        .ok_or_else(|| failed("has no pipes".into()))?;
    let exchange = async {
        let mut out = Effects::default();
        adapter.open(&mut out);
        loop {
            for effect in out.0.drain(..) {
                match effect {
                    Effect::Send(message) => drop(wire.send(message)),
                    Effect::Failed(fault) => {
                        return Err(Fault::new(
                            fault.code,
                            format!("{}: {:.300}", runtime.name, fault.message),
                        ));
                    }
                    other => {
                        if let Some(answer) = pick(other) {
                            return Ok(answer);
                        }
                    }
                }
            }
            let message =
                wire.receive().await.ok_or_else(|| failed("ended without an answer".into()))?;
            adapter.receive(message, &mut out);
        }
    };
    let answered = timeout(PROBE_TIMEOUT, exchange).await;
    // A runtime refreshes an expired login as it starts, and would lose it if it were ended now.
    let _paused = access.pause_refreshes().await;
    drop(group);
    answered.map_err(|_| failed("did not answer within a minute".into()))?
}

fn command(words: &[String], config: &Config, directory: &Path) -> Command {
    let program = ac_os::programs::as_typed(words.first().map_or("", String::as_str), directory);
    let mut command = ac_os::environment::apply(program, &config.job_environment());
    command.args(words.iter().skip(1));
    command
}
