//! `extensions.*`: the verbs about extensions, as opposed to those of them.

use std::time::Duration;

use ac_protocol::{
    ErrorCode, Fault, Id,
    job::{JobAnswer, Permission},
};
use futures_util::FutureExt;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{capability, manifest, proposals};
use crate::{
    config::Confinement,
    jobs::Admission,
    journal::{Place, Plan, Work, blocking},
    os,
    verbs::{Context, Need, NoInput, Replay, Verb, invalid, parse, reach::failure},
};

pub const FIRE: &str = "extensions.fire";
/// A call may wait its turn, and then for its server to start.
const FIRING_ALLOWANCE: Duration = Duration::from_secs(180);

pub fn verbs() -> Vec<Verb> {
    let of_the_extension = || Need::ByInput {
        offered: Vec::new(),
        choose: |body, _| {
            async { Ok(capability(&manifest::name(&parse::<Which>(body)?.extension)?)) }.boxed()
        },
    };
    vec![
        Verb::new("extensions.list", Need::Console, Replay::Safe, list)
            .about("Lists the enabled [extensions](extensions.md) that the policy allows, with their verbs."),
        Verb::new("extensions.forget", of_the_extension(), Replay::Safe, forget)
            .changing()
            .destructive()
            .about("Ends one of the caller's conversations with an extension, and deletes its data, logins included."),
        Verb::new(FIRE, of_the_extension(), Replay::Job, fire)
            .destructive()
            .about("Makes the tool call of one of an extension's own schedules, as a job."),
        proposals::verb(),
    ]
}

#[derive(Deserialize)]
struct Which {
    extension: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct ForgetInput {
    extension: String,
    /// By default, the one that calls have when they name none.
    conversation: Option<Id>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct FireInput {
    extension: String,
    /// Its id in the manifest.
    schedule: Id,
}

#[derive(Serialize, JsonSchema)]
struct Listing {
    extensions: Vec<Listed>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Listed {
    name: String,
    description: String,
    capability: String,
    /// Its verbs also take a `conversation`.
    per_conversation: bool,
    verbs: Vec<ListedVerb>,
}

#[derive(Serialize, JsonSchema)]
struct ListedVerb {
    name: String,
    about: String,
    /// A JSON Schema.
    input: Value,
}

#[derive(Serialize, JsonSchema)]
struct Forgotten {}

async fn list(context: Context, _: NoInput) -> Result<Listing, Fault> {
    let mut enabled = context.extensions.enabled.borrow().clone();
    enabled.retain(|it| context.config.policy.check(&it.capability()).is_ok());
    let verb = |Verb { name, about, input, .. }| ListedVerb {
        name,
        about,
        input: input.get().clone().into(),
    };
    let listed = enabled.iter().map(|it| Listed {
        name: it.name.clone(),
        description: it.manifest.description.clone(),
        capability: it.capability(),
        per_conversation: it.manifest.per_conversation,
        verbs: super::tools::verbs(it).map(verb).collect(),
    });
    Ok(Listing { extensions: listed.collect() })
}

async fn forget(context: Context, input: ForgetInput) -> Result<Forgotten, Fault> {
    let extension = context.extensions.find(&input.extension)?;
    let data = extension.conversation(&context, input.conversation.as_ref())?;
    let _vacant = context.extensions.yard.vacate(&data).await;
    blocking(move || os::files::remove_tree(&data).map_err(failure("remove", &data))).await?;
    Ok(Forgotten {})
}

/// The job is this program, which makes the call through the gate as the owner's commands do.
async fn fire(context: Context, input: FireInput) -> Result<JobAnswer, Fault> {
    let claim = context.claim.clone().ok_or_else(|| invalid("only a caller starts jobs"))?;
    let extension = context.extensions.find(&input.extension)?;
    let schedule = extension.manifest.schedules.iter().find(|it| it.id == input.schedule);
    let (tool, arguments) = schedule
        .and_then(|it| Some((it.tool.as_ref()?, Value::Object(it.input.clone()))))
        .ok_or_else(|| {
            Fault::new(ErrorCode::NotFound, "the extension has no such schedule of a tool")
        })?;
    let program = std::env::current_exe().map_err(failure("find", "this program".as_ref()))?;
    let verb = format!("{}:{tool}", extension.name);
    let words = ["extension", "call", &verb, &arguments.to_string()].map(Into::into);
    let command =
        [program.into()].into_iter().chain(words).chain(context.standing.folders().flags());
    let plan = Plan {
        work: Work::Errand { capability: extension.capability() },
        command: command.map(|word| word.to_string_lossy().into_owned()).collect(),
        input: None,
        place: Place::Scratch,
        timeout: extension.manifest.timeout() * 2 + FIRING_ALLOWANCE,
        permission: Permission::FullAccess,
        confinement: Confinement::Off,
        hidden: Vec::new(),
        merges_output: false,
    };
    let admission = Admission { claim, plan, label: verb, repo: None, warnings: Vec::new() };
    Ok(JobAnswer::new(context.jobs.admit(admission).await?.job()))
}
