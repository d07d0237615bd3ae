//! The sandbox's first process. It builds the sandbox, starts the command, and reaps orphans.

use std::{
    io::{self, PipeWriter},
    net::Shutdown,
    os::{
        fd::AsFd,
        unix::{
            net::{UnixListener, UnixStream},
            process::CommandExt,
        },
    },
    process::{self, Command},
};

use rustix::{
    process::{DumpableBehavior, Pid, Signal, WaitOptions},
    thread::CapabilitySet,
};

use super::{
    close_stdio, filter, keep_capabilities, landlock, mounts, network, setup, signals, status,
};
use crate::{
    confine::{Backend, Helper, StartError},
    unix::{descendants, descriptors, pty},
};

/// The exit code of a command that could not be started, as in a shell.
const NOT_STARTED: i32 = 127;
/// What the kernel sends when the broker has died.
const BROKER_DIED: Signal = Signal::POWER;

pub fn main(helper: &Helper, broker: &UnixStream, status_pipe: &PipeWriter) -> ! {
    let (mut command, inbound) = prepare(helper.backend, broker)
        .unwrap_or_else(|error| give_up(helper, StartError::Sandbox(error), status_pipe));
    let child = command.spawn();
    let leader = child.map(|child| Pid::from_child(&child)).unwrap_or_else(|error| {
        let error = match filter::own_failure(&error) {
            Some(cause) => StartError::Sandbox(cause),
            None => StartError::Program(error),
        };
        give_up(helper, error, status_pipe)
    });
    close_stdio();
    inbound.into_iter().for_each(network::serve_inbound);
    loop {
        match signals::next() {
            Signal::CHILD => loop {
                match rustix::process::wait(WaitOptions::NOHANG) {
                    Ok(Some((pid, ended))) if pid == leader => {
                        status::write(status_pipe, ended.as_raw());
                        if !helper.is_supervised {
                            end_all(helper.backend);
                        }
                    }
                    Ok(Some(_)) => {}
                    Ok(None) => break,
                    Err(_) => {
                        let _ = broker.shutdown(Shutdown::Both);
                        process::exit(0)
                    }
                }
            },
            BROKER_DIED => end_all(helper.backend),
            signal if !helper.is_supervised => {
                let _ = rustix::process::kill_process_group(leader, signal);
            }
            _ => {}
        }
    }
}

#[expect(unsafe_code, reason = "only the command may be confined, between fork and exec")]
fn prepare(backend: Backend, broker: &UnixStream) -> io::Result<(Command, Option<UnixListener>)> {
    let mut ruleset = None;
    let mut inbound = None;
    // With no controlling terminal, the command cannot type into the owner's.
    rustix::process::setsid()?;
    let root = backend.has_mounts().then(mounts::new_root).transpose()?;
    let (rules, mut command) = setup::receive(broker)?;
    if let Some(root) = root {
        inbound = rules.inbound.as_deref().map(crate::unix::ipc::bind_blocking).transpose()?;
        mounts::enter(root, &rules)?;
        network::enter(broker)?;
    }
    // After the mounts, so that it is one of the command's own terminals.
    let terminal =
        rules.terminal.map(|size| pty::create_for_parent(&mut command, size)).transpose()?;
    if backend != Backend::Namespaces {
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        ruleset = Some(landlock::for_command(&rules, terminal)?);
    }
    keep_capabilities(CapabilitySet::empty())?;
    rustix::process::set_parent_process_death_signal(Some(BROKER_DIED))?;
    // The command may not read this process's memory, or act through it.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let program = filter::program(&rules);
    let broker = broker.try_clone()?;
    let confine = move || {
        signals::unblock_all();
        let confined = ruleset.iter().try_for_each(landlock::restrict_self);
        let listener = confined.and_then(|()| filter::install(&program));
        listener.and_then(|it| descriptors::send(&broker, it.as_fd())).map_err(filter::mark_as_own)
    };
    // SAFETY: the closure makes only system calls, and does not allocate.
    unsafe { command.process_group(0).pre_exec(confine) };
    Ok((command, inbound))
}

fn give_up(helper: &Helper, error: StartError, status_pipe: &PipeWriter) -> ! {
    (helper.start_failed)(error);
    status::write(status_pipe, NOT_STARTED << 8);
    process::exit(NOT_STARTED)
}

fn end_all(backend: Backend) -> ! {
    // The kernel kills the rest of a PID namespace when its first process exits.
    if backend != Backend::Namespaces {
        let this = rustix::process::getpid();
        while rustix::process::wait(WaitOptions::NOHANG).is_ok() {
            if descendants::kill(|process| process.pid == this).is_ok_and(|killed| killed > 0) {
                let _ = rustix::process::wait(WaitOptions::empty());
            }
        }
    }
    process::exit(0)
}
