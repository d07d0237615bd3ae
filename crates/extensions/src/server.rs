//! One running MCP server. Its time and its output are bounded, however it behaves.

use std::{
    collections::VecDeque,
    io,
    process::Stdio,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use ac_os::{
    blocking,
    process::{Group, Stop},
    tree::JobTag,
};
use ac_protocol::{ErrorCode, Fault};
use ac_sandbox::{Session, Summary};
use futures_util::{SinkExt, Stream, StreamExt, future};
use rmcp::{
    Peer, RoleClient, ServiceError, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResult, ClientJsonRpcMessage, ServerJsonRpcMessage, Tool,
    },
    service::RunningService,
    transport::sink_stream::SinkStreamTransport,
};
use serde_json::{Map, Value};
use tokio::{
    io::AsyncReadExt,
    process::{ChildStderr, ChildStdout},
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::codec::{AnyDelimiterCodec, FramedRead, FramedWrite, LinesCodec};

use crate::launch::ServerCommand;

/// A server's first start may download it.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(120);
/// The time that a server gets to save its state: after its stdin closes, and again after it is
/// told to terminate.
pub const STOP_GRACE: Duration = Duration::from_secs(3);
const MAX_MESSAGE_BYTES: usize = 8 << 20;
/// What a server may send between two calls besides its answers, counting a line as at least 1 KiB.
const MAX_UNSOLICITED_BYTES: usize = 16 << 20;
const MAX_TOOLS: usize = 200;
const STDERR_TAIL_BYTES: usize = 2 << 10;
/// The pause after each read of stderr, which limits a flood to a few megabytes a second.
const STDERR_PAUSE: Duration = Duration::from_millis(5);

pub struct Server {
    peer: Peer<RoleClient>,
    state: Arc<ServerState>,
}

/// Keeps a server from stopping while a call is made.
pub struct Lease(Arc<Server>);

struct ServerState {
    name: String,
    usage: watch::Sender<Usage>,
    unsolicited_bytes: Mutex<usize>,
    stderr_tail: Mutex<VecDeque<u8>>,
    /// The output limit that it broke, if any.
    violation: OnceLock<&'static str>,
}

#[derive(Default)]
struct Usage {
    calls: usize,
    /// It takes no more calls, and stops once those that it has are done.
    is_closed: bool,
}

impl Server {
    /// Starts a server. Returns a lease for the first call, and a future that ends once its
    /// processes have.
    pub async fn start(
        launch: ServerCommand,
    ) -> Result<(Lease, impl Future<Output = ()> + Send), Fault> {
        let ServerCommand { name, command, sandbox, idle, tag } = launch;
        let program = command.get_program().to_string_lossy().into_owned();
        let cannot_start = |name: &str, error: io::Error| {
            let message = format!("extension {name} cannot start {program}: {error}");
            Fault::new(ErrorCode::SpawnFailed, message)
        };
        let confine = move || match sandbox {
            Some(sandbox) => sandbox.start_bare(&command).map(|(helper, it)| (helper, Some(it))),
            None => Ok((command, None)),
        };
        let (mut command, session) =
            blocking(confine).await.map_err(|it| cannot_start(&name, it))?;
        tag.mark(&mut command).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut group = Group::spawn(command).map_err(|it| cannot_start(&name, it))?;
        let state = Arc::new(ServerState {
            name,
            usage: watch::Sender::new(Usage { calls: 1, is_closed: false }),
            unsolicited_bytes: Mutex::default(),
            stderr_tail: Mutex::default(),
            violation: OnceLock::new(),
        });
        let child = &mut group.leader;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) =
            pipes.ok_or_else(|| state.fault(ErrorCode::Internal, "has no pipes"))?;
        let stderr_task = tokio::spawn(state.clone().read_stderr(stderr));
        let requests = SinkExt::<String>::sink_map_err(
            FramedWrite::new(stdin, LinesCodec::new()),
            io::Error::other,
        )
        .with(|message: ClientJsonRpcMessage| {
            future::ready(serde_json::to_string(&message).map_err(io::Error::other))
        });
        let transport = SinkStreamTransport::new(requests, state.clone().messages(stdout).boxed());
        let running = match timeout(STARTUP_TIMEOUT, ().serve(transport)).await {
            Ok(Ok(running)) => running,
            failed => {
                stop(group, tag).await;
                let _ = timeout(STOP_GRACE, stderr_task).await;
                let what = if failed.is_err() {
                    "did not become ready in time"
                } else {
                    "did not start as an MCP server"
                };
                let summary = state.finish(session).await;
                let mut fault = match summary.start_error {
                    Some(error) => cannot_start(&state.name, error),
                    None => state.fault(ErrorCode::SpawnFailed, what),
                };
                fault.message.extend(summary.notices.iter().map(|notice| format!("; {notice}")));
                return Err(fault);
            }
        };
        let server = Self { peer: running.peer().clone(), state: state.clone() };
        let monitor = async move {
            state.clone().monitor(running, group, tag, idle).await;
            for notice in state.finish(session).await.notices {
                tracing::warn!("extension {}: {notice}", state.name);
            }
        };
        Ok((Lease(server.into()), monitor))
    }

    /// Starts a server just to ask it for its tools.
    pub async fn list_tools(launch: ServerCommand) -> Result<Vec<Tool>, Fault> {
        let (lease, monitor) = Self::start(launch).await?;
        let list = async move {
            let Self { peer, state } = &*lease.0;
            lease.0.close();
            match timeout(STARTUP_TIMEOUT, peer.list_all_tools_with_max_pages(MAX_TOOLS)).await {
                Ok(Ok(tools)) if tools.items.len() <= MAX_TOOLS => Ok(tools.items),
                Ok(Ok(_)) => {
                    Err(state.fault(ErrorCode::TooLarge, &format!("has over {MAX_TOOLS} tools")))
                }
                _ => Err(state.fault(ErrorCode::Failed, "did not list its tools")),
            }
        };
        tokio::join!(list, monitor).0
    }

    /// Takes a lease, unless the server is closed.
    pub fn lease(self: &Arc<Self>) -> Option<Lease> {
        let take = |usage: &mut Usage| {
            usage.calls += usize::from(!usage.is_closed);
            !usage.is_closed
        };
        self.state.usage.send_if_modified(take).then(|| Lease(self.clone()))
    }

    pub fn close(&self) {
        self.state.close();
    }

    pub fn is_closed(&self) -> bool {
        self.state.usage.borrow().is_closed
    }

    pub fn is_idle(&self) -> bool {
        self.state.usage.borrow().calls == 0
    }
}

impl Lease {
    pub fn server(&self) -> Arc<Server> {
        self.0.clone()
    }

    pub async fn call(
        &self,
        tool: &str,
        arguments: Map<String, Value>,
        limit: Duration,
    ) -> Result<CallToolResult, Fault> {
        let Server { peer, state } = &*self.0;
        *lock(&state.unsolicited_bytes) = 0;
        let mut request = CallToolRequestParams::new(tool.to_owned());
        request.arguments = Some(arguments);
        let (code, what) = match timeout(limit, peer.call_tool(request)).await {
            Ok(Ok(result)) => return Ok(result),
            Ok(Err(ServiceError::McpError(error))) => {
                return Err(Fault::new(ErrorCode::Failed, format!("{:.2000}", error.message)));
            }
            Ok(Err(_)) => (ErrorCode::OutcomeUnknown, "gave no answer".into()),
            Err(_) => (
                ErrorCode::TimedOut,
                format!("gave no answer within {}", humantime::format_duration(limit)),
            ),
        };
        // The next call starts a new server.
        state.close();
        sleep(STDERR_PAUSE * 2).await;
        Err(state.fault(code, &format!("{what}, so the call may or may not have taken effect")))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.state.usage.send_modify(|usage| usage.calls -= 1);
    }
}

impl ServerState {
    /// Finishes the session of a confined server that has stopped.
    async fn finish(&self, session: Option<Session>) -> Summary {
        let Some(session) = session else { return Summary::default() };
        let tail = String::from_utf8_lossy(lock(&self.stderr_tail).make_contiguous()).into_owned();
        let tail = ac_config::masking::current().mask_text(&tail);
        blocking(move || session.finish(&tail)).await
    }

    fn close(&self) {
        self.usage.send_modify(|usage| usage.is_closed = true);
    }

    async fn monitor(
        self: Arc<Self>,
        running: RunningService<RoleClient, ()>,
        mut group: Group,
        tag: JobTag,
        idle: Duration,
    ) {
        tokio::select! {
            _ = running.waiting() => {}
            () = wait_for_exit(&mut group) => {}
            () = self.wait_until_unused(idle) => {}
        }
        self.close();
        stop(group, tag).await;
    }

    async fn wait_until_unused(&self, idle: Duration) {
        let mut usage = self.usage.subscribe();
        while usage.wait_for(|it| it.calls == 0).await.is_ok_and(|it| !it.is_closed) {
            if timeout(idle, usage.changed()).await.is_err() {
                self.close();
            }
        }
    }

    /// Parses the server's responses and requests. The stream ends if the server breaks an output
    /// limit.
    fn messages(self: Arc<Self>, stdout: ChildStdout) -> impl Stream<Item = ServerJsonRpcMessage> {
        let lines =
            AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), MAX_MESSAGE_BYTES);
        let parse = move |(): &mut (), line: Result<bytes::Bytes, _>| {
            let mut unsolicited = lock(&self.unsolicited_bytes);
            let allowed = MAX_UNSOLICITED_BYTES + self.usage.borrow().calls * MAX_MESSAGE_BYTES;
            let violation = match line {
                Ok(line) if *unsolicited <= allowed => {
                    *unsolicited += line.len().max(1 << 10);
                    let message = serde_json::from_slice(&line).ok();
                    let message =
                        message.filter(|it| !matches!(it, ServerJsonRpcMessage::Notification(_)));
                    return future::ready(Some(message));
                }
                Ok(_) => "it flooded its output",
                Err(_) => "it sent a message of over 8 MiB",
            };
            self.violation.get_or_init(|| violation);
            future::ready(None)
        };
        FramedRead::new(stdout, lines).scan((), parse).filter_map(future::ready)
    }

    async fn read_stderr(self: Arc<Self>, mut stderr: ChildStderr) {
        let mut chunk = vec![0; 16 << 10];
        while let Ok(len @ 1..) = stderr.read(&mut chunk).await {
            {
                let mut tail = lock(&self.stderr_tail);
                tail.extend(&chunk[..len]);
                let excess = tail.len().saturating_sub(STDERR_TAIL_BYTES);
                tail.drain(..excess);
            }
            sleep(STDERR_PAUSE).await;
        }
    }

    fn fault(&self, code: ErrorCode, what: &str) -> Fault {
        let mut tail = lock(&self.stderr_tail);
        let is_cut = tail.len() == STDERR_TAIL_BYTES;
        let tail = String::from_utf8_lossy(tail.make_contiguous()).into_owned();
        // Half of a secret would not be masked, so a word that was cut is dropped.
        let tail =
            if is_cut { tail.trim_start_matches(|c: char| !c.is_whitespace()) } else { &tail };
        let why = match (self.violation.get(), tail.trim()) {
            (Some(violation), _) => format!(": {violation}"),
            (None, "") => String::new(),
            (None, tail) => format!("; it said: {}", tail.replace('\n', " ")),
        };
        Fault::new(code, format!("extension {} {what}{why}", self.name))
    }
}

/// Waits for a server's main process to exit, and then briefly for a last answer in its pipe.
/// The end of the pipe is not enough, since a helper process may hold it open.
async fn wait_for_exit(group: &mut Group) {
    let _ = group.leader.wait().await;
    sleep(STOP_GRACE).await;
}

/// Stops a server whose stdin has been closed, which a well-behaved server takes as the signal to
/// exit.
async fn stop(mut group: Group, tag: JobTag) {
    if timeout(STOP_GRACE, group.leader.wait()).await.is_err() {
        group.end(Stop::Terminate);
        let _ = timeout(STOP_GRACE, group.leader.wait()).await;
    }
    drop(group);
    sweep(tag).await;
}

/// Kills every process that a server has left, even a detached one.
pub async fn sweep(tag: JobTag) {
    let sweep = async {
        while blocking(move || tag.sweep()).await.is_ok_and(|count| count > 0) {
            sleep(STDERR_PAUSE).await;
        }
    };
    let _ = timeout(STOP_GRACE, sweep).await;
}

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
