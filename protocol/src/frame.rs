//! Everything that crosses the socket.

use derive_new::new;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::coding::Runtime;
use crate::{
    Blob, ErrorCode, Fault, Grants, Id, Timestamp,
    channel::{ChannelClose, ChannelData, ChannelOpen},
    fetch::{FetchBlob, FetchSecret, Fetched},
    is_default,
    job::{Event, Job, Permission},
    relay::{Relay, RelayRef, Relayed},
    signing::Signature,
    upgrade::Upgrade,
};

/// One WebSocket message.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(tag = "type", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Frame {
    /// From the agent: the first frame.
    Hello(Box<Hello>),
    /// From the console: accepts the `hello`. No work runs before it.
    Welcome(Welcome),
    /// From either: why the sender is about to close the connection.
    Bye(Fault),
    /// From either: asks for a `pong`.
    Ping,
    /// From either: answers a `ping`.
    Pong,
    /// From the agent: replaces the offer in its `hello`.
    Offer(Offer),
    /// From the console: replaces the grants.
    Grants(Grants),
    /// From the console: calls a verb.
    Request(Request),
    /// From the agent: answers a `request`.
    Answer(Answer),
    /// From either: a leading piece of a long body.
    Part(Part),
    /// From either: confirms that `part`, `events` and `channel_data` frames have left the network.
    Credit(Credit),
    /// From the agent: a page of the jobs whose results are not acknowledged.
    Jobs(JobList),
    /// From the console: a page of the streams to send.
    Resume(Resume),
    /// From the agent: the jobs in a `resume` that it has no record of.
    Missing(JobList),
    /// From the agent: a job that has not ended has a new status.
    Update(Update),
    /// From the agent: the next stretch of a job's stream.
    Events(Events),
    /// From the agent: a job has ended, and all of its events were sent.
    Result(JobResult),
    /// From the console: a stream is durably stored up to an offset.
    Ack(Ack),
    /// From the console: it will never store a job's frames.
    Reject(Reject),
    /// From the console: an HTTP request for the agent's own API.
    Relay(Relay),
    /// From the agent: the response to a `relay`, or more of its body.
    Relayed(Relayed),
    /// From the console: asks for the next `relayed` of a body that goes on.
    Pull(RelayRef),
    /// From the console: it wants no more of such a body.
    Hangup(RelayRef),
    /// From either: asks for a part of a blob.
    FetchBlob(FetchBlob),
    /// From the agent: asks for the value of a job's secret.
    FetchSecret(FetchSecret),
    /// From either: answers a `fetch_blob` or a `fetch_secret`.
    Fetched(Fetched),
    /// From the console: opens a channel.
    ChannelOpen(ChannelOpen),
    /// From either: one message of a channel.
    ChannelData(ChannelData),
    /// From either: ends a channel.
    ChannelClose(ChannelClose),
    /// From the agent: the newest entry of its audit log.
    Audit(AuditHead),
    /// From the console: its clock now, which takes the place of the one in `welcome`.
    Clock(Clock),
    /// From the agent: why it has skipped one of the console's frames.
    Warning(Fault),
    /// A type from a later version, which is ignored.
    #[serde(other)]
    #[schemars(skip)]
    Unknown,
}

/// The protocol versions that one end speaks, both included.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Versions {
    /// The oldest.
    pub min: u32,
    /// The newest.
    pub max: u32,
}

/// Who the agent is and what it can do.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Hello {
    /// The protocol versions that the agent speaks.
    #[new(value = "Versions::SUPPORTED")]
    pub protocol: Versions,
    /// The agent's release, such as `4.0.0`.
    pub version: String,
    /// The machine that the credential was issued to.
    pub machine: Id,
    /// The agent's journal. It changes when the record of past requests cannot be trusted.
    pub journal: Id,
    /// How often the agent pings.
    pub heartbeat_ms: u64,
    /// What the agent can do.
    pub offer: Offer,
    /// The machine's host name.
    #[new(default)]
    #[serde(default)]
    pub hostname: String,
    /// Such as `linux`.
    #[new(default)]
    #[serde(default)]
    pub os: String,
    /// Such as `x86_64`.
    #[new(default)]
    #[serde(default)]
    pub arch: String,
    /// The revision of the grants that the agent holds, if any.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grants_revision: Option<String>,
}

/// What an agent can do under its machine's present policy.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Offer {
    /// The capabilities that it has and that its policy allows.
    pub capabilities: Vec<String>,
    /// Those that it has and that its policy does not allow.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub forbidden: Vec<String>,
    /// The coding runtimes that it can run.
    pub runtimes: Vec<Runtime>,
    /// Those that are installed, and are not yet examined or cannot be run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub detected_runtimes: Vec<Runtime>,
    /// The names that a request's `requires` may hold.
    pub features: Vec<String>,
    /// The patterns of the URLs that a job's `repo` may be.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub repo_urls: Vec<String>,
    /// The ceiling on a job's permission.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_permission: Option<Permission>,
    /// Its limits on jobs.
    pub limits: JobLimits,
    /// What confines a job below `full_access`, such as `landlock`. Absent where nothing can.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    /// Where nothing can, what becomes of such a job: `allow`, `approve` or `refuse`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unconfined: Option<String>,
    /// A request that changes anything must be signed.
    #[serde(skip_serializing_if = "is_default")]
    pub signature_required: bool,
    /// It refuses new jobs, and finishes those that it has.
    #[serde(skip_serializing_if = "is_default")]
    pub draining: bool,
    /// Its newest upgrade, finished or not.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade: Option<Box<Upgrade>>,
}

/// An agent's limits on jobs.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct JobLimits {
    /// Jobs that run at once.
    pub max_running: usize,
    /// Jobs that wait their turn.
    pub max_queued: usize,
    /// Output that a job may have unacknowledged before it is paused.
    pub max_unacknowledged_bytes: u64,
    /// Requests that may be open beyond [`MAX_OPEN_REQUESTS`](crate::limits::MAX_OPEN_REQUESTS),
    /// for calls that only wait for a job.
    #[new(default)]
    #[serde(skip_serializing_if = "is_default")]
    pub max_waiting_calls: usize,
}

/// The console accepts an agent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Welcome {
    /// The protocol version for this connection.
    pub protocol: u32,
    /// The machine that the console takes the agent for.
    pub machine: Id,
    /// The machine's name in the console.
    pub name: String,
    /// The console's clock, by which the agent judges a request's `deadline`.
    pub time: Timestamp,
    /// The last `audit` that the console has from this journal.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub audit: Option<AuditHead>,
    /// The console wants `time` events in the streams of the jobs that start from now on.
    #[new(default)]
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub timestamps: bool,
}

/// The console's clock.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Clock {
    /// The time now.
    pub time: Timestamp,
}

/// An entry of a machine's audit log. Its hash covers every entry before it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct AuditHead {
    /// Its number, from 1.
    pub seq: u64,
    /// Its SHA-256, in hex.
    pub hash: String,
    /// The number of an entry that the console was told of, and the log no longer has.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lost: Option<u64>,
}

/// A call of one verb.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Request {
    /// Chosen by the console, and the same in every resend.
    pub id: Id,
    /// On whose behalf the console asks.
    pub plugin: Id,
    /// Such as `repos.pull`.
    #[new(into)]
    pub verb: String,
    /// The verb's input, as JSON. Every resend carries the same bytes.
    pub body: Blob,
    /// When the request was first stored, by the console's clock.
    pub issued_at: Timestamp,
    /// The journal that the request is meant for.
    pub journal: Id,
    /// The revision of the grants that the console holds now.
    pub grants_revision: String,
    /// Features without which the agent must refuse the request.
    #[new(default)]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<String>,
    /// By the console's clock. A verb with side effects, other than a cancel, does not start after this.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// For a machine that trusts keys rather than its console.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signature: Option<Box<Signature>>,
    /// The person or token that asks, as the console names them. It goes into the audit log.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

/// The answer to a [`Request`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Answer {
    /// The request's id.
    pub id: Id,
    /// The request's plugin.
    pub plugin: Id,
    /// JSON: `{"ok": true, …}`, or a refusal.
    pub body: Blob,
    /// Present in a refusal, so that a console can act on it without reading the body.
    #[new(default)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<ErrorCode>,
    /// The answer comes from the record of an earlier request, and nothing was done now.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub replayed: bool,
}

/// A leading piece of a body. The `request` or `answer` that follows holds the last piece.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Part {
    /// The number to confirm in a `credit`.
    pub seq: u64,
    /// The request's id.
    pub id: Id,
    /// The request's plugin.
    pub plugin: Id,
    /// The piece.
    pub data: Blob,
}

/// Confirms arrival, not storage.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Credit {
    /// The newest `seq` received, which covers all earlier ones.
    pub seq: u64,
}

/// A page of job ids.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct JobList {
    /// The jobs.
    pub jobs: Vec<Id>,
}

/// Asks for streams. A job that already streams on this connection is left as it is.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Resume {
    /// Where each stream is to go on from.
    pub jobs: Vec<Position>,
}

/// A place in a job's stream.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Position {
    /// The job.
    pub job: Id,
    /// The `end` of the last `events` frame that the console has stored, or 0.
    pub offset: u64,
}

/// A job that has not ended.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Update {
    /// The job now.
    pub job: Box<Job>,
}

/// A stretch of a job's stream.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Events {
    /// The number to confirm in a `credit`.
    pub seq: u64,
    /// The job.
    pub job: Id,
    /// Where the stretch starts, which is where the one before it ended.
    pub offset: u64,
    /// Where it ends. Offsets cannot be computed from the events.
    pub end: u64,
    /// The events, in order.
    pub events: Vec<Event>,
}

/// A job's end.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct JobResult {
    /// The job, with a final status.
    pub job: Box<Job>,
    /// Where its stream ends. After a power cut this can be before the console's offset.
    pub end: u64,
}

/// Says what the console has durably stored.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Ack {
    /// The job.
    pub job: Id,
    /// The agent may discard the stream before this.
    pub offset: u64,
    /// The result is stored too.
    #[new(default)]
    #[serde(default, skip_serializing_if = "is_default")]
    pub result: bool,
}

/// The console gives a job's stream up. The job runs on, and no longer waits for acks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema, new)]
#[non_exhaustive]
pub struct Reject {
    /// The job.
    pub job: Id,
    /// Why, for the agent's log.
    #[new(into)]
    pub reason: String,
}

impl Frame {
    /// The bytes of body or output that the frame carries.
    pub fn payload_len(&self) -> usize {
        match self {
            Self::Request(Request { body, .. })
            | Self::Answer(Answer { body, .. })
            | Self::Relay(Relay { body, .. })
            | Self::Relayed(Relayed { body, .. })
            | Self::Fetched(Fetched { body, .. }) => body.len(),
            Self::Part(part) => part.data.len(),
            Self::ChannelData(message) => message.data.len(),
            Self::Events(frame) => frame.events.iter().map(|event| event.data.len()).sum(),
            _ => 0,
        }
    }
}

impl Versions {
    /// What this crate speaks.
    pub const SUPPORTED: Self = Self { min: 1, max: 1 };

    /// The newest version that both ends speak.
    pub fn negotiate(self, peer: Self) -> Option<u32> {
        let newest = self.max.min(peer.max);
        (self.contains(newest) && peer.contains(newest)).then_some(newest)
    }

    /// Whether the range holds the version.
    pub fn contains(self, version: u32) -> bool {
        (self.min..=self.max).contains(&version)
    }
}

impl Answer {
    /// Refuses the request with this id and plugin.
    pub fn refusal(id: Id, plugin: Id, fault: &Fault) -> Self {
        Self { code: Some(fault.code.clone()), ..Self::new(id, plugin, fault.to_body()) }
    }
}
