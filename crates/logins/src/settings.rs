//! A runtime's settings files, and the servers that they name.
//!
//! Each server and each secret has an **account**: a known provider's name, or else the name of the
//! table that it is in. A secret goes only to the servers of its own account.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use regex::Regex;
use serde_json::{Map, Value};

use crate::{
    McpServers, Plan, Server, SettingsFile, StoreError, document::name_ends_with, mcp,
    providers::Provider,
};

/// Tables that belong to the account of the table around them.
const INNER_TABLES: [&str; 5] = ["auth", "env", "options", "token", "tokens"];
/// What Claude Code and Codex record about other projects, and the ends of the owner's keys.
const PRIVATE_TABLES: [&str; 2] = ["customApiKeyResponses", "githubRepoPaths"];
const MCP_PREFIX: &str = "mcp ";

pub struct Settings<'a> {
    pub plan: &'a Plan,
    pub documents: Vec<(&'a SettingsFile, Value)>,
    pub mcp: McpServers,
    /// The servers that the owner has set up, by account.
    pub servers: BTreeMap<String, Vec<Server>>,
    /// The variables that the files take a value from, each with the place that names it.
    pub references: Vec<(String, Place)>,
    /// The variables that they give to a local MCP server that the policy names.
    pub program_variables: BTreeSet<String>,
}

/// Where a table is in its file.
#[derive(Debug, Clone, Default)]
pub struct Place {
    /// As a JSON Pointer.
    pub pointer: String,
    pub account: String,
    /// Its fields are HTTP headers.
    pub is_headers: bool,
    /// The header that it is the value of, for a reference.
    pub header: Option<String>,
    /// It is part of the settings of a local MCP server.
    is_program: bool,
    /// The account is settled for all the tables inside.
    is_settled: bool,
}

impl<'a> Settings<'a> {
    pub fn load(plan: &'a Plan, wanted: fn(&SettingsFile) -> bool) -> Result<Self, StoreError> {
        let mut settings = Self {
            plan,
            documents: Vec::new(),
            mcp: McpServers::new(&plan.mcp_servers),
            servers: BTreeMap::new(),
            references: Vec::new(),
            program_variables: BTreeSet::new(),
        };
        for file in plan.files.iter().filter(|file| wanted(file)) {
            if let Some(mut document) = file.store.read()? {
                settings.add(&mut document);
                settings.documents.push((file, document));
            }
        }
        Ok(settings)
    }

    /// Takes out what a job is not to have, and records the servers in the rest.
    pub fn add(&mut self, document: &mut Value) {
        if let Some(top) = document.as_object_mut() {
            top.retain(|name, _| !PRIVATE_TABLES.contains(&name.as_str()));
            if let Some(Value::Object(projects)) = top.get_mut("projects") {
                projects.retain(|path, _| self.plan.directory.as_os_str() == path.as_str());
                for project in projects.values_mut() {
                    self.mcp.apply(&self.plan.mcp_servers, project);
                }
            }
        }
        self.mcp.apply(&self.plan.mcp_servers, document);
        each_table(document, &self.top(), &mut |place, table| self.record(place, table));
    }

    pub fn top(&self) -> Place {
        Place { account: self.plan.provider.clone(), ..Place::default() }
    }

    pub fn servers_of(&self, account: &str) -> &[Server] {
        self.servers.get(account).map_or(&[], Vec::as_slice)
    }

    /// The remote MCP server that is on and has this address.
    pub fn mcp_server_at(&self, url: &str) -> Option<Server> {
        let mut accounts = self.servers.iter().filter(|it| it.0.starts_with(MCP_PREFIX));
        Server::of(url).filter(|server| accounts.any(|(_, own)| own.contains(server)))
    }

    /// Whether a table is part of a local MCP server that the policy names, which needs its secrets.
    pub fn is_named_program(&self, place: &Place) -> bool {
        let name = place.account.strip_prefix(MCP_PREFIX);
        place.is_program && name.is_some_and(|name| mcp::is_named(&self.plan.mcp_servers, name))
    }

    /// Whether a field is the address of an MCP server that is on, which must stay as it is.
    pub fn is_named_server_address(&self, place: &Place, field: &str) -> bool {
        place.account.starts_with(MCP_PREFIX) && name_ends_with(field, &["url"])
    }

    pub fn key_variables(&self) -> BTreeSet<String> {
        let has_server = |account: &str| {
            Provider::named(account).is_some() || !self.servers_of(account).is_empty()
        };
        let used = self.references.iter().filter(|(_, place)| has_server(&place.account));
        used.map(|(name, _)| name.clone()).collect()
    }

    fn record(&mut self, place: &Place, table: &Map<String, Value>) {
        if self.is_named_program(place) {
            let texts = table.values().filter_map(Value::as_str);
            self.program_variables
                .extend(texts.filter_map(|it| reference("", it)).map(String::from));
            return;
        }
        let is_mcp = place.account.starts_with(MCP_PREFIX);
        for (name, text) in table.iter().filter_map(|(name, it)| Some((name, it.as_str()?))) {
            // With this, Codex sends its own login to the table's server.
            let account = match table.get("requires_openai_auth") {
                Some(Value::Bool(true)) if name == "base_url" => "openai".into(),
                _ => place.account_of(name),
            };
            if account != place.account && name == "base_url" {
                self.servers.entry(place.account.clone()).or_default().extend(Server::of(text));
            }
            let ending = if is_mcp && !is_variable(name) { "url" } else { "baseurl" };
            // A project's own `API_BASE_URL` has no account. It must not count, as it may be local.
            if name_ends_with(name, &[ending]) && !account.is_empty() {
                self.servers.entry(account.clone()).or_default().extend(Server::of(text));
            }
            let is_for_key = place.is_headers || is_secret_name(name) || names_variable(name);
            let mut referenced = reference(name, text).filter(|_| is_for_key);
            if place.pointer.ends_with("/env_http_headers") {
                referenced = Some(text);
            } else if name == "provider" && text == "custom" {
                // Hermes gives this key to an endpoint that has no other.
                referenced = Some("OPENAI_API_KEY").filter(|_| !table.contains_key("api_key"));
            }
            let header = place.is_headers.then(|| name.to_ascii_lowercase());
            let place = Place { account, header, ..place.clone() };
            self.references.extend(referenced.map(|variable| (variable.into(), place)));
        }
    }
}

impl Place {
    /// A variable belongs to the provider that it is named after, or to no account.
    pub fn account_of(&self, field: &str) -> String {
        match is_variable(field) && !self.is_headers {
            true if self.is_settled || self.is_inside_provider_table() => self.account.clone(),
            true => Provider::of_variable(field).map_or("", Provider::name).into(),
            false => self.account.clone(),
        }
    }

    /// Kimi lets a provider's table have variables of its own.
    fn is_inside_provider_table(&self) -> bool {
        self.pointer.starts_with("/providers/")
    }

    fn inner(&self, name: &str, value: &Value) -> Self {
        let pointer = format!("{}/{}", self.pointer, name.replace('~', "~0").replace('/', "~1"));
        let is_headers = name_ends_with(name, &["headers"]);
        let mut inner = Self { pointer, is_headers, ..self.clone() };
        if self.is_settled || is_headers || INNER_TABLES.contains(&name) {
            return inner;
        }
        let is_server = mcp::TABLES.iter().any(|it| self.pointer.ends_with(&format!("/{it}")));
        let provider =
            Provider::named(name).or_else(|| Provider::named(value["provider"].as_str()?));
        inner.is_program = is_server && value.get("command").is_some();
        inner.is_settled = is_server || provider.is_some();
        inner.account = match provider {
            _ if is_server => format!("{MCP_PREFIX}{name}"),
            Some(provider) => provider.name().into(),
            None if name.parse::<usize>().is_ok() => format!("{}/{name}", self.account),
            None => name.into(),
        };
        inner
    }
}

/// Calls `visit` for each table of a document, the outer ones first.
pub fn each_table(
    value: &mut Value,
    place: &Place,
    visit: &mut impl FnMut(&Place, &mut Map<String, Value>),
) {
    match value {
        Value::Object(table) => {
            visit(place, table);
            for (name, inner) in table.iter_mut().filter(|it| it.1.is_object() || it.1.is_array()) {
                each_table(inner, &place.inner(name, inner), visit);
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                each_table(item, &place.inner(&index.to_string(), item), visit);
            }
        }
        _ => {}
    }
}

pub fn is_secret_name(name: &str) -> bool {
    let endings = [
        "auth",
        "authorization",
        "cookie",
        "credentials",
        "key",
        "pass",
        "passphrase",
        "password",
        "secret",
        "token",
    ];
    let is_secret_variable = name.ends_with("_PAT") || ac_config::masking::is_secret_name(name);
    name_ends_with(name, &endings) || is_variable(name) && is_secret_variable
}

fn is_variable(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
}

/// The variable that a field takes its value from, if it has none of its own.
pub fn reference<'t>(name: &str, text: &'t str) -> Option<&'t str> {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(?:[A-Za-z]+ )?(?:\$\{?|\{env:)([A-Za-z_][A-Za-z0-9_]*)\}?$")
            .expect("the pattern is valid")
    });
    let found = REFERENCE.captures(text).and_then(|it| it.get(1)).map(|it| it.as_str());
    found.or((names_variable(name) && is_variable(text)).then_some(text))
}

/// Such as `env_key` and `bearer_token_env_var`.
fn names_variable(field: &str) -> bool {
    let has = |word| field.split('_').any(|it| it == word);
    has("env") && (has("key") || has("token"))
}
