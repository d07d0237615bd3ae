//! `extensions.*`: the verbs that manage extensions. The verbs for their tools are in `tools`.

use std::time::Duration;

use ac_config::Confinement;
use ac_journal::{JobOptions, Plan, SandboxRule, Workspace};
use ac_os::blocking;
use ac_protocol::{ErrorCode, Fault, Id, job::Permission};
use ac_verb::{Idempotency, NewJob, NoInput, Requirement, paths::failure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Context, Verb, capability, manifest, proposals};

pub const FIRE: &str = "extensions.fire";
/// Extra time for a scheduled call, which may wait for earlier calls and then for its server to
/// start.
const SCHEDULED_CALL_EXTRA_TIME: Duration = Duration::from_secs(180);

pub fn verbs() -> Vec<Verb> {
    vec![
        Verb::new("extensions.list", Requirement::Console, Idempotency::Safe, list)
            .about("Lists the enabled [extensions](extensions.md) that the policy allows, with their verbs."),
        Verb::by_input("extensions.forget", Vec::new(), capability_of_named, Idempotency::Safe, forget)
            .changing()
            .destructive()
            .about("Ends one of the caller's conversations with an extension, and deletes its data, logins included."),
        Verb::by_input(FIRE, Vec::new(), capability_of_named, Idempotency::Job, fire)
            .destructive()
            .about("Makes the tool call of one of an extension's own schedules, as a job."),
        proposals::verb(),
    ]
}

/// The capability of the extension that the input names.
fn capability_of_named<T>(
    _: Context,
    given: ac_verb::Given<T>,
) -> std::future::Ready<Result<String, Fault>> {
    #[derive(Deserialize)]
    struct Named {
        extension: String,
    }
    let name = given.part().and_then(|Named { extension }| manifest::name(&extension));
    std::future::ready(name.map(|name| capability(&name)))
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
    let verb = |verb: Verb| ListedVerb {
        name: verb.name,
        about: verb.about,
        input: verb.input.get().clone().into(),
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
    let _locks = context.extensions.pool.stop_and_lock(&data).await;
    blocking(move || ac_os::files::remove_tree(&data).map_err(failure("remove", &data))).await?;
    Ok(Forgotten {})
}

/// Plans a job that runs `ac-agent extension call`, so that the call is dispatched like the owner's
/// own.
async fn fire(context: Context, input: FireInput) -> Result<NewJob, Fault> {
    let extension = context.extensions.find(&input.extension)?;
    let schedule = extension.manifest.schedules.iter().find(|it| it.id == input.schedule);
    let (tool, arguments) = schedule
        .and_then(|it| Some((it.tool.as_ref()?, Value::Object(it.input.clone()))))
        .ok_or_else(|| {
            Fault::new(ErrorCode::NotFound, "the extension has no such schedule of a tool")
        })?;
    let program = std::env::current_exe().map_err(failure("find", "this program".as_ref()))?;
    let verb = format!("{}:{tool}", extension.name);
    let args = ["extension", "call", &verb, &arguments.to_string()].map(Into::into);
    let command = [program.into()].into_iter().chain(args).chain(context.folders.flags());
    let plan = Plan {
        options: JobOptions {
            sandbox: SandboxRule::Never,
            ..JobOptions::new(extension.capability())
        },
        command: command.map(|word| word.to_string_lossy().into_owned()).collect(),
        input: None,
        workspace: Workspace::Scratch,
        timeout: extension.manifest.timeout() * 2 + SCHEDULED_CALL_EXTRA_TIME,
        permission: Permission::FullAccess,
        confinement: Confinement::Off,
        hidden: Vec::new(),
        merges_output: false,
        part_of: None,
        parameters: Default::default(),
        limits: Default::default(),
    };
    Ok(NewJob { plan, label: verb, repo: None, warnings: Vec::new() })
}
