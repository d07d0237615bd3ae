use std::{
    io,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    process::Command,
    time::Duration,
};

use ac_protocol::channel::TerminalSize;
use rustix::{
    fs::{Mode, OFlags},
    io::FdFlags,
    process,
    pty::{self, OpenptFlags},
    termios::{self, InputModes, OptionalActions, Winsize},
};
use tokio::io::{Interest, unix::AsyncFd};

use super::descriptors;

/// Far longer than a sandbox takes to build.
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);

pub struct PendingPty(UnixStream);

pub struct Pty {
    master: AsyncFd<OwnedFd>,
    /// Without it, the master would fail whenever no program has the terminal open.
    _slave: OwnedFd,
}

impl PendingPty {
    pub fn for_command(command: &mut Command, size: TerminalSize) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        create(command, size, &theirs).map(|_| Self(ours))
    }

    pub fn for_helper(helper: &mut Command) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        helper.stdin(OwnedFd::from(theirs));
        Ok(Self(ours))
    }

    #[expect(unsafe_code, reason = "tokio cannot know that the descriptor stays the same")]
    pub fn wait(self) -> io::Result<Pty> {
        // macOS refuses this once the other end is closed, and then nothing is left to wait for.
        let _ = self.0.set_read_timeout(Some(HELPER_TIMEOUT));
        let next = || descriptors::receive(&self.0).ok_or(io::ErrorKind::BrokenPipe);
        let (master, slave) = (next()?, next()?);
        rustix::io::ioctl_fionbio(&master, true)?;
        let interest = Interest::READABLE | Interest::WRITABLE;
        // SAFETY: an `OwnedFd` owns its descriptor, and never changes it.
        let master = unsafe { AsyncFd::register_with_interest(master, interest) }?;
        Ok(Pty { master, _slave: slave })
    }
}

impl Pty {
    pub async fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = |master: &OwnedFd| Ok(rustix::io::read(master, &mut *buffer)?);
        self.master.async_io(Interest::READABLE, read).await
    }

    pub fn read_now(&self, buffer: &mut [u8]) -> usize {
        rustix::io::read(&self.master, buffer).unwrap_or(0)
    }

    pub async fn write(&self, keys: &[u8]) -> io::Result<usize> {
        let write = |master: &OwnedFd| Ok(rustix::io::write(master, keys)?);
        self.master.async_io(Interest::WRITABLE, write).await
    }

    pub fn resize(&self, size: TerminalSize) -> io::Result<()> {
        set_size(&self.master, size)
    }
}

/// Gives a helper's command a terminal, and returns the command's end of it.
pub fn create_for_parent(command: &mut Command, size: TerminalSize) -> io::Result<OwnedFd> {
    create(command, size, &io::stdin().as_fd().try_clone_to_owned()?.into())
}

#[expect(unsafe_code, reason = "a session is begun between fork and exec")]
fn create(
    command: &mut Command,
    size: TerminalSize,
    supervisor: &UnixStream,
) -> io::Result<OwnedFd> {
    let master = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY)?;
    rustix::io::fcntl_setfd(&master, FdFlags::CLOEXEC)?;
    pty::grantpt(&master)?;
    pty::unlockpt(&master)?;
    let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
    let slave = rustix::fs::open(pty::ptsname(&master, [])?, flags, Mode::empty())?;
    set_size(&slave, size)?;
    let mut settings = termios::tcgetattr(&slave)?;
    // Backspace then erases a whole character.
    settings.input_modes |= InputModes::IUTF8;
    termios::tcsetattr(&slave, OptionalActions::Now, &settings)?;
    descriptors::send(supervisor, master.as_fd())?;
    descriptors::send(supervisor, slave.as_fd())?;
    command.stdin(slave.try_clone()?).stdout(slave.try_clone()?).stderr(slave.try_clone()?);
    // SAFETY: the closure makes only system calls, and by then the terminal is descriptor 0.
    unsafe {
        command.pre_exec(|| {
            // The leader of a group cannot begin a session, so it first rejoins its parent's.
            process::setpgid(None, Some(process::getpgid(process::getppid())?))?;
            process::setsid()?;
            Ok(process::ioctl_tiocsctty(BorrowedFd::borrow_raw(0))?)
        })
    };
    Ok(slave)
}

fn set_size(terminal: impl AsFd, size: TerminalSize) -> io::Result<()> {
    let TerminalSize { cols, rows } = size.bounded();
    let size = Winsize { ws_col: cols, ws_row: rows, ws_xpixel: 0, ws_ypixel: 0 };
    Ok(termios::tcsetwinsize(terminal, size)?)
}
