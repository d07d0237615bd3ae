//! The tools on files, where they need an agent. `crates/toolbox/tests/` has their other rules.

mod guards;
mod notes;
mod reading;
#[path = "../../../../crates/toolbox/tests/tools/work_folder.rs"]
mod work_folder;
mod writing;

use std::fs;

use serde_json::{Value, json};

use crate::support::{World, assert_has};

const GROUPS: &str = "policy.allow = ['agent.tools.filesystem', 'agent.tools.logs', \
    'agent.tools.security', 'agent.tools.project', 'agent.tools.planning', 'agent.tools.policy']";

/// A machine whose tools reach `~/work`.
struct Harness(World);

impl Harness {
    fn new() -> Self {
        let harness = Self(World::with(&format!("{GROUPS}\npolicy.paths = ['~/work']")));
        fs::create_dir(harness.0.agent.path("work")).unwrap();
        harness
    }

    fn configure(&self, settings: &str) {
        self.0.agent.configure(&format!("{GROUPS}\n{settings}"));
    }

    fn path(&self, name: &str) -> String {
        self.0.agent.path("work").join(name).to_str().unwrap().trim_end_matches('/').into()
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        self.0.agent.write(&format!("work/{name}"), content)
    }

    /// An input's `path` is taken from `~/work`.
    fn call(&self, tool: &str, mut input: Value) -> Value {
        if let Some(path) = input.get_mut("path") {
            *path = self.path(path.as_str().unwrap()).into();
        }
        self.0.call_tool(tool, input)
    }

    #[track_caller]
    fn ok(&self, tool: &str, input: Value) -> Value {
        let answer = self.call(tool, input);
        assert_eq!(answer["ok"], true, "{tool}: {answer}");
        answer
    }

    #[track_caller]
    fn text(&self, tool: &str, input: Value) -> String {
        self.ok(tool, input)["text"].as_str().unwrap().into()
    }

    #[track_caller]
    fn refuses(&self, tool: &str, input: Value, saying: &str) {
        let answer = self.call(tool, input);
        assert_eq!(answer["ok"], false, "{tool}: {answer}");
        assert_has(answer.to_string(), saying);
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

/// It has a GitHub token's look.
fn fake_token() -> String {
    format!("ghp_{}", "a1B2".repeat(9))
}
