//! Removes the worktrees that have been idle for their retention and hold nothing of their own.

use std::{collections::HashMap, fs, sync::Arc, time::Duration};

use ac_config::{Config, ConfigFile, Folders};
use ac_git::{Git, WorktreeState};
use ac_journal::{Journal, WorktreeSpec};
use ac_os::{blocking, describe};
use ac_protocol::{ErrorCode, Fault, Timestamp};
use tokio::{sync::Notify, time::Instant};

use super::{WorktreeRecord, abandon, file, lock, lock_list};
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
            // One that is not ready, and that no job is making, was cancelled half way.
            if !record.is_ready || wait.is_zero() && !self.kept.contains_key(&key) {
                match self.remove(config, &record).await {
                    Ok(true) => continue,
                    Ok(false) => {}
                    Err(fault) => tracing::warn!("cannot clean {} up: {fault}", key.0),
                }
                self.kept.extend(record.is_ready.then(|| (key, Instant::now())));
            }
            waits.push(if wait.is_zero() { RECHECK_INTERVAL } else { wait.min(RECHECK_INTERVAL) });
        }
        waits.into_iter().min()
    }

    /// Removes a worktree unless it is in use or holds work, and returns whether it is gone.
    async fn remove(&self, config: &Config, record: &WorktreeRecord) -> Result<bool, Fault> {
        let spec = &record.spec;
        // A job that is making its worktree holds the lock for as long as that takes.
        if self.is_in_use(spec).await? {
            return Ok(false);
        }
        let _lock = lock(spec).await;
        let failed = |error: &(dyn std::error::Error + 'static)| {
            Fault::new(ErrorCode::Failed, describe(error))
        };
        let now = WorktreeRecord::load(&self.folders.state, spec)?;
        let is_unchanged =
            now.is_some_and(|it| it.used_at == record.used_at && it.is_ready == record.is_ready);
        if !is_unchanged || self.is_in_use(spec).await? {
            return Ok(false);
        } else if !record.is_ready {
            return abandon(&self.folders.state, spec).await.map(|()| true);
        }
        // If its owner has removed it, the branch is theirs to remove too.
        if spec.path().exists() {
            if record.worktree_state(config, &self.folders).await? != WorktreeState::Clean {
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

    async fn is_in_use(&self, spec: &WorktreeSpec) -> Result<bool, Fault> {
        let open = self.journal.read(|db| db.open_jobs()).await?;
        let mut plans = open.iter().filter_map(|job| job.plan.as_ref());
        Ok(plans.any(|plan| plan.workspace.worktree() == Some(spec)))
    }
}
