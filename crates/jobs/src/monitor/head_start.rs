//! The parts of a launch that can begin while a new job is still being recorded. They change
//! nothing, so a job that is refused, or has to wait, simply drops them.

use std::sync::Arc;

use ac_config::{Config, Confinement, Folders};
use ac_journal::{JobFolder, JobRecord};
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::Sandbox;
use ac_supervisor::IdleSupervisor;
use tokio::task::{JoinHandle, spawn_blocking};

use super::sandbox;

pub struct HeadStart {
    pub(super) supervisor: Task<IdleSupervisor>,
    /// With the settings that it is built from.
    pub(super) sandbox: Option<(Arc<Config>, Task<Sandbox>)>,
}

/// Blocking work that has begun.
pub(super) struct Task<T>(JoinHandle<Result<T, Fault>>);

impl HeadStart {
    /// Starts a supervisor, which exits if it is given no job.
    pub fn begin(folders: &Folders) -> Self {
        let state = folders.state.clone();
        let supervisor = Task(spawn_blocking(move || IdleSupervisor::spawn(&state)));
        Self { supervisor, sandbox: None }
    }

    /// Builds the job's sandbox too, unless something must be prepared for the job first.
    pub fn add_sandbox(&mut self, config: &Arc<Config>, folders: &Arc<Folders>, job: &JobRecord) {
        let Some(plan) = &job.plan else { return };
        let is_plain = plan.conversation(&job.job.id).is_none()
            && plan.parameters.is_empty()
            && plan.workspace.worktree().is_none();
        if is_plain && plan.confinement == Confinement::Sandbox {
            let folder = JobFolder::new(&folders.state, job.tag);
            let build = sandbox::builder(config, folders, &folder, &job.pairing, plan);
            self.sandbox = Some((config.clone(), Task(spawn_blocking(build))));
        }
    }
}

impl<T> Task<T> {
    pub(super) async fn finish(self) -> Result<T, Fault> {
        self.0.await.map_err(|error| Fault::new(ErrorCode::Internal, error.to_string()))?
    }
}
