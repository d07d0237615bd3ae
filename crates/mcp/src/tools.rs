//! The MCP server of one session, or of one request that has none.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use ac_config::VERSION;
use ac_protocol::{ErrorCode, Fault, Id};
use axum::http::request::Parts;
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

use crate::{
    backend::{McpBackend, McpOp},
    streamable::is_sessionless,
};

/// For each token. Calls can outlive a disconnect, so the limit on connections does not bound them.
const MAX_OPEN_CALLS: usize = 32;
const INSTRUCTIONS: &str = "These tools act on one machine, within what its owner has allowed. \
    Paths are absolute. A refusal says what the owner could change; pass that on rather than \
    working around it. Start long work with jobs_start, and follow it with jobs_wait and jobs_read.";

pub struct Tools {
    backend: Arc<dyn McpBackend>,
    permits: Arc<Semaphore>,
    /// Maps the JSON-RPC id of each open call to its request id in the dispatcher.
    calls: Mutex<HashMap<RequestId, Id>>,
}

impl Tools {
    pub fn new(backend: impl McpBackend) -> Self {
        let permits = Semaphore::new(MAX_OPEN_CALLS).into();
        Self { backend: Arc::new(backend), permits, calls: Mutex::default() }
    }

    /// Makes a server for one session. All of a caller's sessions share its limit on calls.
    pub fn for_session(&self) -> Self {
        Self {
            backend: self.backend.clone(),
            permits: self.permits.clone(),
            calls: Mutex::default(),
        }
    }

    fn acquire_permit(&self) -> Result<SemaphorePermit<'_>, Fault> {
        self.permits.try_acquire().map_err(|_| {
            let message = format!("{MAX_OPEN_CALLS} calls are open already; try again later");
            Fault::new(ErrorCode::Busy, message)
        })
    }

    /// Forgets an open call, and stops its job.
    async fn abandon(&self, request: &RequestId) {
        let Some(id) = self.calls().remove(request) else { return };
        // Most calls have no job.
        let _ = self.backend.run(McpOp::Abandon { id }).await;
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
        let _permit = self.acquire_permit().map_err(internal)?;
        let listed = self.backend.run(McpOp::List).await.map_err(internal)?;
        serde_json::from_slice(&listed).map(ListToolsResult::with_all_items).map_err(internal)
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let _permit = match self.acquire_permit() {
            Ok(permit) => permit,
            Err(fault) => return Ok(refusal(&fault).into()),
        };
        let id = ac_os::new_id();
        let tool = request.name.to_string();
        self.calls().insert(context.id.clone(), id.clone());
        let op = McpOp::Call { id, tool, arguments: request.arguments.unwrap_or_default() };
        let Some(answer) = context.ct.run_until_cancelled(self.backend.run(op)).await else {
            // From 2026-07-28, a client cancels over HTTP by disconnecting. In earlier versions a
            // disconnect is no cancel, and only `on_cancelled` stops the job.
            if context.extensions.get::<Parts>().is_some_and(|head| is_sessionless(&head.headers)) {
                self.abandon(&context.id).await;
            }
            return Err(internal("the call was given up"));
        };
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
        notification: CancelledNotificationParam,
        _: NotificationContext<RoleServer>,
    ) {
        if let Some(request) = notification.request_id {
            self.abandon(&request).await;
        }
    }
}

/// Renders an answer as one block of text: its `text` field, and then its other fields as JSON.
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
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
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
