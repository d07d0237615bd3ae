//! Replaces the secrets in a runtime's files and variables with placeholders.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    io,
    path::Path,
    sync::{Arc, LazyLock},
};

use ac_mask::Secrets;
use regex::Regex;
use serde_json::{Map, Value};

use crate::{
    Plan, Server, SettingsFile,
    credentials::{Key, Secret},
    document::{Format, name_ends_with},
    key_command::KeyCommand,
    matches,
    providers::Provider,
    refresh::Subscription,
    server::Target,
    settings::{Place, Settings, each_table, is_secret_name, reference},
    store::read_file,
    subscription::{Tokens, claims},
};

/// Some programs tell kinds of key apart by how they begin, as with `sk-ant-oat01-`.
const KNOWN_PREFIX: &str = "sk-";
const MAX_PREFIX_BYTES: usize = 13;
const KEY_ENDINGS: [&str; 3] = ["_API_KEY", "_AUTH_TOKEN", "_OAUTH_TOKEN"];
/// Variables that hold a whole settings file or login file.
const DOCUMENT_VARIABLES: [&str; 2] = ["OPENCODE_AUTH_CONTENT", "OPENCODE_CONFIG_CONTENT"];
/// The agent makes this one up for each job.
const OWN_PASSWORD: &str = "OPENCODE_SERVER_PASSWORD";
const PLAIN_VALUES: [&str; 9] =
    ["0", "1", "allow", "ask", "deny", "false", "none", "oauth", "true"];
/// How the token of a Claude subscription begins.
const SUBSCRIPTION_PREFIX: &str = "sk-ant-oat";
/// Claude Code's setting for a command that prints a key.
const KEY_COMMAND: &str = "apiKeyHelper";

pub type Environment = BTreeMap<OsString, OsString>;

struct Substitution<'a> {
    settings: Settings<'a>,
    keys: Vec<Key>,
    /// The mark of each secret so far, so that a file that repeats one gets the same placeholder.
    marks: BTreeMap<String, String>,
}

/// Writes the job's copies of the files, and changes its variables. Also returns the servers that
/// the owner has set up.
pub fn substitute(
    plan: &Plan,
    environment: &mut Environment,
) -> io::Result<(Vec<Key>, Vec<Server>)> {
    let mut settings = Settings::load(plan, |_| true)?;
    let mut variables = Value::Object(runtime_variables(&settings, environment));
    settings.add(&mut variables);
    for name in DOCUMENT_VARIABLES {
        variables.get_mut(name).into_iter().for_each(|document| settings.add(document));
    }
    let documents = std::mem::take(&mut settings.documents);
    let mut all = Substitution { settings, keys: Vec::new(), marks: BTreeMap::new() };
    for (file, mut document) in documents {
        all.in_file(file, &mut document);
        let text = Format::of(&file.copy).write(&document)?;
        file.copy.parent().map_or(Ok(()), ac_os::files::create_private_dir)?;
        std::fs::write(&file.copy, text)?;
    }
    each_table(&mut variables, &all.settings.top(), &mut |place, table| {
        all.in_table(place, table, place.pointer.contains("AUTH_CONTENT"));
    });
    for (name, value) in variables.as_object().into_iter().flatten() {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        environment.insert(name.into(), text.into());
    }
    Ok((all.keys, all.settings.servers.into_values().flatten().collect()))
}

/// The variables that may hold a model's key or server. Those that hold a document are parsed.
fn runtime_variables(settings: &Settings, environment: &Environment) -> Map<String, Value> {
    let referenced = settings.key_variables();
    let variable = |(name, value): (&OsString, &OsString)| {
        let (name, value) = (name.to_str()?, value.to_str()?);
        let is_for_model = Provider::of_variable(name).is_some() || referenced.contains(name);
        let is_other_key = KEY_ENDINGS.iter().any(|it| name.ends_with(it))
            && !settings.plan.job_variables.iter().any(|it| it == name);
        let document =
            Format::Json.parse(value).ok().filter(|_| DOCUMENT_VARIABLES.contains(&name));
        let is_real = name == OWN_PASSWORD || settings.program_variables.contains(name);
        let is_wanted = (is_for_model || is_other_key) && !is_real;
        is_wanted.then(|| (name.to_owned(), document.unwrap_or_else(|| value.into())))
    };
    environment.iter().filter_map(variable).collect()
}

impl Substitution<'_> {
    fn in_file(&mut self, file: &SettingsFile, document: &mut Value) {
        let top = self.settings.top();
        if file.is_login {
            self.add_subscriptions(file, document);
        }
        each_table(document, &top, &mut |place, table| self.in_table(place, table, file.is_login));
        if let Some(Value::String(line)) = document.get_mut(KEY_COMMAND) {
            let mark = new_mark();
            let command =
                KeyCommand::new(std::mem::take(line), self.settings.plan.search_path.clone());
            let targets = self.key_targets(&top.account);
            *line = format!("echo {mark}");
            self.keys.push(Key { mark, secret: Secret::Command(command), targets, header: None });
        }
    }

    fn add_subscriptions(&mut self, file: &SettingsFile, document: &mut Value) {
        // An MCP server's login has its address, and may keep its tokens in a table inside.
        let mut mcp_login: Option<(String, Option<Server>, Vec<Server>)> = None;
        each_table(document, &self.settings.top(), &mut |place, table| {
            mcp_login.take_if(|(pointer, ..)| !place.pointer.starts_with(&format!("{pointer}/")));
            let address = table.iter().find(|(name, _)| name_ends_with(name, &["serverurl"]));
            if let Some(url) = address.and_then(|it| it.1.as_str()).filter(|_| mcp_login.is_none())
            {
                let server = self.settings.mcp_server_at(url);
                mcp_login = Some((place.pointer.clone(), server, servers_in(table)));
            }
            let Some(tokens) = Tokens::of(table) else { return };
            let (targets, refresh) = match (&mcp_login, Provider::named(&place.account)) {
                (Some((_, Some(server), others)), _) => {
                    (vec![Target::whole(server)], others.iter().map(Target::whole).collect())
                }
                (None, Some(provider)) if !provider.refresh_targets().is_empty() => {
                    (self.subscription_targets(provider), provider.refresh_targets())
                }
                _ => return,
            };
            if self.marks.contains_key(&tokens.refresh) {
                return;
            }
            let (mark, refresh_mark) = (new_mark(), new_mark());
            self.marks.insert(tokens.access.clone(), mark.clone());
            self.marks.insert(tokens.refresh.clone(), refresh_mark.clone());
            // The ID token is for the runtime to read, and is sent nowhere.
            self.marks.extend(tokens.id.map(|id| (id, new_mark())));
            let subscription = Subscription::new(
                file.store.clone(),
                place.pointer.clone(),
                tokens.access,
                refresh_mark,
                refresh,
            );
            let secret = Secret::Subscription(subscription.into());
            self.keys.push(Key { mark, secret, targets, header: None });
        });
    }

    fn in_table(&mut self, place: &Place, table: &mut Map<String, Value>, is_login: bool) {
        if self.settings.is_named_program(place) {
            return;
        }
        let plan = self.settings.plan;
        for (name, value) in table {
            value.as_array_mut().into_iter().flatten().for_each(hide_embedded_secrets);
            let Value::String(text) = value else { continue };
            let is_real = plan.real_variables.iter().any(|pattern| matches(pattern, name));
            if is_real || text.is_empty() || place.pointer.ends_with("/env_http_headers") {
                continue;
            }
            let is_referenced = self.settings.references.iter().any(|it| it.0 == *name);
            if name.ends_with("_CUSTOM_HEADERS") {
                *text = self.in_header_lines(&place.account_of(name), text);
            } else if is_referenced || is_secret(name, text, is_login) {
                let header = place.is_headers.then(|| name.to_ascii_lowercase());
                *text = self.add_key(name, &place.account_of(name), header, text);
            } else if url::Url::parse(text).is_ok_and(|it| it.password().is_some()) {
                text.clear();
            } else if !self.settings.is_named_server_address(place, name) {
                hide_embedded_secrets(value);
            }
        }
    }

    fn in_header_lines(&mut self, account: &str, lines: &str) -> String {
        let line = |line: &str| match line.split_once(':').filter(|it| is_secret_name(it.0.trim()))
        {
            Some((name, value)) => {
                let header = Some(name.trim().to_ascii_lowercase());
                format!("{name}: {}", self.add_key(name, account, header, value.trim()))
            }
            None => line.to_owned(),
        };
        lines.lines().map(line).collect::<Vec<_>>().join("\n")
    }

    /// Keeps a secret, and returns the text for its place.
    fn add_key(&mut self, name: &str, account: &str, header: Option<String>, text: &str) -> String {
        // A header's value can begin with a scheme, such as `Bearer`.
        let (scheme, value) = match text.split_once(' ').filter(|_| header.is_some()) {
            Some((scheme, value)) => (format!("{scheme} "), value),
            None => (String::new(), text),
        };
        let value = in_named_file(value).unwrap_or_else(|| value.into());
        let value = value.trim();
        let mark = self.marks.entry(value.into()).or_insert_with(new_mark).clone();
        let is_subscriptions = |key: &Key| match &key.secret {
            Secret::Subscription(it) => key.mark == mark || it.refresh_mark == mark,
            _ => false,
        };
        if !self.keys.iter().any(is_subscriptions) && !name_ends_with(name, &["idtoken"]) {
            let named = self.settings.references.iter().filter(|it| it.0 == name);
            let uses = named.map(|(_, place)| (&*place.account, place.header.clone()));
            let key = |(account, header)| Key {
                mark: mark.clone(),
                secret: Secret::Fixed(value.into()),
                targets: match Provider::named(account) {
                    Some(it) if value.starts_with(SUBSCRIPTION_PREFIX) => {
                        self.subscription_targets(it)
                    }
                    _ => self.key_targets(account),
                },
                header,
            };
            let keys: Vec<_> = uses.chain([(account, header)]).map(key).collect();
            self.keys.extend(keys.into_iter().filter(|key| !key.targets.is_empty()));
        }
        scheme + &placeholder(value, &mark)
    }

    fn key_targets(&self, account: &str) -> Vec<Target> {
        let usual = Provider::named(account).map(Provider::key_targets).unwrap_or_default();
        usual
            .into_iter()
            .chain(self.settings.servers_of(account).iter().map(Target::whole))
            .collect()
    }

    fn subscription_targets(&self, provider: &Provider) -> Vec<Target> {
        let mut targets = provider.subscription_targets(self.settings.mcp.has_connectors);
        let known = [targets.clone(), provider.refresh_targets()].concat();
        let own = self.settings.servers_of(provider.name()).iter();
        targets.extend(
            own.filter(|it| known.iter().all(|known| known.server != **it)).map(Target::whole),
        );
        targets
    }
}

/// What stands for a secret. It ends with its mark, and keeps what a runtime reads from the secret:
/// the prefix of a key, or the claims of a JSON Web Token, which are useless without its signature.
pub fn placeholder(secret: &str, mark: &str) -> String {
    let start = &secret[..secret.floor_char_boundary(MAX_PREFIX_BYTES)];
    let kept = match claims(secret) {
        Some(_) => secret.rfind('.'),
        None => start.rfind('-').filter(|_| start.starts_with(KNOWN_PREFIX)),
    };
    format!("{}{mark}", kept.map_or("", |at| &secret[..=at]))
}

pub fn new_mark() -> String {
    format!("placeholder-{}", hex::encode(ac_os::random::<16>()))
}

fn is_secret(name: &str, text: &str, is_login: bool) -> bool {
    // Kimi's settings have a `key` that is the name of its login file.
    let has_secret_name = match name {
        "access" | "key" | "refresh" => is_login,
        _ => is_secret_name(name) || is_login && name == "codeVerifier",
    };
    // OpenCode's rules have names such as `*.key`, and Hermes has `auth: oauth`.
    let is_switch = PLAIN_VALUES.contains(&text) || name.ends_with("_MS");
    let is_path = Path::new(text).is_absolute() && Path::new(text).exists();
    has_secret_name && !is_switch && !is_path && reference(name, text).is_none()
}

/// Takes out a secret that is part of a text, such as a command in a rule or an address's query.
fn hide_embedded_secrets(value: &mut Value) {
    static SECRET: LazyLock<Regex> = LazyLock::new(|| {
        let before = r#"(?:bearer(?: |%20)|basic |(?:key|password|secret|token)(?:=["']?|: ))"#;
        Regex::new(&format!("(?i-u)({before})[A-Za-z0-9_.+~=-][A-Za-z0-9_.+/~=-]{{15,}}"))
            .expect("the pattern is valid")
    });
    static KNOWN_FORMATS: LazyLock<Arc<Secrets>> = LazyLock::new(Arc::default);
    if let Value::String(text) = value {
        *text = KNOWN_FORMATS.mask_text(&SECRET.replace_all(text, "$1***"));
    }
}

/// OpenCode takes a value from the file in `{file:PATH}`.
fn in_named_file(text: &str) -> Option<String> {
    let path = text.strip_prefix("{file:")?.strip_suffix('}')?;
    let in_home = path.strip_prefix("~/").map(|inside| ac_config::home().join(inside));
    read_file(&in_home.or(Some(path.into())).filter(|it| it.is_absolute())?).ok()
}

/// The servers of all the addresses in a table, which include an MCP server's authorization server.
fn servers_in(table: &Map<String, Value>) -> Vec<Server> {
    let servers = |value: &Value| match value {
        Value::String(text) => Server::of(text).into_iter().collect(),
        Value::Object(inner) => servers_in(inner),
        _ => Vec::new(),
    };
    table.values().flat_map(servers).collect()
}
