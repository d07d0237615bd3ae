//! The pipe on which the init says how the command has ended.
//!
//! A supervisor reads it itself. The helper's own exit would come too late, since the helper serves
//! whatever the command has left running.

use std::{
    env,
    io::{self, PipeReader, PipeWriter, Read, Write},
    os::{
        fd::{AsRawFd, FromRawFd, RawFd},
        unix::process::ExitStatusExt,
    },
    process::{Command, ExitStatus},
};

use rustix::io::{FdFlags, fcntl_setfd};
use tokio::{io::AsyncReadExt, net::unix::pipe};

/// Holds the number of the descriptor that a supervised helper inherits.
const VARIABLE: &str = "AC_AGENT_STATUS_FD";
/// A pipe passes so few bytes on in one piece.
const BYTES: usize = size_of::<i32>();

pub struct StatusReader(pipe::Receiver);

impl StatusReader {
    /// Also gives the end that the helper is to inherit. Drop it once the helper is spawned, and
    /// start no other program before then.
    pub fn for_helper(helper: &mut Command) -> io::Result<(Self, PipeWriter)> {
        let (reader, writer) = io::pipe()?;
        fcntl_setfd(&writer, FdFlags::empty())?;
        helper.env(VARIABLE, writer.as_raw_fd().to_string());
        Ok((Self(pipe::Receiver::from_owned_fd(reader.into())?), writer))
    }

    /// Gives `None` if the helper has ended without a word. It is cancel safe.
    pub async fn read(&mut self) -> Option<ExitStatus> {
        let mut raw = [0; BYTES];
        decode(self.0.read(&mut raw).await, raw)
    }
}

/// Takes the end that [`StatusReader::for_helper`] has passed. Call it only once.
#[expect(unsafe_code, reason = "std cannot take an inherited descriptor")]
pub fn inherited() -> io::Result<PipeWriter> {
    let number = env::var(VARIABLE).ok().and_then(|it| it.parse::<RawFd>().ok());
    let number = number.ok_or_else(|| io::Error::other("it has no supervisor"))?;
    // SAFETY: this fails for a number that is not open. The command must not inherit the pipe.
    super::check(unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) }.into())?;
    // SAFETY: it is open, and nothing else here owns it.
    Ok(unsafe { PipeWriter::from_raw_fd(number) })
}

pub fn write(mut pipe: &PipeWriter, raw_status: i32) {
    // Whoever would read it may be gone.
    let _ = pipe.write_all(&raw_status.to_ne_bytes());
}

pub fn read_blocking(mut pipe: PipeReader) -> Option<ExitStatus> {
    let mut raw = [0; BYTES];
    decode(pipe.read(&mut raw), raw)
}

/// An init that says nothing has been killed, and its command with it.
pub fn killed() -> ExitStatus {
    ExitStatus::from_raw(libc::SIGKILL)
}

fn decode(read: io::Result<usize>, raw: [u8; BYTES]) -> Option<ExitStatus> {
    read.is_ok_and(|len| len == BYTES).then(|| ExitStatus::from_raw(i32::from_ne_bytes(raw)))
}
