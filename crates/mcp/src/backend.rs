//! What an MCP server asks of the agent, whether it runs in the daemon or in `ac-agent mcp`.

use ac_dispatch::{AppState, Caller, Origin};
use ac_journal::{Principal, Scope};
use ac_protocol::{
    ErrorCode, Fault, Id,
    frame::Request,
    job::{self, JobRef},
};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::schema;

/// Every MCP client is this plugin of its own pairing.
const PLUGIN: &str = "mcp";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum McpOp {
    /// Gives an array of tools.
    List,
    /// Gives the verb's answer.
    Call { id: Id, tool: String, arguments: Map<String, Value> },
    /// Stops the job that a call has started, if it has.
    Abandon { id: Id },
}

pub trait McpBackend: Send + Sync + 'static {
    /// Gives JSON.
    fn run(&self, errand: McpOp) -> BoxFuture<'_, Result<Bytes, Fault>>;
}

/// Takes one caller's errands to the gate.
pub struct LocalBackend {
    app: AppState,
    pairing: Principal,
    origin: Origin,
}

impl LocalBackend {
    pub fn new(app: AppState, pairing: Principal, origin: Origin) -> Self {
        Self { app, pairing, origin }
    }

    async fn call(&self, id: Id, verb: &str, input: Value) -> Result<Bytes, Fault> {
        let (Self { app, pairing, origin }, now) = (self, ac_os::now());
        let (plugin, body) = (PLUGIN.parse().map_err(internal)?, input.to_string().into());
        let request =
            Request::new(id, plugin, verb, body, now, app.journal.id().clone(), String::new());
        let caller = Caller {
            pairing: pairing.clone(),
            machine_name: String::new(),
            origin: origin.clone(),
        };
        let answer = app.dispatcher.call(&caller, request).await.answer;
        match answer.code {
            None => Ok(answer.body.0),
            Some(_) => Err(Fault::from_body(&answer.body).map_err(internal)?),
        }
    }

    async fn attend(&self, errand: McpOp) -> Result<Bytes, Fault> {
        let AppState { dispatcher, jobs, .. } = &self.app;
        match errand {
            McpOp::List => {
                let verbs = dispatcher.verbs_for(&self.pairing).await?;
                let tools: Vec<_> = verbs.iter().map(|verb| schema::tool(verb)).collect();
                Ok(json!(tools).to_string().into())
            }
            McpOp::Call { id, tool, arguments } => {
                let verb = dispatcher.verbs().get_for_mcp(&tool)?;
                let arguments = Value::Object(arguments);
                // The gate lets a console add a field to a verb that only reads. A model that
                // makes one up counts on its effect.
                verb.input.check(arguments.to_string().as_bytes())?;
                self.call(id, &verb.name, arguments).await
            }
            McpOp::Abandon { id } => {
                jobs.get(Scope::of(&self.pairing), id.clone()).await?;
                self.call(Id::from_random(ac_os::random()), job::CANCEL, json!(JobRef::new(id)))
                    .await
            }
        }
    }
}

impl McpBackend for LocalBackend {
    fn run(&self, errand: McpOp) -> BoxFuture<'_, Result<Bytes, Fault>> {
        Box::pin(self.attend(errand))
    }
}

fn internal(error: impl ToString) -> Fault {
    Fault::new(ErrorCode::Internal, error.to_string())
}
