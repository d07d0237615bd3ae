//! Removes the worktrees that have been idle for their retention and hold nothing of their own.

use std::{collections::HashMap, fs, sync::Arc, time::Duration};

use ac_config::{Config, ConfigFile, Folders};
use ac_git::{Git, TaintedRepos, WorktreeState, load_guard};
use ac_journal::Journal;
use ac_os::{blocking, describe};
use ac_protocol::{ErrorCode, Fault, Timestamp};
use tokio::{sync::Notify, time::Instant};

use super::{Record, file, lock, lock_list};

/// How often one that had to stay is looked at again. The timer stands still while a laptop sleeps.
const LOOK_INTERVAL: Duration = Duration::from_secs(3600);

pub struct WorktreeGc {
    journal: Journal,
    folders: Arc<Folders>,
    /// Those that had to stay, by path and last use, and when that was found.
    spared: HashMap<(String, Timestamp), Instant>,
}

impl WorktreeGc {
    /// Gives what to wake it with when a job in a worktree has ended.
    pub fn start(journal: Journal, config: Arc<ConfigFile>, folders: Arc<Folders>) -> Arc<Notify> {
        let (wake, mut sweeper) =
            (Arc::<Notify>::default(), Self { journal, folders, spared: HashMap::new() });
        let (woken, mut settings) = (wake.clone(), config.subscribe());
        tokio::spawn(async move {
            loop {
                let due_in = sweeper.pass(&config.current()).await;
                tokio::select! {
                    () = tokio::time::sleep(due_in.unwrap_or_default()), if due_in.is_some() => {}
                    () = woken.notified() => {}
                    Ok(()) = settings.changed() => sweeper.spared.clear(),
                }
            }
        });
        wake
    }

    /// Says how long it is until more may be due.
    async fn pass(&mut self, config: &Config) -> Option<Duration> {
        self.spared.retain(|_, since| since.elapsed() < LOOK_INTERVAL);
        let (state, mut waits) = (self.folders.state.clone(), Vec::new());
        for record in blocking(move || Record::all(&state)).await {
            let idle = Duration::from_millis(
                ac_os::now().saturating_sub(record.used_at).try_into().unwrap_or(0),
            );
            let key = (record.linked.tree.path.clone(), record.used_at);
            let wait = config.retention.worktree_age.saturating_sub(idle);
            if wait.is_zero() && !self.spared.contains_key(&key) {
                match self.remove(config, &record).await {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(fault) => tracing::warn!("cannot clean {} up: {fault}", key.0),
                }
                self.spared.insert(key, Instant::now());
            }
            waits.push(if wait.is_zero() { LOOK_INTERVAL } else { wait.min(LOOK_INTERVAL) });
        }
        waits.into_iter().min()
    }

    /// Says whether it is gone.
    async fn remove(&self, config: &Config, record: &Record) -> Result<bool, Fault> {
        let linked = &record.linked;
        let _lock = lock(linked).await;
        let failed = |error: &(dyn std::error::Error + 'static)| {
            Fault::new(ErrorCode::Failed, describe(error))
        };
        let open = self.journal.read(|db| db.open_jobs()).await?;
        if open
            .iter()
            .any(|job| job.plan.as_ref().and_then(|plan| plan.place.worktree()) == Some(linked))
        {
            return Ok(false);
        }
        // If its owner has removed it, the branch is theirs to remove too.
        if linked.path().exists() {
            if record.is_ready && record.worth(config, &self.folders).await? != WorktreeState::Clean
            {
                return Ok(false);
            }
            let path = ac_os::paths::real_path(linked.path());
            let around = load_guard(config, &self.folders, &linked.checkout, true).await?;
            let doomed = path.clone();
            blocking(move || ac_os::files::remove_tree(&doomed)).await.map_err(|it| failed(&it))?;
            let list_lock = lock_list(linked).await;
            Git::new(&linked.checkout, around.as_ref())
                .forget_worktree(&linked.tree)
                .await
                .map_err(|it| failed(&it))?;
            drop(list_lock);
            let (mut exposure, turn) =
                TaintedRepos::open(&self.folders.state).await.map_err(|it| failed(&it))?;
            exposure.forget(&path);
            exposure.save(turn).await.map_err(|it| failed(&it))?;
            tracing::info!("removed the worktree {}", path.display());
        }
        fs::remove_file(file(&self.folders.state, linked)).map(|()| true).map_err(|it| failed(&it))
    }
}
