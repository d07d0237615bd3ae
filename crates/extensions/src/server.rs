//! One running MCP server. Whatever it does, it costs the agent a bounded amount.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex, OnceLock, PoisonError},
    time::Duration,
};

use ac_os::{
    blocking,
    process::{Group, Stop},
    tree::JobTag,
};
use ac_protocol::{ErrorCode, Fault};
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

use crate::launch::Launch;

/// A server's first start may download it.
const STARTUP: Duration = Duration::from_secs(120);
/// For it to save its state, once its input has closed and again once it has been told to stop.
pub const GRACE: Duration = Duration::from_secs(3);
const MAX_MESSAGE_BYTES: usize = 8 << 20;
/// What a server may send between two calls besides its answers, counting a line as at least 1 KiB.
const MAX_UNASKED_BYTES: usize = 16 << 20;
const MAX_TOOLS: usize = 200;
const LAST_WORDS_BYTES: usize = 2 << 10;
/// After each read of its error output, which holds a flood there to a few megabytes a second.
const STDERR_PAUSE: Duration = Duration::from_millis(5);

pub struct Server {
    peer: Peer<RoleClient>,
    shared: Arc<Shared>,
}

/// Keeps a server from stopping while a call is made.
pub struct Lease(Arc<Server>);

struct Shared {
    name: String,
    usage: watch::Sender<Usage>,
    unasked_bytes: Mutex<usize>,
    last_words: Mutex<VecDeque<u8>>,
    /// Why the agent stopped listening to it.
    offence: OnceLock<&'static str>,
}

#[derive(Default)]
struct Usage {
    calls: usize,
    /// It takes no more calls, and stops once those that it has are done.
    is_closed: bool,
}

impl Server {
    /// Starts it, with a lease for the first call. The future lives as long as its processes.
    pub async fn start(launch: Launch) -> Result<(Lease, impl Future<Output = ()> + Send), Fault> {
        let Launch { name, command, idle, tag } = launch;
        let program = command.get_program().to_string_lossy().into_owned();
        let mut group = Group::spawn(command).map_err(|error| {
            Fault::new(
                ErrorCode::SpawnFailed,
                format!("extension {name} cannot start {program}: {error}"),
            )
        })?;
        let shared = Arc::new(Shared {
            name,
            usage: watch::Sender::new(Usage { calls: 1, is_closed: false }),
            unasked_bytes: Mutex::default(),
            last_words: Mutex::default(),
            offence: OnceLock::new(),
        });
        let child = &mut group.leader;
        let pipes = child.stdin.take().zip(child.stdout.take()).zip(child.stderr.take());
        let ((stdin, stdout), stderr) =
            pipes.ok_or_else(|| shared.fault(ErrorCode::Internal, "has no pipes"))?;
        let listening = tokio::spawn(shared.clone().keep_last_words(stderr));
        let requests = SinkExt::<String>::sink_map_err(
            FramedWrite::new(stdin, LinesCodec::new()),
            io::Error::other,
        )
        .with(|message: ClientJsonRpcMessage| {
            future::ready(serde_json::to_string(&message).map_err(io::Error::other))
        });
        let transport = SinkStreamTransport::new(requests, shared.clone().messages(stdout).boxed());
        let running = match timeout(STARTUP, ().serve(transport)).await {
            Ok(Ok(running)) => running,
            failed => {
                stop(group, tag).await;
                let _ = timeout(GRACE, listening).await;
                let what = if failed.is_err() {
                    "did not become ready in time"
                } else {
                    "did not start as an MCP server"
                };
                return Err(shared.fault(ErrorCode::SpawnFailed, what));
            }
        };
        let server = Self { peer: running.peer().clone(), shared: shared.clone() };
        Ok((Lease(server.into()), shared.keep(running, group, tag, idle)))
    }

    /// Starts a server just to ask it for its tools.
    pub async fn list_tools(launch: Launch) -> Result<Vec<Tool>, Fault> {
        let (lease, life) = Self::start(launch).await?;
        let list = async move {
            let Self { peer, shared } = &*lease.0;
            lease.0.close();
            match timeout(STARTUP, peer.list_all_tools_with_max_pages(MAX_TOOLS)).await {
                Ok(Ok(tools)) if tools.items.len() <= MAX_TOOLS => Ok(tools.items),
                Ok(Ok(_)) => {
                    Err(shared.fault(ErrorCode::TooLarge, &format!("has over {MAX_TOOLS} tools")))
                }
                _ => Err(shared.fault(ErrorCode::Failed, "did not list its tools")),
            }
        };
        tokio::join!(list, life).0
    }

    /// `None` once it is closed.
    pub fn lease(self: &Arc<Self>) -> Option<Lease> {
        let take = |usage: &mut Usage| {
            usage.calls += usize::from(!usage.is_closed);
            !usage.is_closed
        };
        self.shared.usage.send_if_modified(take).then(|| Lease(self.clone()))
    }

    pub fn close(&self) {
        self.shared.close();
    }

    pub fn is_closed(&self) -> bool {
        self.shared.usage.borrow().is_closed
    }

    pub fn is_idle(&self) -> bool {
        self.shared.usage.borrow().calls == 0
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
        let Server { peer, shared } = &*self.0;
        *lock(&shared.unasked_bytes) = 0;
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
        // The next call gets a new one.
        shared.close();
        sleep(STDERR_PAUSE * 2).await;
        Err(shared.fault(code, &format!("{what}, so the call may or may not have taken effect")))
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.0.shared.usage.send_modify(|usage| usage.calls -= 1);
    }
}

impl Shared {
    fn close(&self) {
        self.usage.send_modify(|usage| usage.is_closed = true);
    }

    async fn keep(
        self: Arc<Self>,
        running: RunningService<RoleClient, ()>,
        mut group: Group,
        tag: JobTag,
        idle: Duration,
    ) {
        tokio::select! {
            _ = running.waiting() => {}
            // A helper of its own may hold the pipe open, and a last answer may be in that pipe.
            () = async { drop(group.leader.wait().await); sleep(GRACE).await } => {}
            () = self.await_disuse(idle) => {}
        }
        self.close();
        stop(group, tag).await;
    }

    async fn await_disuse(&self, idle: Duration) {
        let mut usage = self.usage.subscribe();
        while usage.wait_for(|it| it.calls == 0).await.is_ok_and(|it| !it.is_closed) {
            if timeout(idle, usage.changed()).await.is_err() {
                self.close();
            }
        }
    }

    /// Its answers and its requests. The stream ends when the server floods it.
    fn messages(self: Arc<Self>, stdout: ChildStdout) -> impl Stream<Item = ServerJsonRpcMessage> {
        let lines =
            AnyDelimiterCodec::new_with_max_length(vec![b'\n'], Vec::new(), MAX_MESSAGE_BYTES);
        let hear = move |(): &mut (), line: Result<bytes::Bytes, _>| {
            let mut unasked = lock(&self.unasked_bytes);
            let allowed = MAX_UNASKED_BYTES + self.usage.borrow().calls * MAX_MESSAGE_BYTES;
            let offence = match line {
                Ok(line) if *unasked <= allowed => {
                    *unasked += line.len().max(1 << 10);
                    let message = serde_json::from_slice(&line).ok();
                    let message =
                        message.filter(|it| !matches!(it, ServerJsonRpcMessage::Notification(_)));
                    return future::ready(Some(message));
                }
                Ok(_) => "it flooded its output",
                Err(_) => "it sent a message of over 8 MiB",
            };
            self.offence.get_or_init(|| offence);
            future::ready(None)
        };
        FramedRead::new(stdout, lines).scan((), hear).filter_map(future::ready)
    }

    async fn keep_last_words(self: Arc<Self>, mut stderr: ChildStderr) {
        let mut chunk = vec![0; 16 << 10];
        while let Ok(len @ 1..) = stderr.read(&mut chunk).await {
            {
                let mut words = lock(&self.last_words);
                words.extend(&chunk[..len]);
                let excess = words.len().saturating_sub(LAST_WORDS_BYTES);
                words.drain(..excess);
            }
            sleep(STDERR_PAUSE).await;
        }
    }

    fn fault(&self, code: ErrorCode, what: &str) -> Fault {
        let mut words = lock(&self.last_words);
        let is_cut = words.len() == LAST_WORDS_BYTES;
        let words = String::from_utf8_lossy(words.make_contiguous()).into_owned();
        // Half of a secret would not be masked, so a word that was cut goes.
        let words =
            if is_cut { words.trim_start_matches(|c: char| !c.is_whitespace()) } else { &words };
        let why = match (self.offence.get(), words.trim()) {
            (Some(offence), _) => format!(": {offence}"),
            (None, "") => String::new(),
            (None, words) => format!("; it said: {}", words.replace('\n', " ")),
        };
        Fault::new(code, format!("extension {} {what}{why}", self.name))
    }
}

/// Its input has been closed, which a well-made server takes as the word to stop.
async fn stop(mut group: Group, tag: JobTag) {
    if timeout(GRACE, group.leader.wait()).await.is_err() {
        group.end(Stop::Terminate);
        let _ = timeout(GRACE, group.leader.wait()).await;
    }
    drop(group);
    sweep(tag).await;
}

/// Kills what a server has left, however that has detached itself.
pub async fn sweep(tag: JobTag) {
    let sweep = async {
        while blocking(move || tag.sweep()).await.is_ok_and(|count| count > 0) {
            sleep(STDERR_PAUSE).await;
        }
    };
    let _ = timeout(GRACE, sweep).await;
}

fn lock<T>(mutex: &Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
