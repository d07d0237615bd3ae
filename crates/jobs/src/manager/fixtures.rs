//! Plans and records for unit tests.

use std::time::Duration;

use ac_config::{Confinement, EXEC_COMMAND};
use ac_journal::{CodingSpec, JobOptions, JobRecord, Phase, Plan, Principal, Workspace};
use ac_protocol::{
    Id,
    coding::{Approvals, Budget},
    job::{Job, Permission, Status},
};

pub fn id(text: &str) -> Id {
    text.parse().unwrap()
}

pub fn console() -> Principal {
    Principal::link(&id("home"))
}

pub fn command() -> Plan {
    Plan {
        options: JobOptions::new(EXEC_COMMAND),
        command: vec!["true".into()],
        input: None,
        workspace: Workspace::Scratch,
        timeout: Duration::from_secs(60),
        permission: Permission::ReadOnly,
        confinement: Confinement::Sandbox,
        hidden: Vec::new(),
        merges_output: false,
        limits: Default::default(),
    }
}

pub fn coding(runtime: &str, session: Option<&str>) -> Plan {
    let spec = CodingSpec {
        runtime: runtime.into(),
        system_prompt: String::new(),
        model: None,
        effort: None,
        approvals: Approvals::Auto,
        report: None,
        continues: None,
        session: session.map(Into::into),
        is_unchecked: false,
        has_instructions: false,
        retries: 0,
        budget: Budget::default(),
        agent: None,
    };
    Plan { options: JobOptions::coding(spec), ..command() }
}

/// A queued job of the plugin `p`.
pub fn record(name: &str, plan: Plan) -> JobRecord {
    let mut job = Job::new(id(name), id("p"), Status::Queued, 0);
    job.permission = Some(plan.permission);
    JobRecord::new(console(), Phase::Open, job, Some(plan))
}
