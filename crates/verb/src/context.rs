//! What every verb knows about the request that it serves.

use std::{path::PathBuf, sync::Arc};

use ac_config::{Config, Confinement, Folders, Token, Tokens};
use ac_journal::{JobOptions, Plan, Principal, RequestIdentity, Scope, caller_dirs};
use ac_protocol::{ErrorCode, Fault, job::Permission};
use tokio::sync::watch;

use crate::PathScope;

/// The settings that a request is served under, and who made it.
#[derive(Clone)]
pub struct Context {
    pub config: Arc<Config>,
    pub folders: Arc<Folders>,
    /// The jobs and schedules that the caller may see.
    pub scope: Scope,
    /// `None` when the machine's owner asks.
    pub identity: Option<RequestIdentity>,
    /// The MCP token that asks, if one does.
    pub token: Option<Arc<Token>>,
    /// The fingerprint of the trusted key that signed the request, if one had to.
    pub signer: Option<String>,
    /// The console that the machine is paired with now.
    pub live_pairing: watch::Receiver<Option<Principal>>,
}

/// The permission that one caller's job gets, and how that is enforced.
pub struct JobPolicy {
    pub permission: Permission,
    pub confinement: Confinement,
    /// Besides what the policy hides from every job.
    pub hidden: Vec<PathBuf>,
}

impl Context {
    /// The folder for what verbs keep for this caller alone. It may not exist yet.
    pub fn caller_dir(&self) -> PathBuf {
        let key = self.identity.as_ref().map(|identity| &identity.key);
        let pairing = key.map_or_else(Principal::local, |key| key.pairing.clone());
        caller_dirs::of_pairing(&self.folders.state, &pairing)
            .join(caller_dirs::file_name(key.map_or("", |key| key.plugin.as_str())))
    }

    /// After a wait, refuses a caller whose token or pairing has been revoked meanwhile.
    pub fn check_not_revoked(&self) -> Result<(), Fault> {
        let Some(pairing) = self.identity.as_ref().map(|identity| &identity.key.pairing) else {
            return Ok(());
        };
        if pairing.is_link() && self.live_pairing.borrow().as_ref() != Some(pairing) {
            return Err(Fault::new(ErrorCode::Revoked, "this console is no longer paired"));
        }
        pairing
            .token_id()
            .map(|id| Tokens::of(&self.folders.state).require(id))
            .transpose()
            .map(drop)
    }

    /// Works out what a job may do. Only the sandbox can hold a job to a token's paths, so a token
    /// that cannot reach every path gets at most `workspace_write`.
    pub async fn job_policy(
        &self,
        options: &JobOptions,
        asked: Permission,
    ) -> Result<JobPolicy, Fault> {
        let mut hidden = Vec::new();
        let mut max_permission = Permission::FullAccess;
        if self.token.is_some() {
            let path_scope = PathScope::with(self, |path_scope| Ok(path_scope.clone())).await?;
            hidden = [path_scope.denied, path_scope.renounced].concat();
            if !hidden.is_empty() || path_scope.allowed.iter().all(|root| root.parent().is_some()) {
                max_permission = Permission::WorkspaceWrite;
            }
        }
        let (permission, confinement) =
            ac_journal::grant(&self.config, options, asked.min(max_permission))?;
        Ok(JobPolicy { permission, confinement, hidden })
    }
}

impl JobPolicy {
    pub fn of(plan: &Plan) -> Self {
        let Plan { permission, confinement, hidden, .. } = plan;
        Self { permission: *permission, confinement: *confinement, hidden: hidden.clone() }
    }
}
