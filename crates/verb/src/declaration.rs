//! One verb's declaration, from which its route, its checks and its reference all follow.

use std::sync::Arc;

use ac_catalog::{Declaration, Defer, EXTENSION_SEPARATOR, InputSchema, Role};
use ac_config::tools_capability;
use ac_protocol::{
    Blob, Fault,
    job::{Job, JobAnswer},
};
use futures_util::{FutureExt, future::BoxFuture};
use http::{Method, StatusCode};
use schemars::{JsonSchema, Schema, generate::SchemaSettings};
use serde::de::DeserializeOwned;

use crate::{
    Context, JobSummary, Output,
    handler::{Given, Handler, Parsed},
    parse, success,
};

/// For a job's command, this is half of what Linux takes for arguments and environment together.
const DEFAULT_MAX_INPUT: usize = 1 << 20;

/// A verb whose function takes the context `C`. A family of verbs that needs more than
/// [`Context`] defines its own, and [`adapt`](Self::adapt) fits it into a registry.
pub struct Verb<C = Context> {
    pub name: String,
    /// Its name as an MCP tool, where only letters, digits and `_` are safe.
    pub tool: String,
    /// What it does, in a sentence or two.
    pub about: String,
    pub need: Requirement,
    /// The least role that a console asks of whoever calls it.
    pub role: Role,
    pub idempotency: Idempotency,
    pub route: Option<Route>,
    pub max_input: usize,
    pub input: InputSchema,
    pub output_schema: fn() -> Schema,
    /// How a verb that starts a job answers, the first time and to a resend.
    pub job_reply: JobReply,
    /// The request that it will make later, which its caller must be able to make now.
    pub defer: Option<Defer>,
    /// It can undo or overwrite what somebody wanted kept.
    pub is_destructive: bool,
    /// Its input with the fields that it takes from a console and does not offer over MCP.
    pub full_input: Option<InputSchema>,
    /// A read-only machine or token allows it, since it acts only on its caller's own notes or
    /// through a job, which has a permission of its own.
    pub allowed_read_only: bool,
    /// Its answer waits for a job, which costs the machine nothing meanwhile.
    pub waits: bool,
    /// See [`Declaration`] for these two.
    pub features: &'static [(&'static str, &'static str)],
    console_only_fields: &'static [&'static str],
    /// It is safe to repeat, and still changes something.
    is_idempotent_change: bool,
    only_reads: Option<fn(&[u8]) -> bool>,
    pub(crate) handler: Box<Handler<C>>,
}

/// The answer of a verb that starts a job.
#[derive(Clone, Copy)]
pub enum JobReply {
    /// It is made from the job as soon as that is admitted.
    AtOnce(fn(Job) -> Result<Blob, Fault>),
    /// It is a [`JobSummary`], and waits until the job has ended.
    Summary,
}

impl JobReply {
    /// The answer for a job that has been admitted. Until a summary is ready, that is the whole job.
    pub fn first_answer(self, job: Job) -> Result<Blob, Fault> {
        match self {
            Self::AtOnce(answer) => answer(job),
            Self::Summary => success(&JobAnswer::new(job)),
        }
    }
}

/// What a caller must hold, in its grants and in the machine's policy.
pub enum Requirement {
    Capability(String),
    /// The input says which capability, and `offered` lists those that can be served.
    /// Declare such a verb with [`Verb::by_input`].
    ByInput {
        offered: Vec<String>,
    },
    /// Nothing: the verb reaches only the caller's own jobs, and stopping them is always allowed.
    OwnJobs,
    /// The console itself may ask, and no plugin.
    Console,
    /// Only the machine's owner may ask, on the machine.
    Owner,
}

/// What happens when a request arrives twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Idempotency {
    /// It runs again, which does no harm.
    Safe,
    /// The dispatcher records the request before it runs, and repeats the stored answer.
    Recorded,
    /// The verb returns a job, which is stored in one transaction with the request's record.
    Job,
}

/// Where version 2's REST API serves a verb.
#[derive(Debug, Clone)]
pub struct Route {
    pub method: Method,
    /// A segment such as `{name}` becomes that field of the input.
    pub path: String,
}

/// Declares the verb `group.name`, which needs its group's capability and is the MCP tool `name`.
///
/// An output's `text` reaches an MCP client as it is, and its other fields follow as JSON.
pub fn tool<C, Input, Run, Out>(
    group: &str,
    name: &str,
    idempotency: Idempotency,
    run: impl Fn(C, Input) -> Run + Send + Sync + 'static,
) -> Verb<C>
where
    C: 'static,
    Input: DeserializeOwned + JsonSchema + Send + 'static,
    Run: Future<Output = Result<Out, Fault>> + Send + 'static,
    Out: Output,
{
    let need = Requirement::Capability(tools_capability(group));
    Verb::new(&format!("{group}.{name}"), need, idempotency, run).known_as(name)
}

type Choice = Option<BoxFuture<'static, Result<String, Fault>>>;

impl<C: 'static> Verb<C> {
    /// Declares a verb. Its input is read from JSON, and its output becomes `{"ok": true, …}`.
    ///
    /// The doc comments on the fields of both types become the verb's reference.
    pub fn new<Input, Run, Out>(
        name: &str,
        need: Requirement,
        idempotency: Idempotency,
        run: impl Fn(C, Input) -> Run + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema + Send + 'static,
        Run: Future<Output = Result<Out, Fault>> + Send + 'static,
        Out: Output,
    {
        Self::typed(name, need, |_, _| None, idempotency, run)
    }

    /// Declares a verb whose input says which capability it needs. `choose` works that out, and
    /// `offered` lists the capabilities that the agent offers on the verb's account.
    pub fn by_input<Input, Chosen, Run, Out>(
        name: &str,
        offered: Vec<String>,
        choose: impl Fn(C, Given<Input>) -> Chosen + Send + Sync + 'static,
        idempotency: Idempotency,
        run: impl Fn(C, Input) -> Run + Send + Sync + 'static,
    ) -> Self
    where
        C: Clone,
        Input: DeserializeOwned + JsonSchema + Send + 'static,
        Chosen: Future<Output = Result<String, Fault>> + Send + 'static,
        Run: Future<Output = Result<Out, Fault>> + Send + 'static,
        Out: Output,
    {
        let choose =
            move |context: &C, given: Given<Input>| Some(choose(context.clone(), given).boxed());
        Self::typed(name, Requirement::ByInput { offered }, choose, idempotency, run)
    }

    /// Makes it a verb for a larger context, from which `narrow` takes the part that it uses.
    pub fn adapt<Larger: 'static>(self, narrow: fn(&Larger) -> C) -> Verb<Larger> {
        let inner = self.handler;
        let handler = move |body: &[u8], context: &Larger| {
            let Parsed { capability, run } = inner(body, &narrow(context));
            Parsed { capability, run: Box::new(move |context| run(narrow(&context))) }
        };
        Verb {
            name: self.name,
            tool: self.tool,
            about: self.about,
            need: self.need,
            role: self.role,
            idempotency: self.idempotency,
            route: self.route,
            max_input: self.max_input,
            input: self.input,
            output_schema: self.output_schema,
            job_reply: self.job_reply,
            defer: self.defer,
            is_destructive: self.is_destructive,
            full_input: self.full_input,
            allowed_read_only: self.allowed_read_only,
            waits: self.waits,
            features: self.features,
            console_only_fields: self.console_only_fields,
            is_idempotent_change: self.is_idempotent_change,
            only_reads: self.only_reads,
            handler: Box::new(handler),
        }
    }

    fn typed<Input, Run, Out>(
        name: &str,
        need: Requirement,
        choose: impl Fn(&C, Given<Input>) -> Choice + Send + Sync + 'static,
        idempotency: Idempotency,
        run: impl Fn(C, Input) -> Run + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema + Send + 'static,
        Run: Future<Output = Result<Out, Fault>> + Send + 'static,
        Out: Output,
    {
        let run = Arc::new(run);
        let handler = move |body: &[u8], context: &C| {
            let input = parse(body);
            let capability = choose(context, Given { body, input: &input });
            let run = run.clone();
            let run = move |context| {
                Ok(run(context, input?).map(|output| output?.into_outcome()).boxed())
            };
            Parsed { capability, run: Box::new(run) }
        };
        Self::erased(
            name,
            need,
            idempotency,
            input_schema::<Input>,
            output_schema::<Out::Answer>,
            Box::new(handler),
        )
    }
}

impl<C> Verb<C> {
    /// The part of a declaration that need not be compiled again for each verb.
    fn erased(
        name: &str,
        need: Requirement,
        idempotency: Idempotency,
        input_schema: fn() -> Schema,
        output_schema: fn() -> Schema,
        handler: Box<Handler<C>>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            tool: name.replace(['.', '-'], "_"),
            about: String::new(),
            role: if matches!(need, Requirement::Owner) { Role::Owner } else { Role::Operator },
            need,
            idempotency,
            route: None,
            max_input: DEFAULT_MAX_INPUT,
            input: InputSchema::new(input_schema),
            output_schema,

            defer: None,
            is_destructive: false,
            full_input: None,
            job_reply: JobReply::AtOnce(|job| success(&JobAnswer::new(job))),
            allowed_read_only: false,
            waits: false,
            features: &[],
            console_only_fields: &[],
            is_idempotent_change: false,
            only_reads: None,
            handler,
        }
    }

    pub fn about(self, about: &str) -> Self {
        Self { about: about.to_owned(), ..self }
    }

    pub fn known_as(self, tool: &str) -> Self {
        Self { tool: tool.to_owned(), ..self }
    }

    /// Has a verb that starts a job give this answer in place of the whole job.
    pub fn answering<Answer: JsonSchema>(self, answer: fn(Job) -> Result<Blob, Fault>) -> Self {
        Self { job_reply: JobReply::AtOnce(answer), output_schema: output_schema::<Answer>, ..self }
    }

    /// Has a verb that starts a job wait for its end, and answer with its [`JobSummary`].
    pub fn summarizing(self) -> Self {
        Self {
            job_reply: JobReply::Summary,
            output_schema: output_schema::<JobSummary>,
            waits: true,
            ..self
        }
    }

    pub fn waiting(self) -> Self {
        Self { waits: true, ..self }
    }

    /// Gives it another role than the operator's.
    pub fn for_role(self, role: Role) -> Self {
        Self { role, ..self }
    }

    pub fn with_features(self, features: &'static [(&'static str, &'static str)]) -> Self {
        Self { features, ..self }
    }

    pub fn with_console_only_fields(self, fields: &'static [&'static str]) -> Self {
        Self { console_only_fields: fields, ..self }
    }

    pub fn deferring(self, defer: Defer) -> Self {
        Self { defer: Some(defer), ..self }
    }

    pub fn destructive(self) -> Self {
        Self { is_destructive: true, ..self }
    }

    pub fn get(self, path: &str) -> Self {
        Self { route: Some(Route { method: Method::GET, path: path.to_owned() }), ..self }
    }

    pub fn post(self, path: &str) -> Self {
        Self { route: Some(Route { method: Method::POST, path: path.to_owned() }), ..self }
    }

    /// Says which inputs only read. Those are not recorded, since a record keeps the whole answer.
    pub fn safe_when(self, only_reads: fn(&[u8]) -> bool) -> Self {
        Self { only_reads: Some(only_reads), ..self }
    }

    /// Marks an [`Idempotency::Safe`] verb as one that changes something all the same.
    pub fn changing(self) -> Self {
        Self { is_idempotent_change: true, ..self }
    }

    pub fn allow_read_only(self) -> Self {
        Self { allowed_read_only: true, ..self }
    }

    /// Whether an extension has added it.
    pub fn is_added(&self) -> bool {
        self.name.contains(EXTENSION_SEPARATOR)
    }

    /// The part of its name before the dot. An extension's verbs are all of the family `extensions`,
    /// so that a token's scope for a built-in family never covers an extension of the same name.
    pub fn family(&self) -> &str {
        if self.is_added() { "extensions" } else { self.name.split('.').next().unwrap_or_default() }
    }

    /// The words by which a token's scopes can name it.
    pub fn scopes(&self) -> impl Iterator<Item = &str> {
        let capabilities = self.need.capabilities().iter().map(String::as_str);
        [&self.name, &self.tool, self.family()].into_iter().chain(capabilities)
    }

    /// Whether a call with this idempotency starts or changes anything.
    pub fn changes(&self, idempotency: Idempotency) -> bool {
        idempotency != Idempotency::Safe || self.is_idempotent_change
    }

    pub fn idempotency_of(&self, body: &[u8]) -> Idempotency {
        if body.len() <= self.max_input
            && self.only_reads.is_some_and(|only_reads| only_reads(body))
        {
            Idempotency::Safe
        } else {
            self.idempotency
        }
    }

    /// The idempotency of the input that does the least.
    pub fn mildest_idempotency(&self) -> Idempotency {
        if self.only_reads.is_some() { Idempotency::Safe } else { self.idempotency }
    }

    /// The HTTP status of a success.
    pub fn status(&self) -> StatusCode {
        if self.idempotency == Idempotency::Job { StatusCode::ACCEPTED } else { StatusCode::OK }
    }

    /// Whether any call of it starts, changes or stops anything.
    pub fn has_side_effects(&self) -> bool {
        self.changes(self.idempotency) || self.is_destructive
    }

    pub fn declaration(&self) -> Declaration {
        Declaration {
            name: self.name.clone(),
            tool: self.tool.clone(),
            role: self.role,
            has_side_effects: self.has_side_effects(),
            starts_job: self.idempotency == Idempotency::Job,
            waits: self.waits,

            input: self.input.clone(),
            console_only_fields: self.console_only_fields,
            features: self.features,
            defer: self.defer,
        }
    }
}

impl Requirement {
    /// Every capability that some call may need.
    pub fn capabilities(&self) -> &[String] {
        match self {
            Self::Capability(capability) => std::slice::from_ref(capability),
            Self::ByInput { offered, .. } => offered,
            Self::OwnJobs | Self::Console | Self::Owner => &[],
        }
    }
}

pub(crate) fn input_schema<Input: JsonSchema>() -> Schema {
    let mut schema =
        schema_settings().for_deserialize().into_generator().into_root_schema_for::<Input>();
    // Without this, an input that has no fields would be taken to allow any.
    schema.ensure_object().entry("properties").or_insert_with(|| serde_json::json!({}));
    schema
}

fn output_schema<Output: JsonSchema>() -> Schema {
    schema_settings().for_serialize().into_generator().into_root_schema_for::<Output>()
}

fn schema_settings() -> SchemaSettings {
    SchemaSettings::default().with(|settings| settings.inline_subschemas = true)
}
