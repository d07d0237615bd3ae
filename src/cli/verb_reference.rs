//! The verb reference, written from the declarations.

use std::collections::BTreeMap;

use ac_catalog::alternatives;
use ac_config::EXEC_CLAUDE;
use ac_core_verbs::{Registry, Verb};
use ac_verb::{Idempotency, Requirement};
use serde_json::{Value, json};

const INTRODUCTION: &str = "\
# Verbs

`ac-agent verbs` prints this page from the verbs' declarations, and `ac-agent verbs --json` prints
their JSON Schemas. Call a verb with `ac-agent console call MACHINE VERB JSON`, or at its route in the
[legacy API](legacy-api.md), where a `{field}` in the path is that field of the input. An answer is
`{\"ok\": true}` with the output's fields, or `{\"ok\": false, \"error\": …, \"code\": …}`. A field whose
name ends in `?` may be absent. A verb with side effects refuses a field that is not listed here.
\"Role\" is the least [role](people.md#roles) that the console asks of a caller.";

pub fn as_json(verbs: &Registry) -> Value {
    let describe = |verb: &Verb| {
        let route =
            verb.route.as_ref().map(|it| json!({ "method": it.method.as_str(), "path": it.path }));
        json!({
            "name": verb.name,
            "tool": verb.tool,
            "about": verb.about,
            "capabilities": verb.need.capabilities(),
            "role": verb.role,
        "sideEffects": verb.has_side_effects(),
            "features": BTreeMap::from_iter(verb.features.iter().copied()),
            "replaySafe": verb.idempotency == Idempotency::Safe,
            "route": route,
            "maxInputBytes": verb.max_input,
            "input": verb.input.get(),
            "output": (verb.output_schema)(),
        })
    };
    verbs.all().iter().map(|verb| describe(verb)).collect()
}

pub fn as_markdown(verbs: &Registry) -> String {
    let verbs = verbs.all();
    let mut lines = vec![INTRODUCTION.to_owned(), String::new()];
    lines.extend(
        ["| Verb | Route | Needs | Role | When it is resent |", "| --- | --- | --- | --- | --- |"]
            .map(String::from),
    );
    lines.extend(verbs.iter().map(|verb| summary(verb)));
    for verb in &verbs {
        lines.push(format!("\n## {}\n\n{}", verb.name, verb.about));
        for (title, schema) in
            [("Input", verb.input.get().clone()), ("Output", (verb.output_schema)())]
        {
            let rows = fields("", schema.as_value());
            if !rows.is_empty() {
                lines.push(format!("\n| {title} | Type | Meaning |\n| --- | --- | --- |"));
                lines.extend(rows);
            }
        }
    }
    lines.join("\n")
}

fn summary(verb: &Verb) -> String {
    let route = verb.route.as_ref().map(|route| format!("`{} {}`", route.method, route.path));
    let need = match &verb.need {
        Requirement::OwnJobs if route.is_some() => {
            format!("nothing; at its route, `{EXEC_CLAUDE}`")
        }
        Requirement::OwnJobs => "nothing".into(),
        Requirement::Owner => "the machine's owner".into(),
        Requirement::Console => "the console itself".into(),
        Requirement::ByInput { .. } if verb.family() == "extensions" => {
            "`agent.extension.<name>`".into()
        }
        Requirement::ByInput { .. } if verb.family() == "sessions" => {
            "`agent.exec.<runtime>`".into()
        }
        Requirement::ByInput { offered, .. } if offered.is_empty() => "what started the job".into(),
        Requirement::ByInput { .. } if verb.family() == "jobs" => {
            "`agent.exec.<runtime>` or `agent.exec.command`, as the input says".into()
        }
        need => format!("`{}`", need.capabilities().join("` or `")),
    };
    let idempotency = match verb.idempotency {
        Idempotency::Safe => "runs again",
        Idempotency::Recorded => "the stored answer",
        Idempotency::Job => "the same job",
    };
    let name = &verb.name;
    let anchor = name.replace('.', "");
    format!(
        "| [`{name}`](#{anchor}) | {} | {need} | {} | {idempotency} |",
        route.unwrap_or_default(),
        verb.role
    )
}

/// A table row for each field of an object, and for those within it.
fn fields(prefix: &str, schema: &Value) -> Vec<String> {
    let mut rows: Vec<_> = alternatives(schema).flat_map(|it| fields(prefix, it)).collect();
    for (name, field) in schema["properties"].as_object().into_iter().flatten() {
        let required = schema["required"].as_array().is_some_and(|all| all.contains(&json!(name)));
        let meaning = field["description"]
            .as_str()
            .unwrap_or_default()
            .replace('\n', " ")
            .replace('|', "\\|");
        let mark = if required { "" } else { "?" };
        rows.push(format!("| `{prefix}{name}{mark}` | {} | {meaning} |", type_of(field)));
        // A job has many fields, which the protocol's specification lists once.
        if !matches!(name.as_str(), "job" | "jobs") {
            rows.extend(fields(&format!("{prefix}{name}."), field));
            rows.extend(fields(&format!("{prefix}{name}[]."), &field["items"]));
        }
    }
    rows
}

fn type_of(schema: &Value) -> String {
    let literal =
        |value: &Value| format!("`{}`", value.as_str().map_or(value.to_string(), String::from));
    let mut names: Vec<_> = match (&schema["const"], &schema["enum"], &schema["type"]) {
        (Value::Null, Value::Array(values), _) => values.iter().map(literal).collect(),
        (Value::Null, _, Value::String(name)) if name == "array" => {
            vec![format!("array of {}", type_of(&schema["items"]))]
        }
        (Value::Null, _, Value::String(name)) => vec![name.clone()],
        (Value::Null, _, Value::Array(names)) => {
            names.iter().flat_map(Value::as_str).map(String::from).collect()
        }
        (Value::Null, ..) => alternatives(schema).map(type_of).collect(),
        (constant, ..) => vec![literal(constant)],
    };
    names.dedup();
    if names.is_empty() { "any".into() } else { names.join(", ") }
}
