//! The thread that answers the system calls which the seccomp filter cannot decide by itself.
//!
//! A caller can change its memory and its descriptors while it waits. So the broker copies the
//! arguments, checks the copy, and makes the call itself. It lets a call continue only if the
//! decision rests on registers alone, or if the kernel will check the call again.

mod attributes;
mod caller;
mod connect;
mod drafts;
mod entries;
mod hard_links;
mod id_maps;
mod listeners;
mod names;
mod notifications;
mod open;
mod processes;
mod replace;
mod resolve;
mod sockets;
mod watches;

use std::{
    io,
    net::UdpSocket,
    os::unix::net::UnixStream,
    panic::{self, AssertUnwindSafe},
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    thread,
};

use rustix::{
    event::Timespec,
    io::{Errno, Result},
    process::Pid,
};

use self::{
    caller::Caller,
    drafts::Drafts,
    notifications::{Listener, Reply},
};
use crate::confine::{Access, Backend, Change, Guard, Rules, TreeLock, Verdict};
use crate::unix::descriptors;

/// Calls that wait, such as a `connect`, each take a thread.
const MAX_WAITING: usize = 2048;
const STACK_BYTES: usize = 512 << 10;
/// How often to look whether a draft has been closed, while no call comes.
const DRAFT_INTERVAL: Timespec = Timespec { tv_sec: 0, tv_nsec: 1_000_000 };

struct Broker {
    rules: Rules,
    guard: &'static dyn Guard,
    /// Held from the look at a path until the change, so that no other job's broker comes between.
    lock: &'static TreeLock,
    init: Pid,
    listener: Arc<Listener>,
    drafts: Drafts,
    hard_links: hard_links::HardLinks,
    terminals: open::Terminals,
    sockets: sockets::Sockets,
    resolvers: names::Resolvers,
    instances: watches::Instances,
}

/// Whose a path is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Area {
    /// The owner's, so the guard decides.
    Owners,
    /// The command's own, or one that a read-only mount protects.
    Unguarded,
    /// Only Landlock protects it, and Landlock does not hold the broker.
    Forbidden,
}

/// Starts to serve the listener that arrives on the socket. None does if the start has failed.
///
/// Publish the drafts once the command has ended.
pub fn start(
    rules: Rules,
    guard: &'static dyn Guard,
    init: Pid,
    name_server: Option<UdpSocket>,
    socket: &UnixStream,
) -> io::Result<Drafts> {
    let owners = rules.paths.iter().filter(|it| *it.1 == Access::Write).map(|it| it.0);
    let shared = owners.filter(|_| rules.lock_file.is_some());
    let lock = TreeLock::open(&rules.lock_file.clone().unwrap_or_default(), shared)?;
    let lock = &*Box::leak(Box::new(lock));
    let drafts = Drafts::new(guard, lock);
    crate::process::allow_many_files();
    if let Some(name_server) = name_server {
        spawn(move || names::serve(name_server, guard))?;
    }
    let Some(listener) = descriptors::receive(socket) else { return Ok(drafts) };
    let mut broker = Broker {
        rules,
        guard,
        lock,
        init,
        listener: Listener::new(listener).into(),
        drafts: drafts.clone(),
        hard_links: Default::default(),
        terminals: Default::default(),
        sockets: sockets::Sockets::new(),
        resolvers: Default::default(),
        instances: Default::default(),
    };
    spawn(move || broker.serve())?;
    Ok(drafts)
}

impl Broker {
    fn serve(&mut self) {
        while let Some(call) = self.listener.receive() {
            let caller = Caller::new(&call, self.rules.backend);
            // Without the broker, none of the command's processes could write a file again.
            let reply = match panic::catch_unwind(AssertUnwindSafe(|| self.answer(&caller))) {
                // Programs expect to be refused a file, and many give up on a read-only disk.
                Ok(Err(Errno::ROFS)) => Err(Errno::ACCESS),
                answered => answered.unwrap_or(Err(Errno::IO)),
            };
            self.listener.reply(&caller.call, reply);
            while self.drafts.publish_closed() && self.listener.stays_idle(&DRAFT_INTERVAL) {}
        }
    }

    fn answer(&mut self, caller: &Caller) -> Result<Reply> {
        // Git opens `/dev/null` when it starts, so it finds whatever was closed before then.
        self.drafts.publish_closed();
        let [a, b, c, _, e, f] = caller.call.args;
        match caller.call.number {
            libc::SYS_socket => self.socket(caller, a as i32, b as i32, c as i32),
            libc::SYS_connect => self.connect(caller, a as i32, b, c as u32),
            libc::SYS_listen => self.listen(caller, a as i32, b as i32),
            #[cfg(target_arch = "x86_64")]
            libc::SYS_inotify_init => self.create_instance(0),
            libc::SYS_inotify_init1 => self.create_instance(a as u32),
            libc::SYS_inotify_add_watch => self.add_watch(caller, a as i32, b, c as u32),
            libc::SYS_sendto => self.send_to(caller, a as i32, e, f as u32),
            libc::SYS_recvfrom => self.name_sender(caller, a as i32, || Ok(e)),
            libc::SYS_recvmsg => self.name_sender(caller, a as i32, || caller.pointer(b)),
            _ => (self.open(caller))
                .or_else(|| self.change_entry(caller))
                .or_else(|| self.change_attributes(caller))
                .unwrap_or_else(|| self.act_on_process(caller)),
        }
    }

    fn has_namespaces(&self) -> bool {
        self.rules.backend == Backend::Namespaces
    }

    fn area(&self, path: &Path) -> Area {
        match self.rules.access(path) {
            Access::Write => Area::Owners,
            Access::Private(_) => Area::Unguarded,
            _ if self.has_namespaces() => Area::Unguarded,
            _ => Area::Forbidden,
        }
    }

    /// Asks the guard, if the path is the owner's. A denial is an error.
    fn permit(&self, path: &Path, change: Change<'_>) -> Result<Verdict> {
        let verdict = match self.area(path) {
            Area::Owners => self.guard.check(path, change),
            Area::Unguarded => Verdict::Allow,
            Area::Forbidden => Verdict::Deny,
        };
        if verdict == Verdict::Deny { Err(Errno::ACCESS) } else { Ok(verdict) }
    }

    /// Answers from another thread, so that a call which waits holds up no other.
    fn answer_later(
        &self,
        caller: &Caller,
        work: impl FnOnce() -> Result<Reply> + Send + 'static,
    ) -> Result<Reply> {
        let (listener, call) = (self.listener.clone(), caller.call);
        spawn(move || listener.reply(&call, work())).map(|()| Reply::Later)
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    struct Counted;
    impl Drop for Counted {
        fn drop(&mut self) {
            WAITING.fetch_sub(1, Ordering::Relaxed);
        }
    }
    let (earlier, counted) = (WAITING.fetch_add(1, Ordering::Relaxed), Counted);
    if earlier >= MAX_WAITING {
        return Err(Errno::NOBUFS);
    }
    let thread = thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
        let _counted = counted;
        work();
    });
    thread.map(drop).map_err(errno)
}

fn errno(error: io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::IO)
}

fn checked(result: libc::c_int) -> Result<libc::c_int> {
    if result < 0 { Err(errno(io::Error::last_os_error())) } else { Ok(result) }
}
