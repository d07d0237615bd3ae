//! The rules of the tools on files and databases, called with no agent.

#![cfg(target_os = "linux")]
#![expect(clippy::unwrap_used, reason = "a failed step should fail its test")]
#![allow(clippy::disallowed_methods, reason = "a test knows the trees that it removes")]

mod guards;
mod notes;
mod reading;
mod sqlite;
mod work_folder;
mod writing;

use std::fs;

use ac_verb_test::Machine;
use serde_json::{Value, json};

/// Tools that reach the folder `work`, from which each name here is taken.
struct Harness(Machine);

impl Harness {
    fn new() -> Self {
        let machine = Machine::new(ac_toolbox::verbs(), "policy.paths = ['~/work']");
        fs::create_dir(machine.path("work")).unwrap();
        Self(machine)
    }

    fn path(&self, name: &str) -> String {
        self.0.path("work").join(name).to_str().unwrap().trim_end_matches('/').into()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        self.0.write(&format!("work/{name}"), content)
    }

    fn call(&self, tool: &str, input: Value) -> Value {
        self.0.call(tool, self.resolved(input))
    }

    #[track_caller]
    fn ok(&self, tool: &str, input: Value) -> Value {
        self.0.ok(tool, self.resolved(input))
    }

    #[track_caller]
    fn text(&self, tool: &str, input: Value) -> String {
        self.ok(tool, input)["text"].as_str().unwrap().into()
    }

    #[track_caller]
    fn refuses(&self, tool: &str, input: Value, saying: &str) {
        self.0.refuses(tool, self.resolved(input), saying);
    }

    fn resolved(&self, mut input: Value) -> Value {
        if let Some(path) = input.get_mut("path") {
            *path = self.path(path.as_str().unwrap()).into();
        }
        input
    }
}

fn at(path: &str) -> Value {
    json!({ "path": path })
}

fn put(path: &str, content: &str) -> Value {
    json!({ "path": path, "content": content })
}

fn swap(path: &str, old: &str, new: &str) -> Value {
    json!({ "path": path, "old_text": old, "new_text": new })
}

fn find(path: &str, pattern: &str) -> Value {
    json!({ "path": path, "pattern": pattern })
}

fn utf16(text: &str, unit: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect()
}

/// It has a GitHub token's look.
fn fake_token() -> String {
    format!("ghp_{}", "a1B2".repeat(9))
}
