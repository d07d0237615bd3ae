//! Messages to and from a runtime's process.

use std::{io, path::PathBuf, process::Command};

use futures_util::TryStreamExt;
use serde_json::Value;
use tokio::{
    io::AsyncWriteExt,
    process::{ChildStdin, ChildStdout},
    sync::mpsc,
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Runtime,
    lines::{lines, parse},
    protocols::{Protocol, opencode::http},
};

/// A runtime that leaves this many messages unread is considered stuck.
const MAX_UNREAD: usize = 1024;

/// The connection to a runtime's process, over its stdio or its local HTTP server.
pub struct Wire {
    outgoing: Option<mpsc::Sender<Value>>,
    incoming: mpsc::Receiver<Value>,
    _task: AbortOnDropHandle<io::Result<()>>,
}

/// A [`Wire`] whose process has not been started yet.
pub struct PendingWire {
    /// The password, if the runtime is an HTTP server.
    password: Option<String>,
}

impl Wire {
    pub fn prepare(runtime: &Runtime, command: &mut Command) -> PendingWire {
        if runtime.preset().protocol != Protocol::OpenCode {
            return PendingWire { password: None };
        }
        let password = [(); 2].map(|()| ac_os::new_id().to_string()).concat();
        command.env(http::USER_VARIABLE, http::USER).env(http::PASSWORD_VARIABLE, &password);
        PendingWire { password: Some(password) }
    }

    /// Queues a message, and returns `false` if the runtime has stopped reading. A runtime that has
    /// exited is noticed by [`receive`](Self::receive).
    pub fn send(&self, message: Value) -> bool {
        record('>', &message);
        let sent = self.outgoing.as_ref().map(|outgoing| outgoing.try_send(message));
        !matches!(sent, Some(Err(mpsc::error::TrySendError::Full(_))))
    }

    /// Waits for a message, and returns `None` once there will be no more. It is cancel safe.
    pub async fn receive(&mut self) -> Option<Value> {
        self.incoming.recv().await.inspect(|message| record('<', message))
    }

    /// Closes the runtime's input after the queued messages. For an HTTP server, that ends its
    /// events too.
    pub fn close_input(&mut self) {
        self.outgoing = None;
    }
}

impl PendingWire {
    /// `inbound` leads to the runtime's loopback, if it has its own.
    pub fn connect(self, stdin: ChildStdin, stdout: ChildStdout, inbound: Option<PathBuf>) -> Wire {
        let (outgoing, to_send) = mpsc::channel(MAX_UNREAD);
        let (received, incoming) = mpsc::channel(1);
        let task = match self.password {
            Some(password) => {
                tokio::spawn(http::carry(stdout, password, inbound, to_send, received))
            }
            None => tokio::spawn(async move {
                let _writer = AbortOnDropHandle::new(tokio::spawn(write(stdin, to_send)));
                read(stdout, received).await
            }),
        };
        Wire { outgoing: Some(outgoing), incoming, _task: AbortOnDropHandle::new(task) }
    }
}

/// In a debug build, adds a message to the file that `AC_AGENT_RECORD_WIRE` names, for tests to replay.
fn record(direction: char, message: &Value) {
    if let Some(path) = std::env::var_os("AC_AGENT_RECORD_WIRE").filter(|_| cfg!(debug_assertions))
        && let Ok(mut file) = std::fs::File::options().create(true).append(true).open(path)
    {
        let _ = io::Write::write_all(&mut file, format!("{direction} {message}\n").as_bytes());
    }
}

async fn write(mut stdin: ChildStdin, mut messages: mpsc::Receiver<Value>) -> io::Result<()> {
    while let Some(message) = messages.recv().await {
        stdin.write_all(format!("{message}\n").as_bytes()).await?;
    }
    Ok(())
}

async fn read(stdout: ChildStdout, messages: mpsc::Sender<Value>) -> io::Result<()> {
    let mut lines = lines(stdout);
    while let Some(line) = lines.try_next().await? {
        if !line.trim_ascii().is_empty() {
            messages.send(parse(&line)).await.map_err(io::Error::other)?;
        }
    }
    Ok(())
}
