//! Finding processes and their descendants in the process table, and stopping them.

use std::{collections::HashMap, io};

use rustix::process::{Pid, Signal};

use super::{native::Process, process::signal_for};
use crate::{
    process::Stop,
    tree::{JobTag, TAG_VARIABLE},
};

/// The processes that `is_root` picks and all their descendants, without this one.
pub fn find(is_root: impl Fn(&Process) -> bool) -> io::Result<Vec<Process>> {
    let mut found = Vec::new();
    let mut children = HashMap::<_, Vec<_>>::new();
    for process in Process::all()? {
        if is_root(&process) {
            found.push(process);
        } else {
            children.entry(process.parent).or_default().push(process);
        }
    }
    let mut visited = 0;
    while let Some(parent) = found.get(visited) {
        found.extend(children.remove(&Some(parent.pid)).unwrap_or_default());
        visited += 1;
    }
    found.retain(|process| process.pid != rustix::process::getpid());
    Ok(found)
}

pub fn ids_without(processes: &[Process], left_out: Pid) -> Vec<u32> {
    let others = processes.iter().filter(|process| process.pid != left_out);
    others.map(|process| process.pid.as_raw_pid().cast_unsigned()).collect()
}

pub fn end(processes: &[Process], how: Stop) {
    for process in processes {
        process.signal(signal_for(how));
        // A stopped process would not handle SIGTERM until it was continued.
        process.signal(Signal::CONT);
    }
}

/// Kills the processes that [`find`] returns, and counts them.
pub fn kill(is_root: impl Fn(&Process) -> bool) -> io::Result<usize> {
    Ok(find(is_root)?.iter().filter(|process| process.signal(Signal::KILL)).count())
}

/// Whether one of these NUL-separated variables is the tag.
pub fn has_tag(environment: &[u8], tag: JobTag) -> bool {
    let variable = format!("{TAG_VARIABLE}={tag}");
    environment.split(|&byte| byte == 0).any(|it| it == variable.as_bytes())
}
