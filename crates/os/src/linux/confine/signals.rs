//! Signals as a queue. The helpers block them all, and take them one at a time.

#![expect(unsafe_code, reason = "neither std nor rustix can block or wait for a signal")]

use std::{mem, ptr};

use rustix::process::Signal;

pub fn block_all() {
    // SAFETY: the set is valid. An ignored SIGCHLD would have the kernel discard exit statuses.
    unsafe {
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::sigprocmask(libc::SIG_SETMASK, &all(), ptr::null_mut());
    }
}

pub fn unblock_all() {
    // SAFETY: zeros are the empty set.
    unsafe { libc::sigprocmask(libc::SIG_SETMASK, &mem::zeroed(), ptr::null_mut()) };
}

pub fn next() -> Signal {
    loop {
        // SAFETY: the set is valid, and the details may be left out.
        let number = unsafe { libc::sigwaitinfo(&all(), ptr::null_mut()) };
        if let Some(signal) = Signal::from_named_raw(number) {
            return signal;
        }
    }
}

fn all() -> libc::sigset_t {
    // SAFETY: zeros are a valid set.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigfillset(&mut set);
        set
    }
}
