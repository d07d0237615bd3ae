//! The MCP server of one session, or of one request that has none.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use ac_config::VERSION;
use ac_protocol::{ErrorCode, Fault, Id};
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, CancelledNotificationParam,
        ContentBlock, Implementation, ListToolsResult, PaginatedRequestParams, RequestId,
        ServerCapabilities, ServerConfig,
    },
    service::{NotificationContext, RequestContext},
};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::backend::{McpBackend, McpOp};

/// Of one token. A client that leaves does not end its calls, so connections do not bound them.
const MAX_OPEN_CALLS: usize = 32;
const INSTRUCTIONS: &str = "These tools act on one machine, within what its owner has allowed. \
    Paths are absolute. A refusal says what the owner could change; pass that on rather than \
    working around it. Start long work with jobs_start, and follow it with jobs_wait and jobs_read.";

pub struct Tools {
    runner: Arc<dyn McpBackend>,
    slots: Arc<Semaphore>,
    /// The id that each open call has at the gate.
    calls: Mutex<HashMap<RequestId, Id>>,
}

impl Tools {
    pub fn alone(runner: impl McpBackend) -> Self {
        let slots = Semaphore::new(MAX_OPEN_CALLS).into();
        Self { runner: Arc::new(runner), slots, calls: Mutex::default() }
    }

    /// For another session of the same caller, which shares its limit on calls.
    pub fn sibling(&self) -> Self {
        Self { runner: self.runner.clone(), slots: self.slots.clone(), calls: Mutex::default() }
    }

    fn slot(&self) -> Result<SemaphorePermit<'_>, Fault> {
        self.slots.try_acquire().map_err(|_| {
            let message = format!("{MAX_OPEN_CALLS} calls are open already; try again later");
            Fault::new(ErrorCode::Busy, message)
        })
    }

    fn calls(&self) -> MutexGuard<'_, HashMap<RequestId, Id>> {
        self.calls.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("ac-agent", VERSION))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let _slot = self.slot().map_err(internal)?;
        let listed = self.runner.run(McpOp::List).await.map_err(internal)?;
        serde_json::from_slice(&listed).map(ListToolsResult::with_all_items).map_err(internal)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let _slot = match self.slot() {
            Ok(slot) => slot,
            Err(fault) => return Ok(refusal(&fault).into()),
        };
        let (id, tool) = (Id::from_random(ac_os::random()), request.name.to_string());
        self.calls().insert(context.id.clone(), id.clone());
        let errand = McpOp::Call { id, tool, arguments: request.arguments.unwrap_or_default() };
        // A job outlives a dropped connection. Only `on_cancelled` stops it, and forgets the call.
        let answer = context.ct.run_until_cancelled(self.runner.run(errand)).await;
        let answer = answer.ok_or_else(|| internal("the call was given up"))?;
        self.calls().remove(&context.id);
        match answer {
            Ok(body) => Ok(render(serde_json::from_slice(&body).map_err(internal)?).into()),
            Err(Fault { code: ErrorCode::UnknownVerb, .. }) => {
                Err(ErrorData::invalid_params(format!("unknown tool {:.128}", request.name), None))
            }
            Err(fault) => Ok(refusal(&fault).into()),
        }
    }

    async fn on_cancelled(
        &self,
        notice: CancelledNotificationParam,
        _: NotificationContext<RoleServer>,
    ) {
        if let Some(id) = notice.request_id.and_then(|request| self.calls().remove(&request)) {
            // Most calls have no job.
            let _ = self.runner.run(McpOp::Abandon { id }).await;
        }
    }
}

/// One block of text: the answer's `text` as it is, and then its other fields as JSON.
/// An extension's answer is in MCP's form already.
fn render(mut answer: Map<String, Value>) -> CallToolResult {
    answer.shift_remove("ok");
    if let Some(content) = answer.get("content").and_then(|it| Vec::deserialize(it).ok()) {
        let mut result = CallToolResult::success(content);
        result.structured_content = answer.shift_remove("structuredContent");
        return result;
    }
    let has_failed = answer.get("exitCode").is_some_and(|code| *code != 0);
    let mut text = answer.get("text").and_then(Value::as_str).map(String::from);
    if text.is_some() {
        answer.shift_remove("text");
    }
    if !answer.is_empty() || text.is_none() {
        let text = text.get_or_insert_default();
        text.extend((!text.is_empty() && !text.ends_with('\n')).then_some('\n'));
        text.push_str(&Value::Object(answer).to_string());
    }
    let content = vec![ContentBlock::text(text.unwrap_or_default())];
    if has_failed { CallToolResult::error(content) } else { CallToolResult::success(content) }
}

fn refusal(fault: &Fault) -> CallToolResult {
    let mut rest = fault.details.clone();
    rest.shift_insert(0, "code".into(), serde_json::json!(fault.code));
    CallToolResult::error(vec![ContentBlock::text(format!("{fault}\n{}", Value::Object(rest)))])
}

fn internal(error: impl ToString) -> ErrorData {
    ErrorData::internal_error(error.to_string(), None)
}
