//! This computer's terminal, while it shows a job's.

use std::{
    convert::Infallible,
    io::{self, IsTerminal, Read, Write},
    mem,
    sync::Arc,
};

use ac_channel::Outgoing;
use ac_os::terminal::{self, RawMode, Resizes};
use ac_protocol::channel::Control;
use ac_terminal::output::{self, HeldNotes};
use tokio::sync::Notify;

use super::escape::Escape;

const READ_BYTES: usize = 4096;
/// Ctrl-D twice, since after an unfinished line the first only sends that line.
const END_OF_FILE: &[u8] = b"\x04\x04";
/// Undoes what a program may have left on: the alternate screen, a scrolling region, colours, a hidden
/// cursor, reports of the mouse, the focus and pastes, and other codes for keys. The cursor is saved
/// around the first two, since they would move it.
const RESET: &str = "\x1b7\x1b[?1049l\x1b7\x1b[r\x1b8\x1b[m\x1b[?25h\x1b[0 q\
                     \x1b[?1000;1002;1003;1004;1006;2004l\x1b[?1l\x1b>\x1b[>4;m";

/// Dropping it puts the terminal back as it was.
pub struct LocalScreen {
    outgoing: Outgoing,
    resizes: Resizes,
    /// In this order, so that the notes are printed to a terminal that is restored.
    taken: Option<(RawMode, HeldNotes)>,
}

/// While this lives, the window's title tells of an outage. A line of text would spoil the job's screen.
pub struct OutageTitle(());

impl OutageTitle {
    pub fn show() -> Self {
        // The old title is saved first.
        write_codes("\x1b[22;2t\x1b]2;ac-agent: reconnecting; press Enter, ~ and . to detach\x07");
        Self(())
    }
}

impl Drop for OutageTitle {
    fn drop(&mut self) {
        // It is emptied too, for a terminal that saves no titles.
        write_codes("\x1b]2;\x07\x1b[23;2t");
    }
}

impl LocalScreen {
    /// Starts to send the keys. `leave` is told when the user detaches.
    pub fn take_over(outgoing: Outgoing, leave: Arc<Notify>) -> io::Result<Self> {
        let resizes = Resizes::listen()?;
        let taken = output::has_terminal()
            .then(RawMode::enter)
            .transpose()?
            .map(|raw| (raw, HeldNotes::begin()));
        let (mut keys, is_typed) = (outgoing.clone(), taken.is_some());
        // A read of stdin cannot be cancelled, so it is left behind with its thread.
        std::thread::spawn(move || {
            if is_typed {
                let _ = send_typed(&mut keys);
                leave.notify_one();
            } else {
                let _ = keys.copy_from(io::stdin().chain(END_OF_FILE));
            }
        });
        Ok(Self { outgoing, resizes, taken })
    }

    /// Whether a person types into it.
    pub fn is_interactive(&self) -> bool {
        self.taken.is_some()
    }

    /// Restores the keyboard, and writes nothing, since the terminal takes no more output.
    pub fn abandon(mut self) {
        mem::forget((self.taken.take().map(|(_raw_mode, notes)| notes), self));
    }

    pub async fn send_resizes(&mut self) -> Infallible {
        let mut sent = None;
        loop {
            let size = terminal::size();
            if sent.replace(size) != Some(size) {
                let _ = self.outgoing.send(Control::Resize(size).into()).await;
            }
            self.resizes.recv().await;
        }
    }
}

impl Drop for LocalScreen {
    fn drop(&mut self) {
        write_codes(RESET);
    }
}

fn write_codes(codes: &str) {
    let mut stdout = io::stdout();
    if stdout.is_terminal() {
        let _ = stdout.write_all(codes.as_bytes()).and_then(|()| stdout.flush());
    }
}

/// Returns when the user detaches, or the terminal has closed.
fn send_typed(outgoing: &mut Outgoing) -> io::Result<()> {
    let (mut escape, mut buffer) = (Escape::default(), [0; READ_BYTES]);
    while let len @ 1.. = io::stdin().read(&mut buffer)? {
        let (keys, detaches) = escape.filter(&buffer[..len]);
        outgoing.write_all(&keys)?;
        if detaches {
            break;
        }
    }
    Ok(())
}
