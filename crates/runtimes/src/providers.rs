//! The model providers' servers, and the variables that hold their keys.

use std::collections::BTreeMap;

use ac_os::environment::Variables;
use ac_sandbox::Server;

/// How each provider's variables begin, and its hosts.
const PROVIDERS: [(&str, &str); 18] = [
    ("ANTHROPIC_", "api.anthropic.com"),
    ("CEREBRAS_", "api.cerebras.ai"),
    ("CLAUDE_", "api.anthropic.com"),
    ("CODEX_", "api.openai.com"),
    ("DEEPSEEK_", "api.deepseek.com"),
    ("FIREWORKS_", "api.fireworks.ai"),
    ("GEMINI_", "generativelanguage.googleapis.com"),
    ("GOOGLE_", "generativelanguage.googleapis.com aiplatform.googleapis.com"),
    ("GROQ_", "api.groq.com"),
    ("KIMI_", "api.kimi.com api.moonshot.ai api.moonshot.cn"),
    ("MISTRAL_", "api.mistral.ai"),
    ("MOONSHOT_", "api.moonshot.ai api.moonshot.cn"),
    ("NOUS_", "inference-api.nousresearch.com"),
    ("OPENAI_", "api.openai.com"),
    ("OPENCODE_", "opencode.ai"),
    ("OPENROUTER_", "openrouter.ai"),
    ("TOGETHER_", "api.together.xyz"),
    ("XAI_", "api.x.ai"),
];
const KEY_ENDINGS: [&str; 3] = ["_API_KEY", "_AUTH_TOKEN", "_OAUTH_TOKEN"];

/// The servers that the owner has pointed a runtime at, in its settings files or in a provider's
/// variables. A project's own `API_BASE_URL` must not count, since these may be local.
pub fn configured_servers(settings: &[String], environment: &Variables) -> Vec<Server> {
    let variables = environment.iter().filter(|(name, _)| hosts_of(name).is_some());
    let variables = variables.map(|(name, value)| format!("{name}={value}"));
    let texts: Vec<_> = variables.chain(settings.iter().cloned()).collect();
    texts.iter().flat_map(|text| text.lines()).flat_map(base_urls).collect()
}

/// For each of these variables that holds a key, the servers that may have it. A key that is not a
/// known provider's, and that the settings do not name, has none.
pub fn servers_by_key<'a>(
    variables: impl Iterator<Item = &'a String>,
    settings: &[String],
    configured: &[Server],
) -> BTreeMap<String, Vec<Server>> {
    let servers = |name: &String| {
        let hosts = hosts_of(name).unwrap_or_default().split_whitespace();
        let own = hosts.filter_map(|host| Server::of(&format!("https://{host}")));
        let is_for_model = hosts_of(name).is_some() || settings.iter().any(|it| it.contains(name));
        (name.clone(), own.chain(configured.iter().cloned()).filter(|_| is_for_model).collect())
    };
    variables.filter(|name| KEY_ENDINGS.iter().any(|it| name.ends_with(it))).map(servers).collect()
}

fn hosts_of(variable: &str) -> Option<&'static str> {
    PROVIDERS.iter().find(|(start, _)| variable.starts_with(start)).map(|(_, hosts)| *hosts)
}

/// The `base_url` settings in a line of JSON, TOML, YAML or variables.
fn base_urls(line: &str) -> Vec<Server> {
    let line = line.trim_start_matches('\u{feff}').trim().to_ascii_lowercase();
    let server = |(at, _)| {
        let (before, url) = line.split_at(at);
        let key = before.trim_end_matches([' ', '"', '\'', '=', ':']);
        let is_base = key.ends_with("base_url") || key.ends_with("baseurl");
        Server::of(url.split([' ', '"', '\'', ',']).next()?).filter(|_| is_base)
    };
    let is_comment = line.starts_with('#') || line.starts_with("//");
    line.match_indices("http").filter(|_| !is_comment).filter_map(server).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_owners_model_servers_count_and_each_key_gets_its_providers() {
        let environment = Variables::from(
            [
                ("ANTHROPIC_BASE_URL", "http://localhost:4000/v1"),
                ("API_BASE_URL", "http://localhost:3000"),
                ("OPENAI_API_KEY", "made up"),
                ("SHOP_API_KEY", "made up"),
            ]
            .map(|(name, value)| (name.into(), value.into())),
        );
        let settings = "# base_url = 'http://old'\r\nbase_url = 'https://a.corp'\r\nurl = 'http://mcp'\r\n\
                        {\"baseURL\":\"http://[::1]:8/\",\"b\":1}";
        let configured = configured_servers(&[settings.into()], &environment);
        let keys = servers_by_key(environment.keys(), &[], &configured);
        let hosts: Vec<_> = keys["OPENAI_API_KEY"].iter().map(|it| (&*it.host, it.port)).collect();
        assert_eq!(
            hosts,
            [("api.openai.com", 443), ("localhost", 4000), ("a.corp", 443), ("::1", 8)]
        );
        assert_eq!((keys.len(), keys["SHOP_API_KEY"].len()), (2, 0));
    }
}
