//! The seccomp filter. It refuses some system calls, and sends others to the broker.

use std::{
    io,
    os::fd::{FromRawFd, OwnedFd},
};

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, EACCES, ENOSYS,
    EPERM, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF, c_int, c_long,
    sock_filter,
};

use super::landlock::{self, SCOPES_ABI, SOCKET_PATH_ABI};
use crate::confine::{Backend, Rules};

/// As `AUDIT_ARCH_*` names it. Both are little-endian, which [`argument`] counts on.
pub const ARCHITECTURE: Option<u32> = cfg_select! {
    target_arch = "x86_64" => Some(0xC000_003E),
    target_arch = "aarch64" => Some(0xC000_00B7),
    _ => None,
};
/// Calls from this number on are newer than this filter. They get `ENOSYS`, and a C library falls
/// back.
const FIRST_UNKNOWN: u32 = 463;
const FCHMODAT2: c_long = 452;
/// `FS_IOC_SETFLAGS`, `FS_IOC_FSSETXATTR` and `FS_IOC_ENABLE_VERITY` change a file that is open for
/// reading. `FIOSETOWN` and `SIOCSPGRP` aim a socket's signals, and `TIOCSTI` types into a terminal.
const FORBIDDEN_IOCTLS: [c_int; 6] =
    [0x4008_6602, 0x401c_5820, 0x4080_6685, 0x8901, 0x8902, 0x5412];
const F_SETOWN_EX: c_int = 15;
pub const OPENS_TO_WRITE: c_int = libc::O_WRONLY | libc::O_RDWR | libc::O_CREAT | libc::O_TRUNC;
/// Added to an error's number, to tell a failure of the sandbox from one of `exec`.
const OWN_ERRORS: i32 = 1 << 16;

/// The calls that only x86-64 has, each beside a newer one that also takes a folder.
#[cfg(target_arch = "x86_64")]
mod old {
    use libc::*;
    pub const OPEN: &[c_long] = &[SYS_open];
    pub const CHANGES: &[c_long] = &[
        SYS_creat,
        SYS_chmod,
        SYS_chown,
        SYS_lchown,
        SYS_rename,
        SYS_renameat,
        SYS_link,
        SYS_symlink,
        SYS_mknod,
        SYS_utime,
        SYS_utimes,
        SYS_futimesat,
    ];
    pub const ENTRIES: &[c_long] = &[SYS_mkdir, SYS_rmdir, SYS_unlink];
    pub const WATCHES: &[c_long] = &[SYS_inotify_init];
}
#[cfg(not(target_arch = "x86_64"))]
mod old {
    pub const OPEN: &[libc::c_long] = &[];
    pub const CHANGES: &[libc::c_long] = &[super::RENAMEAT];
    pub const ENTRIES: &[libc::c_long] = &[];
    pub const WATCHES: &[libc::c_long] = &[];
}
/// Its number on 64-bit ARM, for which libc does not name it.
pub const RENAMEAT: c_long = cfg_select! {
    target_arch = "x86_64" => libc::SYS_renameat,
    _ => 38,
};

/// These can change a file through a hard link, or put one among git's settings.
const CHANGES: [c_long; 16] = [
    libc::SYS_truncate,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    libc::SYS_renameat2,
    libc::SYS_linkat,
    libc::SYS_symlinkat,
    libc::SYS_mknodat,
];
/// Keyrings, and ways to bypass this filter. A mount would give a file a second path.
const FORBIDDEN: [c_long; 12] = [
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_io_uring_setup,
    libc::SYS_bpf,
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_open_tree,
    libc::SYS_move_mount,
    libc::SYS_fsopen,
    libc::SYS_mount_setattr,
];
/// With no IPC namespace, these would reach other programs' memory and queues.
const SHARED_IPC: [c_long; 13] = [
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
];
/// These act on the process that their first argument names, or on the caller if that is 0.
const SCHEDULING: [c_long; 5] = [
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];
const SIGNALS: [c_long; 5] = [
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];
/// With these, a process whose network is blocked could act through one that is exempt.
const PROCESS_ACCESS: [c_long; 3] =
    [libc::SYS_ptrace, libc::SYS_process_vm_writev, libc::SYS_pidfd_getfd];

type Block = Vec<sock_filter>;
type Table = Vec<(Vec<c_long>, Block)>;

pub fn program(rules: &Rules) -> Block {
    // A send with this flag would connect a socket, unseen by the broker.
    let send = |flags, rest| if_any(flags, libc::MSG_FASTOPEN, fail(libc::EOPNOTSUPP), rest);
    // With no network of its own, a send that names its peer may be a DNS query.
    let addressed = if rules.backend == Backend::Landlock { notify() } else { allow() };
    let open = |flags| {
        let reading = match rules.backend {
            // The file may be in `/proc`, where only the broker can tell whose a process is.
            Backend::Landlock => if_any(flags, libc::O_DIRECTORY | libc::O_PATH, allow(), notify()),
            _ => allow(),
        };
        if_any(flags, OPENS_TO_WRITE, notify(), reading)
    };
    let mut table: Table = vec![
        (vec![libc::SYS_openat], open(2)),
        (old::OPEN.into(), open(1)),
        ([&CHANGES, old::CHANGES, &[libc::SYS_connect, libc::SYS_listen]].concat(), notify()),
        (vec![FCHMODAT2, libc::SYS_openat2], fail(ENOSYS)),
        (FORBIDDEN.into(), fail(EPERM)),
        (vec![libc::SYS_ioctl], if_in(1, &FORBIDDEN_IOCTLS, fail(EPERM), allow())),
        (vec![libc::SYS_sendto], send(3, if_in(5, &[0], allow(), addressed))),
        (vec![libc::SYS_sendmmsg], send(3, allow())),
        (vec![libc::SYS_sendmsg], send(2, allow())),
    ];
    if rules.network_block.is_some() {
        table.push((PROCESS_ACCESS.into(), fail(EPERM)));
    }
    if rules.backend == Backend::Landlock {
        table.extend(without_namespaces(landlock::abi()));
    } else {
        let internet = if rules.network_block.is_some() { notify() } else { allow() };
        table.push((vec![libc::SYS_socket], by_family(allow(), internet, allow())));
    }
    let (number, architecture) = (load(0), load(4));
    let mut program = vec![architecture, jump(BPF_JEQ, ARCHITECTURE.unwrap_or_default(), 1, 0)];
    program.extend(fail(ENOSYS));
    program.extend([number, jump(BPF_JGE, FIRST_UNKNOWN, 0, 1)]);
    program.extend(fail(ENOSYS));
    for (calls, block) in table {
        let calls: Vec<_> = calls.iter().map(|&call| call as c_int).collect();
        program.extend(choose(Vec::new(), &calls, block, Vec::new()));
    }
    program.extend(allow());
    program
}

/// What namespaces would keep apart, and this version of Landlock does not.
fn without_namespaces(abi: i64) -> Table {
    // A datagram socket can send to any path, even if it is one of a pair.
    let kind = vec![argument(1), statement(BPF_ALU | BPF_AND, 0xf)];
    let connected = [libc::SOCK_STREAM, libc::SOCK_SEQPACKET];
    let local = |then| match abi {
        SOCKET_PATH_ABI.. => then,
        _ => choose(kind.clone(), &connected, then, fail(EACCES)),
    };
    let netlink = if_in(2, &[libc::NETLINK_ROUTE], allow(), fail(EACCES));
    let entries = [libc::SYS_mkdirat, libc::SYS_unlinkat];
    let mut table = vec![
        (
            [&entries, old::ENTRIES, &[libc::SYS_setpriority, libc::SYS_ioprio_set]].concat(),
            notify(),
        ),
        (SHARED_IPC.into(), fail(EPERM)),
        (
            [&[libc::SYS_inotify_init1, libc::SYS_inotify_add_watch], old::WATCHES].concat(),
            notify(),
        ),
        (vec![libc::SYS_fanotify_init], fail(EPERM)),
        (SCHEDULING.into(), if_in(0, &[0], allow(), notify())),
        (vec![libc::SYS_socket], by_family(local(notify()), notify(), netlink)),
        (vec![libc::SYS_socketpair], local(allow())),
        // These are the two ways in which musl reads a DNS answer.
        (vec![libc::SYS_recvfrom], if_in(5, &[0], allow(), notify())),
        (vec![libc::SYS_recvmsg], if_in(2, &[0], notify(), allow())),
        // The broker could no longer read the caller's arguments.
        (vec![libc::SYS_prctl], if_in(0, &[libc::PR_SET_DUMPABLE], fail(0), allow())),
    ];
    if abi < SCOPES_ABI {
        let owner = if_in(1, &[F_SETOWN_EX], fail(EPERM), allow());
        table.extend([
            (SIGNALS.into(), notify()),
            (vec![libc::SYS_pidfd_send_signal], fail(ENOSYS)),
            (vec![libc::SYS_fcntl], if_in(1, &[libc::F_SETOWN], notify(), owner)),
        ]);
    }
    table
}

/// Installs a filter in this process, and returns its listener. It does not allocate.
#[expect(unsafe_code, reason = "rustix has no seccomp")]
pub fn install(program: &[sock_filter]) -> io::Result<OwnedFd> {
    let program =
        libc::sock_fprog { len: program.len() as u16, filter: program.as_ptr().cast_mut() };
    // Older kernels would otherwise turn a processor feature off, and slow every program down.
    let usual = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    let install = |flags: libc::c_ulong| {
        let operation = libc::SECCOMP_SET_MODE_FILTER;
        // SAFETY: the kernel only reads the program, and the descriptor that it returns is new.
        unsafe {
            let listener = libc::syscall(libc::SYS_seccomp, operation, flags, &raw const program);
            Ok(OwnedFd::from_raw_fd(super::check(listener)? as i32))
        }
    };
    // From Linux 5.19, a signal need not interrupt a call that the broker has begun.
    install(usual | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV)
        .or_else(|_: io::Error| install(usual))
}

/// Only an error's number gets from a child to its parent.
pub fn mark_as_own(error: io::Error) -> io::Error {
    io::Error::from_raw_os_error(OWN_ERRORS + error.raw_os_error().unwrap_or_default())
}

pub fn own_failure(error: &io::Error) -> Option<io::Error> {
    let number = error.raw_os_error().filter(|&number| number >= OWN_ERRORS)? - OWN_ERRORS;
    Some(super::context("the kernel refused a filter")(io::Error::from_raw_os_error(number)))
}

fn by_family(local: Block, internet: Block, netlink: Block) -> Block {
    let rest = if_in(0, &[libc::AF_NETLINK], netlink, fail(libc::EAFNOSUPPORT));
    let rest = if_in(0, &[libc::AF_INET, libc::AF_INET6], internet, rest);
    if_in(0, &[libc::AF_UNIX], local, rest)
}

fn if_in(index: u32, values: &[c_int], then: Block, otherwise: Block) -> Block {
    choose(vec![argument(index)], values, then, otherwise)
}

fn if_any(index: u32, bits: c_int, then: Block, otherwise: Block) -> Block {
    let masked = vec![argument(index), statement(BPF_ALU | BPF_AND, bits.cast_unsigned())];
    choose(masked, &[0], otherwise, then)
}

/// Runs `then` if the value that `loading` loads is among `values`, and else `otherwise`. `then`
/// must return; `otherwise` may fall through.
fn choose(mut loading: Block, values: &[c_int], then: Block, otherwise: Block) -> Block {
    for (index, &value) in values.iter().enumerate() {
        loading.push(jump(BPF_JEQ, value.cast_unsigned(), values.len() - index, 0));
    }
    loading.push(statement(BPF_JMP, then.len() as u32));
    [loading, then, otherwise].concat()
}

/// The low half of an argument, which is all that the kernel reads of an `int`.
fn argument(index: u32) -> sock_filter {
    load(16 + 8 * index)
}

fn load(offset: u32) -> sock_filter {
    statement(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn allow() -> Block {
    return_action(SECCOMP_RET_ALLOW)
}

fn notify() -> Block {
    return_action(SECCOMP_RET_USER_NOTIF)
}

fn fail(errno: c_int) -> Block {
    return_action(SECCOMP_RET_ERRNO | errno.cast_unsigned())
}

fn return_action(action: u32) -> Block {
    vec![statement(BPF_RET, action)]
}

fn statement(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn jump(test: u32, k: u32, if_true: usize, if_false: usize) -> sock_filter {
    sock_filter { code: (BPF_JMP | test) as u16, jt: if_true as u8, jf: if_false as u8, k }
}
