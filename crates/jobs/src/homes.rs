//! Keeps the confined jobs' homes within `retention.max_cache`.

use std::{sync::Arc, time::Duration};

use ac_config::{ConfigFile, Confinement};
use ac_journal::{JobRecord, Journal};
use ac_os::blocking;
use tokio::{sync::Notify, time::Instant};

/// The caches that all jobs of release 3.0.0 shared.
const OLD_FOLDER: &str = "job-caches";
/// The pause after a check is this many times as long as the check, within the two bounds below.
const PAUSE_FACTOR: u32 = 50;
const MIN_PAUSE: Duration = Duration::from_secs(5);
const MAX_PAUSE: Duration = Duration::from_secs(600);

static USED: Notify = Notify::const_new();

/// Call this when a confined job starts.
pub fn note_use() {
    USED.notify_one();
}

/// Starts the task that checks the homes: once now, and then repeatedly while confined jobs are open.
pub fn start(journal: Journal, config: Arc<ConfigFile>) {
    tokio::spawn(async move {
        let mut settings = config.subscribe();
        loop {
            let limit = config.current().retention.max_cache.as_u64();
            settings.mark_unchanged();
            // Read first, so that the last measurement comes after the last job's end.
            let open = journal.read(|db| db.open_jobs()).await;
            let was_busy = open.map_or(true, |jobs| jobs.iter().any(may_be_confined));
            let began = Instant::now();
            let state = journal.dir().to_owned();
            let trimmed = blocking(move || {
                // A job that an upgrade has kept running may still use it.
                let old = (!was_busy).then(|| ac_os::files::remove_tree(&state.join(OLD_FOLDER)));
                ac_sandbox::homes::trim(&state, limit).and(old.unwrap_or(Ok(())))
            });
            if let Err(error) = trimmed.await {
                tracing::warn!("cannot limit the jobs' homes: {error}");
            }
            let pause = (began.elapsed() * PAUSE_FACTOR).clamp(MIN_PAUSE, MAX_PAUSE);
            if !was_busy {
                tokio::select! {
                    () = USED.notified() => {}
                    Ok(()) = settings.changed() => {}
                }
            }
            tokio::time::sleep(pause).await;
        }
    });
}

fn may_be_confined(job: &JobRecord) -> bool {
    job.plan.as_ref().is_none_or(|plan| plan.confinement == Confinement::Sandbox)
}
