//! Deciding a coding job's approval, the same from a console as on the machine.

use ac_protocol::{
    Id,
    coding::{Decision, Verdict},
    job::Job,
};
use anyhow::{Result, bail};
use clap::{ArgGroup, Args};
use serde::{Deserialize, Serialize};

#[derive(Args)]
#[group(skip)]
#[command(group(ArgGroup::new("verdict").required(true).args(["allow", "deny"])))]
pub struct Answer {
    pub job: Id,
    /// Such as a1 [default: the one that waits]
    approval: Option<Id>,
    /// Allow it, or with --text, answer the question
    #[arg(long)]
    allow: bool,
    /// Deny it
    #[arg(long)]
    deny: bool,
    /// The reason for a denial, or a question's answer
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
        Ok(Verdict::new(self.job, approval, self.allow, self.text))
    }
}

impl Decided {
    pub fn say(&self) -> Result<()> {
        out!(
            "{} {}.",
            if self.decision.allow { "Allowed" } else { "Denied" },
            self.decision.approval
        )
    }
}
