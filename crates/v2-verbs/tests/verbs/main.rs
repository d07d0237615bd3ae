//! The scans' arithmetic and the verbs' rules for their input, called with no agent.

#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "a failed step should fail its test")]

mod claude;
mod publish;
mod transcripts;

use std::{fs, path::Path};

use ac_verb_test::Machine;

fn machine() -> Machine {
    Machine::new(ac_v2_verbs::verbs(), "")
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap()
}
