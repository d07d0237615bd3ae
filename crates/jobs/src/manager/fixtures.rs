//! Plans and records for unit tests.

use std::time::Duration;

use ac_config::{Confinement, EXEC_COMMAND};
use ac_journal::{AgentSpec, CodingSpec, JobOptions, JobRecord, Phase, Plan, Principal, Workspace};
use ac_protocol::{
    Id,
    agents::NamedAgent,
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
        part_of: None,
        parameters: Default::default(),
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
        agent_settings: Default::default(),
        session_key: None,
        after_limit: None,
    };
    Plan { options: JobOptions::coding(spec), ..command() }
}

/// A job of the runtime `fake`, with some settings changed.
pub fn coding_with(change: impl FnOnce(&mut CodingSpec)) -> Plan {
    let mut plan = coding("fake", None);
    change(plan.options.coding.as_mut().unwrap());
    plan
}

pub fn of_agent(name: &str, change: impl FnOnce(&mut CodingSpec)) -> Plan {
    coding_with(|coding| {
        let agent = NamedAgent::new(id(name));
        coding.agent =
            Some(AgentSpec { format: AgentSpec::FORMAT, agent, checkouts: Default::default() });
        change(coding);
    })
}

/// A queued job of the plugin `p`.
pub fn record(name: &str, plan: Plan) -> JobRecord {
    let mut job = Job::new(id(name), id("p"), Status::Queued, 0);
    job.permission = Some(plan.permission);
    JobRecord::new(console(), Phase::Open, job, Some(plan))
}
