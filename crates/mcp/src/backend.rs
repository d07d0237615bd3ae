//! What an MCP server asks of the agent, whether it runs in the daemon or in `ac-agent mcp`.

use ac_dispatch::{AppState, Caller, Origin};
use ac_journal::{IdempotencyKey, Principal, Scope};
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

/// The plugin name of every MCP request. Clients are told apart by their principal.
const PLUGIN: &str = "mcp";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum McpOp {
    /// Returns an array of tools.
    List,
    /// Returns the verb's answer.
    Call { id: Id, tool: String, arguments: Map<String, Value> },
    /// Stops the job that a call has started, if it has.
    Abandon { id: Id },
}

pub trait McpBackend: Send + Sync + 'static {
    /// Runs an operation, and returns its result as JSON.
    fn run(&self, op: McpOp) -> BoxFuture<'_, Result<Bytes, Fault>>;
}

/// Runs one caller's operations through the daemon's dispatcher.
pub struct LocalBackend {
    app: AppState,
    principal: Principal,
    origin: Origin,
    /// The console's user who has authorized the client.
    by: Option<String>,
}

impl LocalBackend {
    pub fn new(app: AppState, principal: Principal, origin: Origin, by: Option<String>) -> Self {
        Self { app, principal, origin, by }
    }

    async fn call(&self, id: Id, verb: &str, input: Value) -> Result<Bytes, Fault> {
        let mut request = Request::new(
            id,
            PLUGIN.parse().map_err(internal)?,
            verb,
            input.to_string().into(),
            ac_os::now(),
            self.app.journal.id().clone(),
            String::new(),
        );
        request.by.clone_from(&self.by);
        let caller = Caller {
            pairing: self.principal.clone(),
            machine_name: String::new(),
            origin: self.origin.clone(),
        };
        let answer = self.app.dispatcher.call(&caller, request).await.answer;
        match answer.code {
            None => Ok(answer.body.0),
            Some(_) => Err(Fault::from_body(&answer.body).map_err(internal)?),
        }
    }

    async fn execute(&self, op: McpOp) -> Result<Bytes, Fault> {
        let AppState { dispatcher, jobs, .. } = &self.app;
        match op {
            McpOp::List => {
                let verbs = dispatcher.verbs_for(&self.principal).await?;
                let tools: Vec<_> = verbs.iter().map(|verb| schema::tool(verb)).collect();
                Ok(json!(tools).to_string().into())
            }
            McpOp::Call { id, tool, arguments } => {
                let verb = dispatcher.verbs().get_for_mcp(&tool)?;
                let arguments = Value::Object(arguments);
                // The dispatcher ignores unknown fields for a verb that only reads. A model that
                // invents a field expects it to have an effect, so it is refused here.
                verb.input.check(arguments.to_string().as_bytes())?;
                self.call(id, &verb.name, arguments).await
            }
            McpOp::Abandon { id } => {
                // The call may have been given up while its job was being admitted.
                let plugin = PLUGIN.parse().map_err(internal)?;
                let key =
                    IdempotencyKey { pairing: self.principal.clone(), plugin, id: id.clone() };
                dispatcher.wait_for_request(key).await;
                jobs.get(Scope::of(&self.principal), id.clone()).await?;
                self.call(ac_os::new_id(), job::CANCEL, json!(JobRef::new(id))).await
            }
        }
    }
}

impl McpBackend for LocalBackend {
    fn run(&self, op: McpOp) -> BoxFuture<'_, Result<Bytes, Fault>> {
        Box::pin(self.execute(op))
    }
}

fn internal(error: impl ToString) -> Fault {
    Fault::new(ErrorCode::Internal, error.to_string())
}
