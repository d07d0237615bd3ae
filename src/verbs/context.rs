use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use ac_protocol::{ErrorCode, Fault, job::Permission};
use sha2::{Digest, Sha256};

use super::{Extensions, reach::Reach};
use crate::{
    config::{Config, Confinement, Token, Tokens},
    jobs::{self, Jobs},
    journal::{Claim, Journal, PairingKey, Plan, Scope, Work},
    runtimes::Inventory,
    service::Standing,
};

/// What a verb works with.
#[derive(Clone)]
pub struct Context {
    pub config: Arc<Config>,
    /// The agent's state folder.
    pub state: PathBuf,
    pub journal: Journal,
    pub jobs: Jobs,
    pub standing: Standing,
    pub runtimes: Inventory,
    pub extensions: Extensions,
    pub scope: Scope,
    /// `None` when the machine's owner asks.
    pub claim: Option<Claim>,
    /// The MCP token that asks, if one does.
    pub token: Option<Arc<Token>>,
    /// The fingerprint of the trusted key that signed the request, if one had to.
    pub signer: Option<String>,
}

/// What one caller's job is held to.
pub struct Restraints {
    pub permission: Permission,
    pub confinement: Confinement,
    /// Besides what the policy hides from every job.
    pub hidden: Vec<PathBuf>,
}

impl Context {
    /// The folder for what verbs keep for this caller alone. It may not exist yet.
    pub fn desk(&self) -> PathBuf {
        let key = self.claim.as_ref().map(|claim| &claim.key);
        let pairing = key.map_or_else(PairingKey::local, |key| key.pairing.clone());
        desks_of(&self.state, &pairing).join(file_name(key.map_or("", |key| key.plugin.as_str())))
    }

    /// After a wait, refuses a caller whose token or pairing has been revoked meanwhile.
    pub fn check_still_welcome(&self) -> Result<(), Fault> {
        let Some(pairing) = self.claim.as_ref().map(|claim| &claim.key.pairing) else {
            return Ok(());
        };
        if pairing.is_link() && self.jobs.live_pairing().borrow().as_ref() != Some(pairing) {
            return Err(Fault::new(ErrorCode::Revoked, "this console is no longer paired"));
        }
        pairing.token_id().map(|id| Tokens::of(&self.state).require(id)).transpose().map(drop)
    }

    /// A token's paths would mean nothing to a job outside the sandbox, unless they are all paths.
    pub async fn restraints(&self, work: &Work, asked: Permission) -> Result<Restraints, Fault> {
        let (mut hidden, mut ceiling) = (Vec::new(), Permission::FullAccess);
        if self.token.is_some() {
            let reach = Reach::with(self, |reach| Ok(reach.clone())).await?;
            hidden = [reach.denied, reach.renounced].concat();
            if !hidden.is_empty() || reach.allowed.iter().all(|root| root.parent().is_some()) {
                ceiling = Permission::WorkspaceWrite;
            }
        }
        let (permission, confinement) = jobs::grant(&self.config, work, asked.min(ceiling))?;
        Ok(Restraints { permission, confinement, hidden })
    }
}

impl Restraints {
    pub fn of(plan: &Plan) -> Self {
        let Plan { permission, confinement, hidden, .. } = plan;
        Self { permission: *permission, confinement: *confinement, hidden: hidden.clone() }
    }
}

/// Where the [desks](Context::desk) of a pairing's plugins are.
pub fn desks_of(state: &Path, pairing: &PairingKey) -> PathBuf {
    desks(state).join(file_name(&pairing.to_string()))
}

pub fn desks(state: &Path) -> PathBuf {
    state.join("desks")
}

/// An id can hold a colon, and can differ from another only in case.
pub fn file_name(id: &str) -> String {
    hex::encode(&Sha256::digest(id)[..12])
}
