//! Keeps a job's screen, and shows it to one client at a time.

use std::{num::NonZeroU16, sync::Arc, time::Duration};

use ac_channel::{Attachment, LastOutput, Stopped, Stream};
use ac_mask::{Secrets, TerminalMasker};
use ac_os::pty::Pty;
use ac_protocol::{
    ErrorCode, Fault, Id,
    channel::{Control, Message, RESUME_TIMEOUT, Resume, TerminalSize, TerminalSpec},
};
use bytes::{Buf, Bytes};
use futures_util::future::OptionFuture;
use tokio::time::{Instant, sleep_until};

use super::{Clients, Phase, Report};
use crate::lifecycle::StopReason;

const READ_BYTES: usize = 16 << 10;
/// Enough reads to empty a terminal's buffer.
const MAX_DRAIN_READS: usize = 256;
/// Output that stops for this long is waiting for its user.
const PAUSE: Duration = Duration::from_millis(50);

pub struct Terminal {
    /// `None` once it is hung up.
    pty: Option<Pty>,
    masker: TerminalMasker,
    screen: vt100::Parser,
    viewer: Option<Viewer>,
    /// Typed, and not yet taken by the terminal.
    keys: Bytes,
    used_at: Instant,
    /// The masker holds some output, and has yet to be told of a pause.
    held_since: Option<Instant>,
    has_ended: bool,
}

/// The program waits while a viewer is a whole window behind, so that it misses nothing.
struct Viewer {
    /// `None` until the client that started the job has come.
    id: Option<Id>,
    stream: Stream,
}

impl Terminal {
    pub fn new(pty: Pty, spec: TerminalSpec, secrets: Arc<Secrets>) -> Self {
        let (rows, cols) = rows_and_cols(spec.size);
        Self {
            pty: Some(pty),
            masker: TerminalMasker::new(secrets),
            screen: vt100::Parser::new(rows, cols, 0),
            viewer: (!spec.detached)
                .then(|| Viewer { id: None, stream: Stream::new(RESUME_TIMEOUT) }),
            keys: Bytes::new(),
            used_at: Instant::now(),
            held_since: None,
            has_ended: false,
        }
    }

    /// Serves until the job has ended and its viewer has seen that, or is away.
    pub async fn serve(mut self, clients: Clients) -> Report {
        let Clients { mut attachments, mut phase, stop, max_idle } = clients;
        let mut buffer = vec![0; READ_BYTES];
        let mut is_usable = true;
        while !self.has_ended
            || self
                .viewer
                .as_ref()
                .is_some_and(|it| it.stream.is_connected() && !it.stream.is_delivered())
        {
            self.take_input();
            let pty = self.pty.as_ref().filter(|_| is_usable);
            let has_room = self.viewer.as_ref().is_none_or(|it| it.stream.has_room());
            let read = OptionFuture::from(pty.filter(|_| has_room).map(|it| it.read(&mut buffer)));
            let write = OptionFuture::from(
                pty.filter(|_| !self.keys.is_empty()).map(|it| it.write(&self.keys)),
            );
            let step = OptionFuture::from(self.viewer.as_mut().map(|it| it.stream.step()));
            let pause = OptionFuture::from(
                self.held_since.filter(|_| has_room).map(|at| sleep_until(at + PAUSE)),
            );
            tokio::select! {
                Some(read) = read => match read {
                    Ok(len @ 1..) => self.record(&buffer[..len]),
                    Ok(0) | Err(_) => is_usable = false,
                },
                Some(written) = write => self.keys.advance(written.unwrap_or(self.keys.len())),
                Some(stepped) = step => if let Err(Stopped::Closed(_)) = stepped {
                    self.viewer = None;
                },
                Some(()) = pause => {
                    let released = self.masker.pause();
                    self.show(released);
                    self.held_since = None;
                }
                Some(attachment) = attachments.recv() => self.attach(attachment),
                () = sleep_until(self.used_at + max_idle), if self.pty.is_some() => {
                    let idle = humantime::format_duration(max_idle);
                    let notice = format!("ending the terminal, which has been unused for {idle} (policy.max_idle)");
                    let _ = stop.try_send((StopReason::TimedOut, notice));
                    self.used_at = Instant::now();
                }
                changed = phase.changed() => match changed.map_or(Phase::Over, |()| *phase.borrow()) {
                    Phase::Running => {}
                    Phase::Stopping => self.hang_up(&mut buffer),
                    Phase::Ended => self.end(&mut buffer),
                    Phase::Over => break,
                },
            }
        }
        let is_seen = self.viewer.as_ref().is_some_and(|it| it.stream.is_delivered());
        let last_output = (!is_seen).then(|| LastOutput {
            screen: last_screen(self.screen.screen()).into(),
            unseen: self.viewer.map(|it| (it.id, it.stream.remainder())),
        });
        Report { has_masked: self.masker.has_masked(), last_output }
    }

    fn attach(&mut self, attachment: Attachment) {
        let Resume { stream: id, first, size, .. } = attachment.resume.clone();
        let is_known =
            self.viewer.as_ref().is_some_and(|it| attachment.resume.continues(it.id.as_ref()));
        if !is_known && !first {
            let expired =
                Fault::new(ErrorCode::Expired, "the terminal has gone on without this client");
            return attachment.refuse(if self.viewer.is_some() { taken_over() } else { expired });
        }
        size.into_iter().for_each(|size| self.resize(size));
        let mut stream = match self.viewer.take() {
            Some(viewer) if is_known => viewer.stream,
            other => {
                other
                    .into_iter()
                    .for_each(|it| drop(tokio::spawn(it.stream.close(Some(taken_over())))));
                self.stream_from_screen()
            }
        };
        stream.accept(attachment);
        self.viewer = Some(Viewer { id: Some(id), stream });
    }

    /// A stream that begins by drawing the screen as it is now.
    fn stream_from_screen(&self) -> Stream {
        let screen = self.screen.screen();
        let buffer = if screen.alternate_screen() { "\x1b[?1049h" } else { "\x1b[?1049l" };
        let mut stream = Stream::new(RESUME_TIMEOUT);
        stream.send_data(format!("{buffer}{}", screen.state_formatted()));
        if self.has_ended {
            stream.send(Control::End);
        }
        stream
    }

    /// Takes the viewer's messages, up to the next keys.
    fn take_input(&mut self) {
        while self.keys.is_empty()
            && let Some(message) = self.viewer.as_mut().and_then(|it| it.stream.take())
        {
            match message {
                Message::Data(keys) => {
                    self.masker.note_typed(&keys);
                    (self.keys, self.used_at) = (keys, Instant::now());
                }
                Message::Control(Control::Resize(size)) => self.resize(size),
                Message::Control(_) => {}
            }
        }
    }

    fn resize(&mut self, size: TerminalSize) {
        let (rows, cols) = rows_and_cols(size);
        self.screen.set_size(rows, cols);
        let _ = self.pty.as_ref().map(|pty| pty.resize(size));
    }

    fn record(&mut self, output: &[u8]) {
        let masked = self.masker.push(output);
        self.show(masked);
        self.used_at = Instant::now();
        self.held_since = self.masker.is_holding().then_some(self.used_at);
    }

    fn show(&mut self, masked: Vec<u8>) {
        self.screen.process(&masked);
        if let Some(viewer) = &mut self.viewer {
            viewer.stream.send_data(masked);
        }
    }

    fn hang_up(&mut self, buffer: &mut [u8]) {
        let Some(pty) = self.pty.take() else { return };
        for _ in 0..MAX_DRAIN_READS {
            let len @ 1.. = pty.read_now(buffer) else { break };
            self.record(&buffer[..len]);
        }
    }

    fn end(&mut self, buffer: &mut [u8]) {
        self.hang_up(buffer);
        let rest = self.masker.finish();
        self.show(rest);
        self.viewer.iter_mut().for_each(|viewer| viewer.stream.send(Control::End));
        (self.has_ended, self.held_since) = (true, None);
    }
}

/// As lines, so that it clears nothing and fits a terminal of any height.
fn last_screen(screen: &vt100::Screen) -> String {
    screen.contents().trim_end().lines().flat_map(|line| [line, "\r\n"]).collect()
}

fn taken_over() -> Fault {
    Fault::new(ErrorCode::Conflict, "the terminal was attached somewhere else")
}

fn rows_and_cols(size: TerminalSize) -> (NonZeroU16, NonZeroU16) {
    let TerminalSize { cols, rows } = size.bounded();
    [rows, cols].map(|count| NonZeroU16::new(count).unwrap_or(NonZeroU16::MIN)).into()
}
