//! The duties of process 1: reaping orphans, and passing signals on.
//!
//! They run in a separate parent process, because waiting for any child here would steal the exit
//! statuses that tokio waits for.

use std::{
    io,
    mem::MaybeUninit,
    os::unix::process::ExitStatusExt,
    process::{self, ExitStatus},
    ptr::null_mut,
};

use rustix::process::{Pid, WaitOptions};

/// A terminal sends these to the whole process group, so the child has its own already.
const FROM_A_TERMINAL: [libc::c_int; 6] =
    [libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGWINCH];
/// A shell reports death by a signal as this plus its number. Process 1 cannot re-raise the signal.
const SIGNAL_EXIT_BASE: i32 = 128;

pub fn fork_if_first() -> io::Result<()> {
    if !rustix::process::getpid().is_init() {
        return Ok(());
    }
    let mut all = MaybeUninit::uninit();
    let mut inherited = MaybeUninit::uninit();
    // SAFETY: each set is written before it is read, and there is no other thread for `fork` to lose.
    unsafe {
        // An ignored SIGCHLD is inherited, and would have the kernel discard the child's status.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::sigfillset(all.as_mut_ptr());
        // Blocked before the fork, so that none is lost before the parent waits for them.
        libc::sigprocmask(libc::SIG_SETMASK, all.as_ptr(), inherited.as_mut_ptr());
        let forked = match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => Ok(()),
            child => reap_until_exit_of(child, all.assume_init_ref()),
        };
        libc::sigprocmask(libc::SIG_SETMASK, inherited.as_ptr(), null_mut());
        forked
    }
}

fn reap_until_exit_of(child: libc::pid_t, blocked: &libc::sigset_t) -> ! {
    loop {
        let mut info = MaybeUninit::uninit();
        // SAFETY: both pointers are valid, and the call fills `info` when it succeeds.
        let info = unsafe {
            if libc::sigwaitinfo(blocked, info.as_mut_ptr()) == -1 {
                continue;
            }
            info.assume_init()
        };
        if info.si_signo == libc::SIGCHLD {
            while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
                if Some(pid) == Pid::from_raw(child) {
                    let status = ExitStatus::from_raw(status.as_raw());
                    let by_signal = SIGNAL_EXIT_BASE + status.signal().unwrap_or_default();
                    process::exit(status.code().unwrap_or(by_signal));
                }
            }
        } else if info.si_code != libc::SI_KERNEL || !FROM_A_TERMINAL.contains(&info.si_signo) {
            // SAFETY: this takes any numbers. The child has not been reaped, so the id is its own.
            unsafe { libc::kill(child, info.si_signo) };
        }
    }
}
