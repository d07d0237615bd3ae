//! Each transport past its limits, with the agent under a memory cap. `docs/limits.md` states them.

mod http;
mod link;
mod local;

use rustix::process::{Pid, Resource, Rlimit, prlimit};
use serde_json::{Value, json};

use crate::support::{Agent, Process, read};

/// It counts threads' stacks and room that is only reserved, so it is well above what is ever used.
const CAP: u64 = 640 << 20;

/// A process that dies if it takes more than [`CAP`].
struct Capped {
    pid: u32,
    peak_before: u64,
}

impl Capped {
    fn new(process: &Process) -> Self {
        let (pid, limit) = (process.pid(), Rlimit { current: Some(CAP), maximum: Some(CAP) });
        prlimit(Pid::from_raw(pid.cast_signed()), Resource::Data, limit).unwrap();
        Self { pid, peak_before: peak_mib(pid) }
    }

    fn agent(agent: &Agent) -> Self {
        Self::new(agent.process.as_ref().unwrap())
    }

    /// It is alive, and its resident memory has never grown by more than this.
    #[track_caller]
    fn grew_at_most(&self, mib: u64) {
        let growth = peak_mib(self.pid) - self.peak_before;
        assert!(growth <= mib, "it grew by {growth} MiB");
    }
}

fn peak_mib(pid: u32) -> u64 {
    let status = read(format!("/proc/{pid}/status"));
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).expect("it has died");
    line.trim().trim_end_matches(" kB").parse::<u64>().unwrap() >> 10
}

fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

/// An array of this many bytes, which would take over thirty times as many once parsed.
fn zeros(bytes: usize) -> String {
    format!("[{}0]", "0,".repeat(bytes / 2))
}

/// A JSON-RPC call of a tool that needs no capability, with this JSON among its arguments.
fn tool_call(argument: &str) -> String {
    let params = format!(r#"{{"name":"jobs_list","arguments":{{"limit":{argument}}}}}"#);
    format!(r#"{{"jsonrpc":"2.0","id":7,"method":"tools/call","params":{params}}}"#)
}

fn initialize(client_name: &str) -> Value {
    let client = json!({ "name": client_name, "version": "1" });
    let params =
        json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client });
    json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params })
}
