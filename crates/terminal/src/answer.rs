//! Answering a coding job's approval, for both `jobs answer` and `console answer`.

use ac_protocol::{
    Id,
    coding::{Decision, Verdict},
    job::Job,
};
use anyhow::{Result, bail};
use clap::{ArgGroup, Args};
use serde::{Deserialize, Serialize};

use crate::out;

#[derive(Args)]
#[group(skip)]
#[command(group(ArgGroup::new("verdict").required(true).args(["allow", "deny"])))]
pub struct Answer {
    /// The job's id
    pub job: Id,
    /// The approval's id, such as a1 [default: the only one that is waiting]
    approval: Option<Id>,
    /// Allow the request. To answer a question, add --text
    #[arg(long)]
    allow: bool,
    /// Deny the request
    #[arg(long)]
    deny: bool,
    /// The reason for a denial, or the answer to a question
    #[arg(long)]
    text: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Decided {
    decision: Decision,
}

impl Answer {
    pub fn verdict(self, job: &Job) -> Result<Verdict> {
        let waiting = job.conversation.as_ref().map(|it| &it.waiting[..]).unwrap_or_default();
        let approval = match (self.approval, waiting) {
            (Some(approval), _) => approval,
            (None, [only]) => only.id.clone(),
            (None, []) => bail!("no approval waits in job {}", job.id),
            (None, [first, ..]) => {
                bail!("{} approvals wait; name one, such as {}", waiting.len(), first.id)
            }
        };
        Ok(Verdict::new(job.id.clone(), approval, self.allow, self.text))
    }
}

impl Decided {
    pub fn print(&self) -> Result<()> {
        out!(
            "{} {}.",
            if self.decision.allow { "Allowed" } else { "Denied" },
            self.decision.approval
        )
    }
}
