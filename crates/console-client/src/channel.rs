//! Opening a channel through the console, again after each lost connection.

use std::{
    future,
    path::PathBuf,
    time::{Duration, Instant},
};

use ac_channel::{Attachment, Bridge, Connection, Stopped, Stream, signing::MessageKey};
use ac_console_api::{NewChannel, NewRequest};
use ac_net::{Backoff, Socket};
use ac_protocol::{
    ErrorCode, Fault, Id,
    channel::{self, Control, Message, Opening, RESUME_TIMEOUT, Resume, Target},
};
use ac_terminal::note;
use anyhow::Result;
use bytes::Bytes;
use clap::Args;
use futures_util::{SinkExt, StreamExt};
use serde_json::value::to_raw_value;
use tokio::time::sleep;
use tokio_tungstenite::tungstenite;

use crate::{
    client::{self, Client, escape},
    requests::{RequestOptions, millis},
    signing,
    terminal::OutageTitle,
};

const MAX_RETRY_DELAY: Duration = Duration::from_secs(2);
/// A shorter outage is not worth a word.
const NOTICE_DELAY: Duration = Duration::from_secs(2);
/// One signature serves for every reconnection, and a machine takes none that lasts longer.
const SIGNATURE_LIFETIME: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(Args, Clone)]
pub struct ChannelOptions {
    /// Act on behalf of this plugin [default: console]
    #[arg(long, value_name = "ID")]
    plugin: Option<Id>,
    /// Sign with this SSH key. For a key in ssh-agent, give its .pub file
    #[arg(long, value_name = "FILE", env = "AC_CONSOLE_SIGN_KEY")]
    sign_key: Option<PathBuf>,
}

/// The way to one target.
pub struct Channel {
    route: String,
    /// The first message on each WebSocket.
    request: Bytes,
    key: Option<MessageKey>,
    /// Whoever follows the job reports an outage, and decides when to give up.
    is_for_job: bool,
    has_terminal: bool,
}

/// A client's end of one stream.
pub struct Session {
    pub bridge: Bridge,
    id: Id,
    is_first: bool,
}

impl From<&RequestOptions> for ChannelOptions {
    fn from(RequestOptions { plugin, sign_key, .. }: &RequestOptions) -> Self {
        Self { plugin: plugin.clone(), sign_key: sign_key.clone() }
    }
}

impl Channel {
    pub async fn new(
        client: &mut Client,
        machine: &str,
        target: Target,
        options: ChannelOptions,
    ) -> Result<Self> {
        let ChannelOptions { plugin, sign_key } = options;
        let has_terminal = matches!(target, Target::Terminal { .. });
        let is_for_job = has_terminal || matches!(target, Target::Stdin { .. });
        let key = sign_key.as_ref().map(|_| MessageKey::generate());
        let body = to_raw_value(&Opening::new(target, key.as_ref().map(MessageKey::public)))?;
        let mut signature = None;
        if let Some(sign_key) = &sign_key {
            let signed = NewRequest {
                id: Some(channel::OPEN.parse()?),
                plugin: plugin.clone(),
                verb: channel::OPEN.into(),
                body: Some(body.clone()),
                wait_ms: Some(millis(SIGNATURE_LIFETIME)),
                signature: None,
                agent: None,
                requires: Vec::new(),
            };
            signature = Some(signing::sign(client, sign_key, machine, &signed).await?);
        }
        let request =
            serde_json::to_vec(&NewChannel { body, plugin, signature, form_token: None })?.into();
        Ok(Self {
            route: format!("machines/{}/channel", escape(machine)),
            request,
            key,
            is_for_job,
            has_terminal,
        })
    }

    /// Waits until the machine allows the channel, and opens nothing behind it.
    pub async fn check(&self) -> Result<(), Fault> {
        self.with_retries(|| self.open()).await?.close(None).await;
        Ok(())
    }

    async fn attach(&self, resume: &Resume) -> Result<Attachment, Fault> {
        let mut connection = self.open().await?;
        let mut resume = resume.clone();
        resume.size = self.has_terminal.then(ac_os::terminal::size);
        connection.send(Control::Resume(resume)).await;
        match connection.receive().await? {
            Message::Control(Control::Resume(resume)) => Ok(Attachment { connection, resume }),
            _ => Err(out_of_turn()),
        }
    }

    async fn open(&self) -> Result<Connection, Fault> {
        let mut connection = connection_over(client::open_socket(&self.route).await?);
        let _ = connection.sender.send(self.request.clone()).await;
        let Message::Control(Control::Opened { challenge }) = connection.receive().await? else {
            return Err(out_of_turn());
        };
        Ok(match self.key.clone() {
            Some(key) => connection.map_sent(key.signer(challenge)),
            None => connection,
        })
    }

    async fn with_retries<T, Attempt: Future<Output = Result<T, Fault>>>(
        &self,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T, Fault> {
        let (began, mut backoff, mut is_quiet) =
            (Instant::now(), Backoff::new(MAX_RETRY_DELAY), self.is_for_job);
        let mut title = None;
        loop {
            match attempt().await {
                Err(fault)
                    if fault.asks_for_retry()
                        && (self.is_for_job || began.elapsed() < RESUME_TIMEOUT) =>
                {
                    if !is_quiet && began.elapsed() > NOTICE_DELAY {
                        note!(
                            "{fault}; trying again for up to {}",
                            humantime::format_duration(RESUME_TIMEOUT)
                        );
                        is_quiet = true;
                    }
                    if self.has_terminal && began.elapsed() > NOTICE_DELAY {
                        title.get_or_insert_with(OutageTitle::show);
                    }
                    sleep(backoff.next_delay()).await;
                }
                result => return result,
            }
        }
    }
}

impl Session {
    pub fn new() -> (Self, ac_channel::Ends) {
        let (bridge, ends) = Bridge::new(Duration::MAX);
        (Self { bridge, id: ac_os::new_id(), is_first: true }, ends)
    }

    /// Begins another stream with the same ends.
    pub fn restart(&mut self) {
        (self.bridge.stream, self.id, self.is_first) =
            (Stream::new(Duration::MAX), ac_os::new_id(), true);
    }

    /// Waits for a connection, and keeps taking local data meanwhile.
    pub async fn connect(&mut self, channel: &Channel) -> Result<(), Fault> {
        let mut resume = self.bridge.stream.position(self.id.clone());
        resume.first = self.is_first;
        let attachment = tokio::select! {
            attachment = channel.with_retries(|| channel.attach(&resume)) => attachment?,
            _ = self.bridge.run() => return Err(ac_channel::lost()),
        };
        self.is_first = false;
        self.bridge.stream.attach(attachment)
    }

    /// Runs over one connection after another, until the stream is done or cannot go on.
    pub async fn run(
        &mut self,
        channel: &Channel,
        is_done: impl Fn(&Stream) -> bool,
    ) -> Result<(), Fault> {
        while !is_done(&self.bridge.stream) {
            if !self.bridge.stream.is_connected() {
                self.connect(channel).await?;
            }
            if let Err(Stopped::Closed(fault)) = self.bridge.step().await {
                return Err(fault.unwrap_or_else(|| {
                    Fault::new(ErrorCode::Failed, "the machine has closed the stream")
                }));
            }
        }
        Ok(())
    }
}

fn connection_over(socket: Socket) -> Connection {
    use tungstenite::Message::{Binary, Close};
    let (sink, source) = socket.split();
    let sink = sink.with(|bytes: Bytes| future::ready(Ok::<_, tungstenite::Error>(Binary(bytes))));
    let source = source.scan((), |(), message| {
        future::ready(match message {
            Ok(Binary(bytes)) => Some(bytes),
            Ok(Close(_)) | Err(_) => None,
            Ok(_) => Some(Bytes::new()),
        })
    });
    Connection::over_websocket(sink, source)
}

fn out_of_turn() -> Fault {
    Fault::new(ErrorCode::Protocol, "the machine sent a message out of turn")
}
