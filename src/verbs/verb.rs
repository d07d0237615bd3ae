//! One verb's declaration, from which its route, its checks and its reference all follow.

use ac_protocol::{
    Blob, ErrorCode, Fault,
    job::{Job, JobAnswer},
};
use ac_verb::{Declaration, Defer, EXTENSION_SEPARATOR, InputSchema, Role};
use futures_util::{FutureExt, future::BoxFuture};
use hyper::{Method, StatusCode};
use schemars::{JsonSchema, Schema, generate::SchemaSettings};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Context, count_values};
use crate::jobs::JobHandle;

/// For a job's command, this is half of what Linux takes for arguments and environment together.
const DEFAULT_MAX_INPUT: usize = 1 << 20;

pub struct Verb {
    pub name: String,
    /// Its name as an MCP tool, where only letters, digits and `_` are safe.
    pub tool: String,
    /// What it does, in a sentence or two.
    pub about: String,
    pub need: Need,
    /// The least role that a console asks of whoever calls it.
    pub role: Role,
    pub replay: Replay,
    pub route: Option<Route>,
    pub max_input: usize,
    pub input: InputSchema,
    pub output_schema: fn() -> Schema,
    /// Under [`Replay::Job`], the answer to a resend.
    pub restate: fn(Job) -> Result<Blob, Fault>,
    /// Under [`Replay::Job`], an answer that waits for the job, for a resend too.
    pub conclude: Option<fn(JobHandle) -> Call>,
    /// The request that it will make later, which its caller must be able to make now.
    pub defer: Option<Defer>,
    /// It can undo or overwrite what somebody wanted kept.
    pub is_destructive: bool,
    /// Its input with the fields that it takes from a console and does not offer over MCP.
    pub full_input: Option<InputSchema>,
    /// It acts only through a job, which is held to its own permission, or on its caller's own notes.
    pub is_steering: bool,
    /// Its answer waits for a job, which costs the machine nothing meanwhile.
    pub waits: bool,
    /// See [`Declaration`] for these two.
    pub features: &'static [(&'static str, &'static str)],
    console_only_fields: &'static [&'static str],
    /// It is safe to repeat, and still changes something.
    is_idempotent_change: bool,
    only_reads: Option<fn(&[u8]) -> bool>,
    bind: Box<Bind>,
}

type Choose = for<'a> fn(&'a [u8], &'a Context) -> BoxFuture<'a, Result<String, Fault>>;

type Bind = dyn Fn(&[u8], Context) -> Result<Call, Fault> + Send + Sync;

/// A verb with its input accepted. Nothing has happened until it is polled.
pub type Call = BoxFuture<'static, Result<Blob, Fault>>;

/// What a caller must hold, in its grants and in the machine's policy.
pub enum Need {
    Capability(String),
    /// The input says which capability, and `offered` lists those that can be served.
    ByInput {
        offered: Vec<String>,
        choose: Choose,
    },
    /// Nothing: the verb reaches only the caller's own jobs, and stopping them is always allowed.
    OwnJobs,
    /// The console itself may ask, and no plugin.
    Console,
    /// Only the machine's owner may ask, on the machine.
    Owner,
}

/// What happens when a request comes twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Replay {
    /// It runs again, which does no harm.
    Safe,
    /// The gate records a receipt before it runs, and repeats its answer.
    Receipt,
    /// The verb admits a job, whose record and receipt are one transaction.
    Job,
}

/// Where the legacy API serves a verb.
#[derive(Debug, Clone)]
pub struct Route {
    pub method: Method,
    /// A segment such as `{name}` becomes that field of the input.
    pub path: String,
}

#[derive(Deserialize, JsonSchema)]
pub struct NoInput {}

impl Verb {
    /// Declares a verb. Its input is read from JSON, and its output becomes `{"ok": true, …}`.
    ///
    /// The doc comments on the fields of both types become the verb's reference.
    pub fn new<Input, Output, Run>(
        name: &str,
        need: Need,
        replay: Replay,
        run: impl Fn(Context, Input) -> Run + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema,
        Output: Serialize + JsonSchema,
        Run: Future<Output = Result<Output, Fault>> + Send + 'static,
    {
        let bind = move |body: &[u8], context| {
            Ok(run(context, parse(body)?).map(|output| success(&output?)).boxed())
        };
        Self::erased(
            name,
            need,
            replay,
            input_schema::<Input>,
            output_schema::<Output>,
            Box::new(bind),
        )
    }

    /// Apart from [`new`](Self::new), which is compiled once for each verb.
    fn erased(
        name: &str,
        need: Need,
        replay: Replay,
        input_schema: fn() -> Schema,
        output_schema: fn() -> Schema,
        bind: Box<Bind>,
    ) -> Self {
        Self {
            name: name.to_owned(),
            tool: name.replace(['.', '-'], "_"),
            about: String::new(),
            role: if matches!(need, Need::Owner) { Role::Owner } else { Role::Operator },
            need,
            replay,
            route: None,
            max_input: DEFAULT_MAX_INPUT,
            input: InputSchema::new(input_schema),
            output_schema,
            conclude: None,
            defer: None,
            is_destructive: false,
            full_input: None,
            restate: |job| success(&JobAnswer::new(job)),
            is_steering: false,
            waits: false,
            features: &[],
            console_only_fields: &[],
            is_idempotent_change: false,
            only_reads: None,
            bind,
        }
    }

    pub fn about(self, about: &str) -> Self {
        Self { about: about.to_owned(), ..self }
    }

    pub fn known_as(self, tool: &str) -> Self {
        Self { tool: tool.to_owned(), ..self }
    }

    pub fn concluding<Output: JsonSchema>(self, conclude: fn(JobHandle) -> Call) -> Self {
        Self {
            conclude: Some(conclude),
            output_schema: output_schema::<Output>,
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

    /// Spares the inputs that change nothing a receipt, which would keep their whole answer.
    pub fn safe_when(self, only_reads: fn(&[u8]) -> bool) -> Self {
        Self { only_reads: Some(only_reads), ..self }
    }

    /// Marks a replay-safe verb as one that changes something all the same.
    pub fn changing(self) -> Self {
        Self { is_idempotent_change: true, ..self }
    }

    pub fn steering(self) -> Self {
        Self { is_steering: true, ..self }
    }

    /// Whether an extension has added it.
    pub fn is_added(&self) -> bool {
        self.name.contains(EXTENSION_SEPARATOR)
    }

    /// An extension can have the name of a group, whose scope must not then take it in.
    pub fn family(&self) -> &str {
        if self.is_added() { "extensions" } else { self.name.split('.').next().unwrap_or_default() }
    }

    /// The words by which a token's scopes can name it.
    pub fn scopes(&self) -> impl Iterator<Item = &str> {
        let capabilities = self.need.capabilities().iter().map(String::as_str);
        [&self.name, &self.tool, self.family()].into_iter().chain(capabilities)
    }

    /// Whether a call that has this kind of replay starts or changes anything.
    pub fn changes(&self, replay: Replay) -> bool {
        replay != Replay::Safe || self.is_idempotent_change
    }

    pub fn replay_of(&self, body: &[u8]) -> Replay {
        if body.len() <= self.max_input
            && self.only_reads.is_some_and(|only_reads| only_reads(body))
        {
            Replay::Safe
        } else {
            self.replay
        }
    }

    /// That of the input which does the least.
    pub fn mildest_replay(&self) -> Replay {
        if self.only_reads.is_some() { Replay::Safe } else { self.replay }
    }

    /// The HTTP status of a success.
    pub fn status(&self) -> StatusCode {
        if self.replay == Replay::Job { StatusCode::ACCEPTED } else { StatusCode::OK }
    }

    /// Whether any call of it starts, changes or stops anything.
    pub fn has_side_effects(&self) -> bool {
        self.changes(self.replay) || self.is_destructive
    }

    /// Accepts an input. A caller counts on each field that it gives, so with side effects an
    /// unknown one is refused.
    pub fn bind(&self, body: &[u8], context: Context) -> Result<Call, Fault> {
        if self.has_side_effects() {
            check_object(body)?;
            self.full_input.as_ref().unwrap_or(&self.input).check(body)?;
        }
        (self.bind)(body, context)
    }

    pub fn declaration(&self) -> Declaration {
        Declaration {
            name: self.name.clone(),
            tool: self.tool.clone(),
            role: self.role,
            has_side_effects: self.has_side_effects(),
            starts_job: self.replay == Replay::Job,
            waits: self.waits,

            input: self.input.clone(),
            console_only_fields: self.console_only_fields,
            features: self.features,
            defer: self.defer,
        }
    }
}

impl Need {
    /// The capability that a call with this input needs.
    pub async fn capability(
        &self,
        body: &[u8],
        context: &Context,
    ) -> Result<Option<String>, Fault> {
        match self {
            Self::Capability(capability) => Ok(Some(capability.clone())),
            Self::ByInput { choose, .. } => choose(body, context).await.map(Some),
            Self::OwnJobs | Self::Console | Self::Owner => Ok(None),
        }
    }

    /// Every capability that some call may need.
    pub fn capabilities(&self) -> &[String] {
        match self {
            Self::Capability(capability) => std::slice::from_ref(capability),
            Self::ByInput { offered, .. } => offered,
            Self::OwnJobs | Self::Console | Self::Owner => &[],
        }
    }
}

/// The body of a successful answer.
pub fn success(output: &impl Serialize) -> Result<Blob, Fault> {
    #[derive(Serialize)]
    struct Success<T> {
        ok: bool,
        #[serde(flatten)]
        output: T,
    }
    let body = serde_json::to_vec(&Success { ok: true, output });
    body.map(Blob::from).map_err(|error| {
        Fault::new(ErrorCode::Internal, format!("cannot write the answer: {error}"))
    })
}

pub fn parse<Input: DeserializeOwned>(body: &[u8]) -> Result<Input, Fault> {
    check_object(body)?;
    serde_json::from_slice(body).map_err(unreadable)
}

pub fn invalid(message: impl Into<String>) -> Fault {
    Fault::new(ErrorCode::Invalid, message)
}

pub fn too_large() -> Fault {
    Fault::new(ErrorCode::TooLarge, "request body too large")
}

fn check_object(body: &[u8]) -> Result<(), Fault> {
    // serde would take an array for the fields in their order.
    if !body.trim_ascii_start().starts_with(b"{") {
        return Err(invalid("invalid input: expected a JSON object"));
    }
    count_values(body).map(drop)
}

fn unreadable(error: serde_json::Error) -> Fault {
    // Its message can quote the input.
    invalid(format!("invalid input: {:.300}", error.to_string()))
}

fn input_schema<Input: JsonSchema>() -> Schema {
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
