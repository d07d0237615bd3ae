//! A plan's format in the journal and on a supervisor's stdin.
//!
//! An upgrade can roll back, so release 3.0.0 must be able to read whatever is written here.

use ac_config::{EXEC_CLAUDE, EXEC_COMMAND, TOOLS_SHELL};
use ac_protocol::job::JobSpec;
use serde::{Deserialize, Deserializer, Serialize, Serializer, ser::Error};

use super::{CodingSpec, JobOptions, Plan, SandboxRule};

/// A plan as the journal holds it.
///
/// An older release ignores fields that it does not know, and may launch the job after a rollback.
/// So a plan that needs a feature hides its command, and that release fails to start the job.
#[derive(Serialize, Deserialize)]
pub(crate) struct StoredPlan {
    #[serde(flatten)]
    plan: Plan,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    withheld: Option<Withheld>,
}

#[derive(Serialize, Deserialize)]
struct Withheld {
    requires: Vec<String>,
    command: Vec<String>,
}

/// The format has one tag for each combination of options that it can hold.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
enum StoredWork {
    Command,
    Shell,
    #[serde(rename = "errand")]
    Internal {
        capability: String,
    },
    Claude {
        rest_pairing: bool,
    },
    Runtime(Box<CodingSpec>),
}

impl From<Plan> for StoredPlan {
    fn from(mut plan: Plan) -> Self {
        let mut requires = Vec::new();
        // Every release merges the outputs of a shell line.
        if plan.merges_output && plan.options.capability == EXEC_COMMAND {
            requires.push(JobSpec::MERGE_OUTPUT.to_owned());
        }
        if !plan.limits.is_empty() {
            requires.push(JobSpec::RESOURCE_LIMITS.to_owned());
        }
        if plan.coding().is_some_and(|it| !it.agent_settings.is_empty()) {
            requires.push(JobSpec::AGENT_SETTINGS.to_owned());
        }
        if !plan.parameters.is_empty() {
            requires.push(JobSpec::INPUTS.to_owned());
        }
        // An older release would start these at once, and not in their turn or at their time.
        let waits_its_turn = plan.coding().map_or(plan.part_of.is_some(), |it| {
            it.session_key.is_some() || it.after_limit.is_some()
        });
        if waits_its_turn {
            requires.push(JobSpec::CONVERSATIONS.to_owned());
        }
        if requires.is_empty() {
            return Self { plan, withheld: None };
        }
        let placeholder = format!("(a job for a later ac-agent, with {})", requires.join(", "));
        let command = std::mem::replace(&mut plan.command, vec![placeholder]);
        Self { plan, withheld: Some(Withheld { requires, command }) }
    }
}

impl From<StoredPlan> for Plan {
    fn from(StoredPlan { mut plan, withheld }: StoredPlan) -> Self {
        let is_known =
            |needed: &String| JobSpec::FEATURES.iter().any(|(_, feature)| feature == needed);
        if let Some(withheld) = withheld
            && withheld.requires.iter().all(is_known)
        {
            plan.command = withheld.command;
        }
        plan
    }
}

impl From<StoredWork> for JobOptions {
    fn from(stored: StoredWork) -> Self {
        match stored {
            StoredWork::Command => Self::new(EXEC_COMMAND),
            StoredWork::Shell => Self::new(TOOLS_SHELL),
            StoredWork::Internal { capability } => {
                Self { sandbox: SandboxRule::Never, ..Self::new(capability) }
            }
            StoredWork::Claude { .. } => Self {
                can_await_approval: false,
                shares_checkout: true,
                runtime: Some("claude".into()),
                ..Self::new(EXEC_CLAUDE)
            },
            StoredWork::Runtime(spec) => Self::coding(*spec),
        }
    }
}

/// Writes the tag that reads back as the same options. Any other would change a job's rules.
impl Serialize for JobOptions {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let candidates = [
            StoredWork::Command,
            StoredWork::Shell,
            StoredWork::Internal { capability: self.capability.clone() },
            StoredWork::Claude { rest_pairing: false },
        ];
        let runtime = self.coding.clone().map(StoredWork::Runtime);
        let stored = runtime
            .into_iter()
            .chain(candidates)
            .find(|stored| Self { kind: self.kind, ..stored.clone().into() } == *self)
            .ok_or_else(|| S::Error::custom("the journal cannot store this job's options"))?;
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for JobOptions {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        StoredWork::deserialize(deserializer).map(Self::from)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_tag_of_the_first_release_is_written_back_unchanged() {
        let runtime = json!({
            "runtime": "claude", "systemPrompt": "", "model": null, "effort": null,
            "approvals": "ask", "report": null, "continues": null, "session": null,
            "isUnchecked": false, "isBriefed": false, "retries": 0,
            "budget": ac_protocol::coding::Budget::default(),
        });
        for tag in [
            json!("command"),
            json!("shell"),
            json!({ "errand": { "capability": EXEC_COMMAND } }),
            json!({ "claude": { "restPairing": false } }),
            json!({ "runtime": runtime }),
        ] {
            assert_eq!(json!(JobOptions::deserialize(&tag).unwrap()), tag);
        }
    }

    #[test]
    fn a_stored_job_of_the_legacy_api_is_read_as_one_that_needs_the_sandbox() {
        let options =
            JobOptions::deserialize(json!({ "claude": { "restPairing": true } })).unwrap();
        assert_eq!((&*options.capability, options.sandbox), (EXEC_CLAUDE, SandboxRule::Always));
    }

    #[test]
    fn a_plan_with_limits_hides_its_command_from_a_release_that_would_ignore_them() {
        let plan = json!({
            "work": "shell", "command": ["make"], "input": null, "place": "scratch",
            "timeout": { "secs": 1, "nanos": 0 }, "permission": "full_access",
            "confinement": "off", "limits": { "millicpus": 500 },
        });
        let stored = json!(StoredPlan::from(Plan::deserialize(&plan).unwrap()));
        assert_eq!(
            stored["command"],
            json!(["(a job for a later ac-agent, with resource_limits)"])
        );
        let read = Plan::from(StoredPlan::deserialize(&stored).unwrap());
        assert_eq!((read.command, read.limits.millicpus), (vec!["make".into()], Some(500)));
    }

    #[test]
    fn options_that_no_tag_stands_for_are_refused() {
        let sharing = JobOptions { shares_checkout: true, ..JobOptions::new(EXEC_COMMAND) };
        for options in [sharing, JobOptions::new("agent.other")] {
            assert!(serde_json::to_string(&options).is_err());
        }
    }
}
