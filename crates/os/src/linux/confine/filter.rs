//! The seccomp filter, for the system calls that Landlock does not cover.

use libc::{
    BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_LD, BPF_RET, BPF_W, EACCES, ENOSYS,
    ENOTSUP, EPERM, SECCOMP_RET_ALLOW, SECCOMP_RET_ERRNO, SECCOMP_RET_USER_NOTIF, c_int, c_long,
    sock_filter,
};

use crate::confine::Rules;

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
/// `FS_IOC_SETFLAGS`, `FS_IOC_FSSETXATTR` and `FS_IOC_ENABLE_VERITY` change a file that is open for reading.
const CHANGING_IOCTLS: [u32; 3] = [0x4008_6602, 0x401c_5820, 0x4080_6685];

/// The legacy `chmod`, `chown` and `utime` calls, which only x86-64 has.
#[cfg(target_arch = "x86_64")]
const OLD_CALLS: [&[c_long]; 3] = [
    &[libc::SYS_chmod],
    &[libc::SYS_chown, libc::SYS_lchown],
    &[libc::SYS_utime, libc::SYS_utimes, libc::SYS_futimesat],
];
#[cfg(not(target_arch = "x86_64"))]
const OLD_CALLS: [&[c_long]; 3] = [&[]; 3];

const XATTR_CALLS: [c_long; 6] = [
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
];
/// Keyrings, other programs' shared memory and queues, and ways to bypass this filter.
const FORBIDDEN: [c_long; 18] = [
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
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
    libc::SYS_io_uring_setup,
    libc::SYS_bpf,
];

/// With these, a process whose network is blocked could act through one that is exempt.
const PROCESS_ACCESS_CALLS: [c_long; 3] =
    [libc::SYS_ptrace, libc::SYS_process_vm_writev, libc::SYS_pidfd_getfd];

type Block = Vec<sock_filter>;

pub fn program(rules: &Rules, local_sockets: bool) -> Block {
    let network = rules.network;
    let has_network_block = rules.network_block.is_some();
    let [old_chmod, old_chown, old_utime] = OLD_CALLS;
    let mut families = Vec::new();
    if local_sockets {
        families.push(libc::AF_UNIX);
    }
    if network {
        families.extend([libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]);
    }
    let families: Vec<_> = families.into_iter().map(c_int::cast_unsigned).collect();
    // One end of a pair of datagram sockets can still send to any path.
    let connected = [libc::SOCK_STREAM, libc::SOCK_SEQPACKET].map(c_int::cast_unsigned);
    let kind = vec![argument(1), statement(BPF_ALU | BPF_AND, 0xf)];
    let pairs =
        if local_sockets { allow() } else { choose(kind, &connected, allow(), fail(EACCES)) };

    let mut sockets = allow();
    if has_network_block {
        let local = [libc::AF_UNIX.cast_unsigned()];
        sockets = choose(Vec::new(), &local, sockets, return_action(SECCOMP_RET_USER_NOTIF));
    }

    let rules: [(&[c_long], Block); 10] = [
        (
            &[&[libc::SYS_fchmod, libc::SYS_fchmodat, libc::SYS_utimensat], old_chmod].concat(),
            return_action(SECCOMP_RET_USER_NOTIF),
        ),
        (&[&[FCHMODAT2], old_utime].concat(), fail(ENOSYS)),
        // A user can change no file's owner anyway, and `tar` and `cp -p` give up if told so.
        (&[&[libc::SYS_fchown, libc::SYS_fchownat], old_chown].concat(), fail(0)),
        (&XATTR_CALLS, fail(ENOTSUP)),
        (&FORBIDDEN, fail(EPERM)),
        (if has_network_block { &PROCESS_ACCESS_CALLS } else { &[] }, fail(EPERM)),
        (&[libc::SYS_socket], choose(vec![argument(0)], &families, sockets, fail(EACCES))),
        (&[libc::SYS_socketpair], pairs),
        (&[libc::SYS_ioctl], choose(vec![argument(1)], &CHANGING_IOCTLS, fail(EPERM), allow())),
        // Lowering another process's limits kills it as well as a signal does.
        (&[libc::SYS_prlimit64], choose(vec![argument(0)], &[0], allow(), fail(EPERM))),
    ];
    let number = load(0);
    let architecture = load(4);
    let mut program = vec![architecture, jump(BPF_JEQ, ARCHITECTURE.unwrap_or_default(), 1, 0)];
    program.extend(fail(ENOSYS));
    program.extend([number, jump(BPF_JGE, FIRST_UNKNOWN, 0, 1)]);
    program.extend(fail(ENOSYS));
    for (calls, block) in rules {
        program.extend(choose(
            Vec::new(),
            &Vec::from_iter(calls.iter().map(|&call| call as u32)),
            block,
            Vec::new(),
        ));
    }
    program.extend(allow());
    program
}

/// Runs `then` if the value that `loading` loads is among `values`, and else `otherwise`. `then`
/// must return; `otherwise` may fall through.
fn choose(mut loading: Block, values: &[u32], then: Block, otherwise: Block) -> Block {
    for (index, &value) in values.iter().enumerate() {
        loading.push(jump(BPF_JEQ, value, values.len() - index, 0));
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
