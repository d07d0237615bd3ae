//! `exec.claude`: what it takes.

use serde_json::{Value, json};

use super::machine;

#[test]
fn a_bad_prompt_or_model_is_refused() {
    let machine = machine();
    machine.write("repos/app/.git", "");
    let refuses = |field: &str, value: Value, saying: &str| {
        let mut input = json!({ "repo": "app", "prompt": "true" });
        input[field] = value;
        assert_eq!(machine.refuses("exec.claude", input, saying), "invalid");
    };
    refuses("prompt", json!(""), "empty");
    refuses("prompt", json!("x".repeat(8193)), "8 KiB");
    refuses("prompt", json!("é".repeat(4097)), "8 KiB");
    refuses("prompt", json!("a\rb"), "control character");
    refuses("prompt", json!("a\0"), "control character");
    refuses("prompt", json!(7), "string");
    for model in ["", "two words", &"m".repeat(65)] {
        refuses("model", json!(model), "model");
    }
}
