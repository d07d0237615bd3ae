//! Keeping this process's inherited signal settings and descriptors from its children.

#![expect(unsafe_code, reason = "std can neither set a signal's action nor list descriptors")]

use std::{fs, mem, ptr};

use libc::c_int;

/// Linux's last. Asking about a number that a system lacks only fails.
const LAST_SIGNAL: c_int = 64;
/// When a handler of one of these returns, the step that raised the signal raises it again.
const RECURRING: [c_int; 6] =
    [libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV, libc::SIGTTIN, libc::SIGTTOU];
const FIRST_AFTER_STDIO: c_int = 3;

/// Replaces each ignored or blocked signal with a handler that does nothing.
///
/// `exec` keeps a signal ignored or blocked, but resets a handler. So this process stays protected,
/// and its children get the defaults.
pub fn reset_signals() {
    extern "C" fn do_nothing(_: c_int) {}

    // SAFETY: zeros are a valid set and a valid action, and the handler is async-signal-safe.
    unsafe {
        let mut blocked = mem::zeroed();
        libc::pthread_sigmask(libc::SIG_BLOCK, ptr::null(), &mut blocked);
        // std ignores SIGPIPE, and itself resets that in each child.
        for signal in (1..=LAST_SIGNAL).filter(|&signal| signal != libc::SIGPIPE) {
            let mut action: libc::sigaction = mem::zeroed();
            if libc::sigaction(signal, ptr::null(), &mut action) == -1 {
                continue;
            }
            let has_no_effect = match action.sa_sigaction {
                libc::SIG_IGN => true,
                libc::SIG_DFL => libc::sigismember(&blocked, signal) == 1,
                _ => false,
            };
            if has_no_effect {
                action.sa_flags = libc::SA_RESTART;
                action.sa_sigaction = if RECURRING.contains(&signal) {
                    libc::SIG_DFL
                } else {
                    do_nothing as extern "C" fn(c_int) as libc::sighandler_t
                };
                libc::sigaction(signal, &action, ptr::null_mut());
            }
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &blocked, ptr::null_mut());
    }
}

/// Ends this process by a signal, with no core dump.
pub fn die_by(signal: c_int) {
    use rustix::process::{Resource, Rlimit, setrlimit};
    let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    // A handler that the kernel pipes dumps to would ignore the limit.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
    // SAFETY: zeros are a valid set, and the other calls take any numbers.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::pthread_sigmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut());
        libc::raise(signal);
    }
}

#[cfg(target_os = "macos")]
pub fn ignore_requests_to_stop() {
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
        // SAFETY: ignoring a signal runs no code.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
}

/// Sets close-on-exec on inherited descriptors. They stay open here, since whoever passed one may
/// be waiting on it or holding a lock through it.
pub fn close_descriptors_on_exec() {
    let folder = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let descriptors = entries.filter_map(|entry| entry.file_name().to_str()?.parse::<c_int>().ok());
    for descriptor in descriptors.filter(|&number| number >= FIRST_AFTER_STDIO) {
        // SAFETY: this sets one flag, and fails for a number that is not open.
        unsafe { libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC) };
    }
}
