//! Removes the worktrees that have been idle for their retention and hold nothing of their own.

use std::{collections::HashMap, fs, sync::Arc, time::Duration};

use ac_config::{Config, ConfigFile, Folders};
use ac_git::{Git, WorktreeState};
use ac_journal::Journal;
use ac_os::{blocking, describe};
use ac_protocol::{ErrorCode, Fault, Timestamp};
use tokio::{sync::Notify, time::Instant};

use super::{WorktreeRecord, file, lock, lock_list};
use crate::{elapsed, sleep_or_pend};

/// How often a worktree that had to stay is checked again. The timer stands still while a laptop
/// sleeps.
const RECHECK_INTERVAL: Duration = Duration::from_secs(3600);

pub struct WorktreeGc {
    journal: Journal,
    folders: Arc<Folders>,
    /// When each worktree that had to stay was checked, by its path and last use.
    kept: HashMap<(String, Timestamp), Instant>,
}

impl WorktreeGc {
    /// Starts the task. Notify the result when a job in a worktree has ended.
    pub fn start(journal: Journal, config: Arc<ConfigFile>, folders: Arc<Folders>) -> Arc<Notify> {
        let wake = Arc::<Notify>::default();
        let mut gc = Self { journal, folders, kept: HashMap::new() };
        let woken = wake.clone();
        let mut settings = config.subscribe();
        tokio::spawn(async move {
            loop {
                let due_in = gc.pass(&config.current()).await;
                tokio::select! {
                    () = sleep_or_pend(due_in) => {}
                    () = woken.notified() => {}
                    Ok(()) = settings.changed() => gc.kept.clear(),
                }
            }
        });
        wake
    }

    /// Removes the worktrees that are due, and returns the wait until more may be.
    async fn pass(&mut self, config: &Config) -> Option<Duration> {
        self.kept.retain(|_, since| since.elapsed() < RECHECK_INTERVAL);
        let state = self.folders.state.clone();
        let mut waits = Vec::new();
        for record in blocking(move || WorktreeRecord::all(&state)).await {
            let idle = elapsed(record.used_at, ac_os::now());
            let key = (record.spec.tree.path.clone(), record.used_at);
            let wait = config.retention.worktree_age.saturating_sub(idle);
            if wait.is_zero() && !self.kept.contains_key(&key) {
                match self.remove(config, &record).await {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(fault) => tracing::warn!("cannot clean {} up: {fault}", key.0),
                }
                self.kept.insert(key, Instant::now());
            }
            waits.push(if wait.is_zero() { RECHECK_INTERVAL } else { wait.min(RECHECK_INTERVAL) });
        }
        waits.into_iter().min()
    }

    /// Removes a worktree unless it is in use or holds work, and returns whether it is gone.
    async fn remove(&self, config: &Config, record: &WorktreeRecord) -> Result<bool, Fault> {
        let spec = &record.spec;
        let _lock = lock(spec).await;
        let failed = |error: &(dyn std::error::Error + 'static)| {
            Fault::new(ErrorCode::Failed, describe(error))
        };
        let open = self.journal.read(|db| db.open_jobs()).await?;
        if open
            .iter()
            .any(|job| job.plan.as_ref().and_then(|plan| plan.workspace.worktree()) == Some(spec))
        {
            return Ok(false);
        }
        // If its owner has removed it, the branch is theirs to remove too.
        if spec.path().exists() {
            if record.is_ready
                && record.worktree_state(config, &self.folders).await? != WorktreeState::Clean
            {
                return Ok(false);
            }
            let path = ac_os::paths::real_path(spec.path());
            let to_remove = path.clone();
            blocking(move || ac_os::files::remove_tree(&to_remove))
                .await
                .map_err(|it| failed(&it))?;
            let list_lock = lock_list(spec).await;
            Git::new(&spec.checkout, None)
                .forget_worktree(&spec.tree)
                .await
                .map_err(|it| failed(&it))?;
            drop(list_lock);
            tracing::info!("removed the worktree {}", path.display());
        }
        fs::remove_file(file(&self.folders.state, spec)).map(|()| true).map_err(|it| failed(&it))
    }
}
