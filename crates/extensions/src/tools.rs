//! A server's tools, restricted by its manifest, and the verbs that call them.

use std::{collections::HashMap, sync::Arc};

use ac_catalog::{Declaration, InputSchema};
use ac_protocol::{ErrorCode, Fault};
use ac_verb::{Idempotency, Requirement, invalid};
use rmcp::model::{ContentBlock, Tool};
use schemars::{JsonSchema, Schema};
use serde::Serialize;
use serde_json::{Map, Value};

use crate::{
    Extension, Verb,
    extension::CONVERSATION,
    manifest::{Manifest, ToolRules},
};

/// The longest name that the strictest clients accept.
const MAX_TOOL_NAME_BYTES: usize = 64;
const MAX_DESCRIPTION_CHARS: usize = 4000;

/// One tool that callers are offered.
#[derive(Debug, Clone)]
pub struct OfferedTool {
    pub name: String,
    /// The server's name for it.
    pub original: String,
    description: String,
    schema: Map<String, Value>,
    rules: ToolRules,
}

/// What a tool gave.
#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Output {
    /// MCP's blocks of text, images and resources.
    #[schemars(with = "Vec<Value>")]
    pub content: Vec<ContentBlock>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub structured_content: Option<Value>,
}

impl OfferedTool {
    /// Returns the tools to offer. Everything that the manifest names must exist, or a mistyped
    /// restriction would silently not apply.
    pub fn all(manifest: &Manifest, tools: &[Tool]) -> Result<Vec<Self>, String> {
        let find = |name: &str| {
            tools
                .iter()
                .find(|tool| tool.name == name)
                .ok_or(format!("its server has no tool {name}"))
        };
        let mut offered = Vec::new();
        for (name, rules) in &manifest.tools {
            offered.push(Self::new(
                name,
                find(rules.from.as_ref().unwrap_or(name))?,
                rules.clone(),
            )?);
        }
        // Hooks are not offered, or a caller could read and write any named agent's memory.
        let hooks = [&manifest.memory.recall, &manifest.memory.capture].into_iter().flatten();
        let hooks = hooks.map(|name| find(name)).collect::<Result<Vec<_>, _>>()?;
        let listed: Vec<_> = offered.iter().map(|it| it.original.clone()).collect();
        for tool in tools.iter().filter(|_| !manifest.only_listed) {
            if !listed.iter().any(|name| tool.name == *name) && !hooks.contains(&tool) {
                offered.push(Self::new(&tool.name, tool, ToolRules::default())?);
            }
        }
        match manifest
            .schedules
            .iter()
            .flat_map(|it| &it.tool)
            .find(|name| offered.iter().all(|it| it.name != **name))
        {
            Some(name) => Err(format!("a schedule names the tool {name}, which is not offered")),
            None => Ok(offered),
        }
    }

    pub fn check(&self, arguments: &Map<String, Value>) -> Result<(), Fault> {
        if let Some(allowed) = &self.rules.arguments
            && let Some(name) = arguments.keys().find(|name| !allowed.contains(name))
        {
            return Err(invalid(format!("unknown field `{name:.64}`; expected {allowed:?}")));
        }
        for (name, value) in arguments.iter().filter(|(name, _)| self.rules.urls.contains(name)) {
            // The server's parser may differ from ours, so the text itself must start plainly.
            let text = value
                .as_str()
                .filter(|it| ["http://", "https://"].iter().any(|start| it.starts_with(start)));
            let url = text.and_then(|text| url::Url::parse(text).ok());
            if url.is_none_or(|url| !url.username().is_empty() || url.password().is_some()) {
                return Err(invalid(format!(
                    "`{name}` must be an http:// or https:// URL with no user in it"
                )));
            }
        }
        Ok(())
    }

    fn new(name: &str, tool: &Tool, rules: ToolRules) -> Result<Self, String> {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        {
            return Err(format!(
                "the tool {name:.64?} needs a plain name; give it one with `from`"
            ));
        }
        let mut schema = (*tool.input_schema).clone();
        let properties = schema.get("properties").and_then(Value::as_object);
        let mut named = rules.arguments.iter().flatten().chain(&rules.urls);
        if let Some(unknown) = named.find(|it| !properties.is_some_and(|all| all.contains_key(*it)))
        {
            return Err(format!("the tool {name} has no argument {unknown}"));
        }
        match (&rules.arguments, schema.get_mut("properties").and_then(Value::as_object_mut)) {
            (Some(allowed), Some(properties)) => properties.retain(|key, _| allowed.contains(key)),
            // Naming no arguments at all is how a server says that it takes any.
            (None, None) => drop(schema.entry("additionalProperties").or_insert(true.into())),
            _ => {}
        }
        let description = tool.description.as_deref().unwrap_or(name);
        let description = format!("{description:.MAX_DESCRIPTION_CHARS$}");
        Ok(Self { name: name.into(), original: tool.name.to_string(), description, schema, rules })
    }
}

impl Output {
    pub fn text(&self) -> String {
        let texts = self.content.iter().filter_map(|block| Some(block.as_text()?.text.as_str()));
        texts.collect::<Vec<_>>().join("\n")
    }
}

pub fn verbs(extension: &Arc<Extension>) -> impl Iterator<Item = Verb> {
    extension.tools.iter().map(|tool| {
        // Only the manifest counts here, since the server's own hints are not trusted.
        let ToolRules { read_only, replay_safe, .. } = tool.rules;
        let idempotency =
            if read_only || replay_safe { Idempotency::Safe } else { Idempotency::Recorded };
        let (name, known_as) = names(&extension.name, tool);
        let requirement = Requirement::Capability(extension.capability());
        let bound = (extension.clone(), tool.clone());
        let call = move |context: crate::Context, arguments| {
            let (extension, tool) = bound.clone();
            async move { extension.serve(&context, &tool, arguments).await }
        };
        let mut verb = Verb::new(&name, requirement, idempotency, call)
            .known_as(&known_as)
            .about(&tool.description);
        let schema = Schema::from(tool.schema.clone());
        if extension.manifest.per_conversation {
            let mut full = schema.clone();
            if let Some(Value::Object(fields)) = full.get_mut("properties") {
                fields.insert(CONVERSATION.into(), true.into());
            }
            verb.full_input = Some(InputSchema::new(move || full));
        }
        verb.input = InputSchema::new(move || schema);
        if read_only { verb } else { verb.changing().destructive() }
    })
}

/// Returns the declaration that a console assumes for any extension's verb, since it does not know
/// a machine's extensions.
pub fn declaration() -> Declaration {
    let call = async |_: crate::Context, _: Map<String, Value>| Ok(());
    Verb::new("", Requirement::Capability(String::new()), Idempotency::Recorded, call).declaration()
}

/// Refuses two tools that callers could not tell apart.
pub fn check_names(
    built_in: &[Declaration],
    extensions: impl Iterator<Item = Extension>,
) -> Result<(), Fault> {
    let mut taken: HashMap<_, _> = built_in
        .iter()
        .map(|verb| (verb.tool.clone(), format!("the agent's own {}", verb.name)))
        .collect();
    for Extension { name: owner, source, tools, .. } in extensions {
        for tool in &tools {
            let (name, known_as) = names(&owner, tool);
            let this = format!("{name} of {}", source.display());
            if known_as.len() > MAX_TOOL_NAME_BYTES {
                return Err(invalid(format!(
                    "{this} has too long a name; give it a shorter one with `from`"
                )));
            } else if let Some(other) = taken.insert(known_as.clone(), this.clone()) {
                return Err(collision(&known_as, &other, &this));
            }
        }
    }
    Ok(())
}

pub fn collision(name: &str, one: &str, other: &str) -> Fault {
    Fault::new(
        ErrorCode::Conflict,
        format!("both {one} and {other} have the name {name}; rename one"),
    )
}

/// Returns a tool's verb name, and its name for MCP clients.
fn names(owner: &str, tool: &OfferedTool) -> (String, String) {
    (format!("{owner}:{}", tool.name), format!("{owner}__{}", tool.name).replace(['.', '-'], "_"))
}
