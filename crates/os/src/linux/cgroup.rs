//! A job's limits as a cgroup v2.
//!
//! A cgroup that holds processes cannot give controllers to children, so a job's cgroup goes beside
//! the agent's own, under the nearest ancestor that this user may write. Only controllers that are
//! already enabled there count: systemd would disable one that we enabled, and lift the limit.

use std::{
    fs::{self, File},
    io,
    os::unix::process::CommandExt,
    path::{Component, Path, PathBuf},
    process::Command,
};

use ac_protocol::resources::{ResourceLimits, ResourceUsage};
use rustix::fs::Access;

use crate::{
    limits::{Cgroup, LimitEvents, Resource, Unenforceable},
    tree::JobTag,
};

/// The kernel's default period, of which `cpu.max` gives a share.
const CPU_PERIOD_MICROS: u64 = 100_000;
/// How deep the cgroups that a job has made inside its own are removed.
const MAX_NESTING: usize = 16;

/// One of the cgroups from this process's own up to the top.
struct Ancestor {
    path: PathBuf,
    /// This user may create a cgroup in it, and move a process there.
    is_writable: bool,
    /// The controllers that its children get.
    controllers: String,
}

pub fn check(resources: &[Resource]) -> Result<(), Unenforceable> {
    choose_parent(&ancestors(), resources).map(drop)
}

pub fn create(tag: JobTag, limits: ResourceLimits) -> Result<Cgroup, Unenforceable> {
    let resources = Resource::limited_by(limits);
    let ancestors = ancestors();
    let (left, above) = ancestors.split_at(choose_parent(&ancestors, &resources)?);
    // Or asking for a limit would free a job from those that the owner has set on the service.
    let limits = left.iter().fold(limits, |limits, it| limits.within(read_limits(&it.path)));
    let path = above[0].path.join(name(tag));
    match fs::create_dir(&path).and_then(|()| write_limits(&path, limits)) {
        Ok(()) => Ok(Cgroup { path, limits }),
        Err(error) => {
            let _ = fs::remove_dir(&path);
            let reason = format!("the cgroup {} cannot be set up: {error}", path.display());
            Err(Unenforceable { resources, reason, fix: "correct that".into() })
        }
    }
}

pub fn remove(tag: JobTag) -> io::Result<()> {
    let paths = own_cgroups().into_iter().map(|parent| parent.join(name(tag)));
    paths.filter(|path| path.exists()).try_for_each(|path| {
        // Linux has this file from 5.14 on. The job's tag finds its processes too.
        let _ = set(&path, "cgroup.kill", 1);
        remove_nested(&path, MAX_NESTING)
    })
}

#[expect(unsafe_code, reason = "std cannot start a child in a cgroup")]
pub fn join_on_exec(command: &mut Command, cgroup: &Path) -> io::Result<()> {
    let members = File::options().write(true).open(cgroup.join("cgroup.procs"))?;
    // 0 stands for the process that writes it.
    let join = move || Ok(rustix::io::write(&members, b"0").map(drop)?);
    // SAFETY: the closure makes one async-signal-safe system call and does not allocate.
    unsafe { command.pre_exec(join) };
    Ok(())
}

pub fn events(cgroup: &Path) -> LimitEvents {
    let memory = read(cgroup, "memory.events");
    LimitEvents {
        oom_kills: counter(&memory, "oom_kill").unwrap_or(0),
        memory_exhausted: counter(&memory, "oom").unwrap_or(0),
        refused_processes: counter(&read(cgroup, "pids.events"), "max").unwrap_or(0),
    }
}

pub fn usage(cgroup: &Path) -> Option<ResourceUsage> {
    let peak = read(cgroup, "memory.peak").trim().parse().ok()?;
    Some(ResourceUsage::new(peak, counter(&read(cgroup, "cpu.stat"), "usage_usec")? / 1000))
}

pub fn machine_oom_kills() -> Option<u64> {
    counter(&fs::read_to_string("/proc/vmstat").ok()?, "oom_kill")
}

/// Returns the index of the nearest ancestor that can hold a cgroup with all of `resources`.
fn choose_parent(ancestors: &[Ancestor], resources: &[Resource]) -> Result<usize, Unenforceable> {
    let lacking = |ancestor: &Ancestor| -> Vec<Resource> {
        let has = |it| ancestor.controllers.split_whitespace().any(|name| name == controller(it));
        resources.iter().copied().filter(|&resource| !has(resource)).collect()
    };
    let writable = ancestors.iter().enumerate().filter(|(_, it)| it.is_writable);
    let best = writable.map(|(index, it)| (index, lacking(it))).min_by_key(|(_, it)| it.len());
    let refuse = |resources: &[Resource], reason: String, fix: &str| {
        Err(Unenforceable { resources: resources.into(), reason, fix: fix.into() })
    };
    let names = |resources: &[Resource]| {
        resources.iter().map(|&it| controller(it)).collect::<Vec<_>>().join(" or ")
    };
    match (best, ancestors.last()) {
        (Some((index, missing)), _) if missing.is_empty() => Ok(index),
        (_, None) => refuse(resources, "cgroup v2 is not mounted".into(), FIX_HIERARCHY),
        (None, _) => refuse(resources, "the agent may not create a cgroup".into(), FIX_SERVICE),
        (Some((_, missing)), Some(top)) if missing.iter().all(|it| lacking(top).contains(it)) => {
            let reason = format!("cgroup v2 has no {} controller enabled", names(&missing));
            refuse(&missing, reason, FIX_HIERARCHY)
        }
        (Some((_, missing)), _) => {
            let reason = format!("no {} controller is delegated to the agent", names(&missing));
            refuse(&missing, reason, FIX_DELEGATION)
        }
    }
}

const FIX_HIERARCHY: &str = "run `ac-agent install` on a system that uses only cgroup v2, and if \
    that is not enough add `Delegate=cpu memory pids` with `sudo systemctl edit user@.service`";
const FIX_SERVICE: &str =
    "run the agent as a service with `ac-agent install`, or limit its container as a whole";
const FIX_DELEGATION: &str = "run `ac-agent install` again, and if that is not enough add \
    `Delegate=cpu memory pids` with `sudo systemctl edit user@.service` and reboot";

fn controller(resource: Resource) -> &'static str {
    match resource {
        Resource::Memory => "memory",
        Resource::Cpu => "cpu",
        Resource::Processes => "pids",
    }
}

fn name(tag: JobTag) -> String {
    format!("ac-agent-job-{tag}")
}

fn ancestors() -> Vec<Ancestor> {
    let can_write = |path: &Path| rustix::fs::access(path, Access::WRITE_OK).is_ok();
    let describe = |path: PathBuf| Ancestor {
        is_writable: can_write(&path) && can_write(&path.join("cgroup.procs")),
        controllers: read(&path, "cgroup.subtree_control"),
        path,
    };
    own_cgroups().into_iter().map(describe).collect()
}

fn own_cgroups() -> Vec<PathBuf> {
    let this = Path::new("/proc/self");
    locate(&read(this, "cgroup"), &read(this, "mountinfo")).unwrap_or_default()
}

/// Returns the folders of a process's cgroup and of its ancestors, nearest first.
fn locate(membership: &str, mountinfo: &str) -> Option<Vec<PathBuf>> {
    let own = Path::new(membership.lines().find_map(|line| line.strip_prefix("0::"))?);
    // A later mount can cover an earlier one.
    mountinfo.lines().rev().filter(|line| line.contains(" - cgroup2 ")).find_map(|line| {
        let mut fields = line.split(' ').skip(3);
        let (root, mount_point) = (fields.next()?, Path::new(fields.next()?));
        let below = own.strip_prefix(root).ok()?;
        // A cgroup outside this process's cgroup namespace begins with `..`.
        let is_inside = below.components().all(|part| matches!(part, Component::Normal(_)));
        is_inside.then(|| below.ancestors().map(|path| mount_point.join(path)).collect())
    })
}

fn read_limits(cgroup: &Path) -> ResourceLimits {
    let number = |file| read(cgroup, file).trim().parse().ok();
    let cpu = read(cgroup, "cpu.max");
    let millicpus = cpu.trim().split_once(' ').and_then(|(quota, period)| {
        quota.parse::<u64>().ok()?.saturating_mul(1000).checked_div(period.parse().ok()?)
    });
    ResourceLimits::new(number("memory.max"), millicpus, number("pids.max"))
}

fn write_limits(cgroup: &Path, limits: ResourceLimits) -> io::Result<()> {
    if let Some(bytes) = limits.memory_bytes {
        set(cgroup, "memory.max", bytes)?;
        // A kernel that does not count swap lacks the file, which matters only if there is swap.
        let has_swap = || read(Path::new("/proc"), "swaps").lines().count() > 1;
        if cgroup.join("memory.swap.max").exists() || has_swap() {
            set(cgroup, "memory.swap.max", 0)?;
        }
    }
    if let Some(millicpus) = limits.millicpus {
        let quota = millicpus.saturating_mul(CPU_PERIOD_MICROS / 1000);
        set(cgroup, "cpu.max", format_args!("{quota} {CPU_PERIOD_MICROS}"))?;
    }
    limits.processes.map_or(Ok(()), |count| set(cgroup, "pids.max", count))
}

fn remove_nested(cgroup: &Path, depth_left: usize) -> io::Result<()> {
    for entry in fs::read_dir(cgroup)? {
        let entry = entry?;
        if depth_left > 0 && entry.file_type()?.is_dir() {
            remove_nested(&entry.path(), depth_left - 1)?;
        }
    }
    fs::remove_dir(cgroup)
}

fn set(cgroup: &Path, file: &str, value: impl ToString) -> io::Result<()> {
    fs::write(cgroup.join(file), value.to_string())
        .map_err(|error| io::Error::new(error.kind(), format!("{file}: {error}")))
}

/// Returns a file's text. A file that a kernel or a controller lacks reads as empty.
fn read(folder: &Path, file: &str) -> String {
    String::from_utf8_lossy(&fs::read(folder.join(file)).unwrap_or_default()).into_owned()
}

/// Finds a number in lines of `key number`.
fn counter(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(levels: &[(bool, &str)], resources: &[Resource]) -> Result<usize, Unenforceable> {
        let ancestor = |&(is_writable, controllers): &(bool, &str)| Ancestor {
            path: PathBuf::new(),
            is_writable,
            controllers: controllers.into(),
        };
        choose_parent(&levels.iter().map(ancestor).collect::<Vec<_>>(), resources)
    }

    #[test]
    fn the_parent_is_the_nearest_writable_ancestor_with_every_controller() {
        let levels = [(true, ""), (true, "memory pids\n"), (true, "cpuset cpu memory pids\n")];
        assert_eq!(choose(&levels, &[Resource::Memory]), Ok(1));
        assert_eq!(choose(&levels, &Resource::ALL), Ok(2));
    }

    #[test]
    fn a_refusal_names_what_is_missing_and_why() {
        let refusal = |levels: &[_]| choose(levels, &Resource::ALL).unwrap_err().to_string();
        let top = (false, "cpu memory pids");
        assert_eq!(
            refusal(&[(true, ""), (true, "cpuset memory pids"), top]),
            "this machine cannot limit a job's CPU time (no cpu controller is delegated to the agent)"
        );
        assert!(refusal(&[(false, ""), top]).contains("may not create a cgroup"));
        assert!(refusal(&[(true, "")]).contains("has no memory or cpu or pids controller"));
        assert!(refusal(&[]).contains("not mounted"));
    }

    #[test]
    fn a_cgroup_is_found_below_the_mount_that_shows_it() {
        let mount = |root| format!("1 2 0:3 {root} /cg rw shared:4 - cgroup2 cgroup2 rw\n");
        let paths = |paths: &[&str]| Some(paths.iter().map(PathBuf::from).collect());
        assert_eq!(locate("4:cpu:/x\n0::/a/b\n", &mount("/")), paths(&["/cg/a/b", "/cg/a", "/cg"]));
        assert_eq!(locate("0::/a/b\n", &mount("/a")), paths(&["/cg/b", "/cg"]));
        assert_eq!(locate("0::/../b\n", &mount("/")), None);
        assert_eq!(locate("0::/\n", "1 2 0:3 / /cg rw - cgroup cgroup rw,cpu\n"), None);
    }

    #[test]
    fn a_counter_is_found_by_its_whole_key() {
        assert_eq!(counter("oom_kill 2\noom 7\n", "oom"), Some(7));
        assert_eq!(counter("oom_kill 2\n", "oom"), None);
    }
}
