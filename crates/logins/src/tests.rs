use std::{
    fs,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::HeaderMap;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    Credentials, Lock, Plan, Server, SettingsFile, Store,
    locks::{REFRESHING, try_folder},
    pause_refreshes,
    placeholders::Environment,
    refresh::{RefreshError, Request, Subscription},
    subscription::{Grant, Tokens},
};

/// A job whose owner has these files. Every secret in these tests has `SECRET` in it.
struct Job {
    dir: TempDir,
    credentials: Credentials,
    environment: Environment,
}

impl Job {
    fn new(plan: Plan, files: &[(&str, &str)], variables: &[(&str, &str)]) -> Self {
        let dir = TempDir::new().unwrap();
        let plan = Plan { files: write(dir.path(), files), ..plan };
        let mut environment =
            variables.iter().map(|&(name, it)| (name.into(), it.into())).collect();
        let credentials = Credentials::substitute(&plan, &mut environment, dir.path()).unwrap();
        Self { dir, credentials, environment }
    }

    fn text(&self, name: &str) -> String {
        fs::read_to_string(self.dir.path().join("copy").join(name)).unwrap()
    }

    fn at(&self, name: &str, pointer: &str) -> String {
        let copy = Store { path: self.dir.path().join("copy").join(name), ..Store::default() };
        copy.read().unwrap().unwrap().pointer(pointer).unwrap().as_str().unwrap().into()
    }

    fn variable(&self, name: &str) -> &str {
        self.environment[std::ffi::OsStr::new(name)].to_str().unwrap()
    }

    /// What a server gets in a header, or `None` if the request is forbidden.
    async fn send_as(&self, url: &str, header: &'static str, value: &str) -> Option<String> {
        let mut headers = HeaderMap::new();
        headers.insert(header, value.parse().unwrap());
        let path = url.splitn(4, '/').nth(3).map(|it| format!("/{it}")).unwrap_or_default();
        let server = Server::of(url).unwrap();
        self.credentials.fill(&server, &path, &mut headers).await.unwrap().ok()?;
        Some(headers[header].to_str().unwrap().into())
    }

    async fn reaches(&self, url: &str, placeholder: &str) -> bool {
        let sent = self.send_as(url, "authorization", &format!("Bearer {placeholder}")).await;
        sent.is_some_and(|it| it.starts_with("Bearer ") && it.contains("SECRET"))
    }
}

fn write(top: &Path, files: &[(&str, &str)]) -> Vec<SettingsFile> {
    let file = |&(name, text): &(&str, &str)| {
        fs::write(top.join(name), text).unwrap();
        SettingsFile {
            store: Store { path: top.join(name), ..Store::default() },
            copy: top.join("copy").join(name),
            is_login: name.contains("auth"),
        }
    };
    files.iter().map(file).collect()
}

fn plan(provider: &str, mcp_servers: &[&str]) -> Plan {
    let mcp_servers = mcp_servers.iter().map(|&name| name.into()).collect();
    Plan { provider: provider.into(), directory: "/app".into(), mcp_servers, ..Plan::default() }
}

fn jwt(claims: Value, signature: &str) -> String {
    format!("e30.{}.{signature}", BASE64_URL_SAFE_NO_PAD.encode(claims.to_string()))
}

#[tokio::test]
async fn a_key_goes_only_to_the_servers_of_its_own_account() {
    let config = "\u{feff}# api_key = 'old-SECRET'\r\n[model_providers.corp]\r\n\
                  base_url = 'https://llm.corp/v1'\r\nenv_key = 'CORP_TOKEN'\r\n\
                  http_headers = { X-Team-Key = 'team-SECRET', X-Team = 'blue' }\r\n";
    let variables = [
        ("ANTHROPIC_API_KEY", "sk-ant-api03-SECRET\n"),
        ("ANTHROPIC_BASE_URL", "http://localhost:4000/v1"),
        ("API_BASE_URL", "http://localhost:3000"),
        ("CORP_TOKEN", "corp-SECRET"),
        ("SHOP_API_KEY", "shop-SECRET"),
    ];
    let files = [("config.toml", config), ("auth.json", r#"{"OPENAI_API_KEY":"openai-SECRET"}"#)];
    let job = Job::new(plan("openai", &[]), &files, &variables);
    assert!(job.variable("ANTHROPIC_API_KEY").starts_with("sk-ant-api03-placeholder-"));
    assert!(!format!("{:?}{}", job.environment, job.text("config.toml")).contains("SECRET"));
    let servers = [
        "https://api.anthropic.com",
        "http://localhost:4000",
        "https://llm.corp",
        "https://api.openai.com",
        "http://api.openai.com:443",
        "http://localhost:3000",
    ];
    for (placeholder, expected) in [
        (job.variable("ANTHROPIC_API_KEY"), &servers[..2]),
        (job.variable("CORP_TOKEN"), &servers[2..3]),
        (&job.at("auth.json", "/OPENAI_API_KEY"), &servers[3..4]),
        (job.variable("SHOP_API_KEY"), &[]),
    ] {
        for server in servers {
            assert_eq!(
                job.reaches(server, placeholder).await,
                expected.contains(&server),
                "{server}"
            );
        }
    }
    let opened: Vec<_> = job.credentials.configured_servers().iter().map(Server::header).collect();
    assert_eq!(opened, ["localhost:4000", "llm.corp"]);

    let team = job.at("config.toml", "/model_providers/corp/http_headers/X-Team-Key");
    assert_eq!(job.send_as(servers[2], "x-team-key", &team).await.unwrap(), "team-SECRET");
    assert_eq!(job.send_as(servers[2], "x-request-id", &team).await.unwrap(), team);
    assert_eq!(job.at("config.toml", "/model_providers/corp/env_key"), "CORP_TOKEN");
}

#[tokio::test]
async fn each_format_loses_its_secrets_and_keeps_its_settings() {
    let files = [
        (
            ".env",
            "# OLD_KEY=SECRET\nexport OPENROUTER_API_KEY='a-SECRET'\r\nDB=postgres://u:SECRET@h/d\nMODE=a b # why\nPEM_KEY=\"x\nSECRET\"",
        ),
        (
            "config.yaml",
            "model: { provider: custom, base_url: 'https://a.corp', api_key: b-SECRET }\nfast: off\n",
        ),
        (
            "opencode.jsonc",
            "{ // SECRET\n\"provider\": { \"b\": { \"options\": { \"baseURL\": \"https://b.corp\" } } }, }",
        ),
        ("auth.json", r#"{ "b": { "type": "api", "key": "c-SECRET" } }"#),
        ("kimi.toml", "[providers.x]\noauth = { storage = 'file', key = 'oauth/kimi-code' }"),
        (
            "state.json",
            r#"{ "projects": { "/app": {}, "/SECRET": {} }, "env": { "MY_TOKEN": "mine" } }"#,
        ),
        ("empty.json", ""),
    ];
    let plan = Plan { real_variables: vec!["MY_*".into()], ..plan("", &[]) };
    let inline = r#"{"groq":{"type":"api","key":"d-SECRET"}}"#;
    let job = Job::new(plan, &files, &[("OPENCODE_AUTH_CONTENT", inline)]);
    for (name, _) in files {
        assert!(!job.text(name).contains("SECRET"), "{}", job.text(name));
    }
    assert!(!job.variable("OPENCODE_AUTH_CONTENT").contains("SECRET"));
    assert!(job.reaches("https://openrouter.ai", &job.at(".env", "/OPENROUTER_API_KEY")).await);
    assert!(job.reaches("https://a.corp", &job.at("config.yaml", "/model/api_key")).await);
    assert!(job.reaches("https://b.corp", &job.at("auth.json", "/b/key")).await);
    assert!(!job.reaches("https://a.corp", &job.at("auth.json", "/b/key")).await);
    assert!(job.text("config.yaml").contains(r#""fast": false"#));
    assert_eq!(job.at(".env", "/MODE"), "a b");
    assert_eq!(job.at("kimi.toml", "/providers/x/oauth/key"), "oauth/kimi-code");
    assert_eq!(job.at("state.json", "/env/MY_TOKEN"), "mine");
}

#[tokio::test]
async fn secrets_inside_other_settings_go_and_settings_that_look_like_secrets_stay() {
    let rule = "Bash(curl -H 'Authorization: Bearer made-up-long-SECRET')";
    let env = json!({ "AWS_BEARER_TOKEN_BEDROCK": "SECRET", "GITHUB_PAT": "SECRET", "MAX_THINKING_TOKENS": "99" });
    let wiki = json!({ "command": "wiki", "env": { "WIKI_BASE_URL": "https://wiki.corp", "WIKI_API_KEY": "${WIKI_API_KEY}" } });
    let settings = json!({
        "env": env,
        "permissions": { "allow": [rule], "read": { "*.key": "deny" } },
        "feed": "https://a.example/?token=made-up-long-SECRET",
        "mcpServers": { "wiki": wiki },
    });
    let yaml = "a: &usual { mode: 'off', on: off }\nb: { <<: *usual, size: 1 }\nb: { <<: *usual, size: 2 }";
    let gateway = "[model_providers.x]\nbase_url = 'https://x.corp'\nrequires_openai_auth = true";
    let files = [("a.json", &*settings.to_string()), ("a.yaml", yaml), ("a.toml", gateway)];
    let variables = [
        ("WIKI_API_KEY", "real"),
        ("OPENAI_API_KEY", "SECRET"),
        ("CLAUDE_CODE_OAUTH_TOKEN", "sk-ant-oat01-SECRET"),
    ];
    let job = Job::new(plan("", &["wiki"]), &files, &variables);
    assert!(!job.text("a.json").contains("SECRET"), "{}", job.text("a.json"));
    assert_eq!(job.at("a.json", "/permissions/read/*.key"), "deny");
    assert_eq!(
        [&*job.at("a.json", "/env/MAX_THINKING_TOKENS"), job.variable("WIKI_API_KEY")],
        ["99", "real"]
    );
    let yaml: Value = serde_json::from_str(&job.text("a.yaml")).unwrap();
    assert_eq!(yaml["b"], json!({ "mode": "off", "true": false, "size": 2 }));
    assert!(job.reaches("https://x.corp", job.variable("OPENAI_API_KEY")).await);
    for (path, is_open) in [("v1/messages", true), ("api/oauth/claude_cli/create_api_key", false)] {
        let url = format!("https://api.anthropic.com/{path}");
        assert_eq!(job.reaches(&url, job.variable("CLAUDE_CODE_OAUTH_TOKEN")).await, is_open);
    }
}

#[test]
fn a_broken_file_is_named_by_its_line_and_is_not_quoted() {
    for (name, text) in [("a.toml", "a = 1\nkey = SECRET"), ("a.json", "{\n\"key\": SECRET}")] {
        let dir = TempDir::new().unwrap();
        let plan = Plan { files: write(dir.path(), &[(name, text)]), ..Plan::default() };
        let error = plan.survey().unwrap_err().to_string();
        assert!(error.ends_with(&format!("{name} has a mistake on line 2")), "{error}");
    }
}

#[tokio::test]
async fn a_subscription_opens_only_its_models_paths_unless_the_policy_names_connectors() {
    let access = jwt(json!({ "exp": 1 }), "access-SECRET");
    let tokens = json!({ "access_token": access, "refresh_token": "r-SECRET", "id_token": jwt(json!({}), "SECRET") });
    let login = json!({ "tokens": tokens }).to_string();
    let files =
        [("auth.json", &*login), ("config.toml", "chatgpt_base_url = 'https://chatgpt.com'")];
    for named in [&[][..], &["Connectors"]] {
        let job = Job::new(plan("openai", named), &files, &[]);
        assert!(!job.text("auth.json").contains("SECRET"));
        let access = job.at("auth.json", "/tokens/access_token");
        assert_eq!(crate::subscription::claims(&access), Some(json!({ "exp": 1 })));
        for (path, is_open) in [
            ("codex/responses", true),
            ("conversations", false),
            ("codex/responses/../../conversations", false),
            ("codex/responses/%2e%2e/%2e%2e/conversations", false),
            ("ps/mcp", !named.is_empty()),
        ] {
            let url = format!("https://chatgpt.com/backend-api/{path}");
            assert_eq!(job.reaches(&url, &access).await, is_open, "{path}");
        }
        for field in ["refresh_token", "id_token"] {
            let other = job.at("auth.json", &format!("/tokens/{field}"));
            for url in ["https://chatgpt.com/backend-api/codex/responses", "https://api.openai.com"]
            {
                assert!(!job.reaches(url, &other).await, "{field} at {url}");
            }
        }
    }
}

#[tokio::test]
async fn only_self_contained_mcp_servers_and_named_ones_stay_on() {
    let remote = |host| json!({ "url": format!("https://{host}/mcp"), "headers": { "Authorization": "Bearer SECRET" } });
    let servers = json!({
        "clock": { "command": "clock" },
        "bridge": { "command": "npx", "args": ["mcp-remote", "https://x.example"] },
        "github": { "command": "github", "env": { "GITHUB_TOKEN": "SECRET" } },
        "wiki": { "command": "wiki", "env": { "WIKI_TOKEN": "for the wiki" } },
        "mail": remote("mail.example"),
        "openai": remote("docs.example"),
    });
    let settings = json!({ "mcpServers": servers }).to_string();
    let login = |host| json!({ "serverUrl": format!("https://{host}/mcp"), "tokens": { "accessToken": format!("{host}-SECRET"), "refreshToken": format!("SECRET-{host}") } });
    let logins =
        json!({ "mail": login("mail.example"), "openai": login("docs.example") }).to_string();
    let plan = plan("", &["OpenAI", "wiki"]);
    let job = Job::new(plan.clone(), &[("a.json", &settings), ("mcp-auth.json", &logins)], &[]);
    let files = write(job.dir.path(), &[("a.json", &settings)]);
    assert_eq!(Plan { files, ..plan }.survey().unwrap().mcp.off, ["bridge", "github", "mail"]);
    assert!(!(job.text("a.json") + &job.text("mcp-auth.json")).contains("SECRET"));
    assert_eq!(job.at("a.json", "/mcpServers/clock/command"), "clock");
    assert_eq!(job.at("a.json", "/mcpServers/wiki/env/WIKI_TOKEN"), "for the wiki");
    let header = job.at("a.json", "/mcpServers/openai/headers/Authorization");
    assert_eq!(
        job.send_as("https://docs.example/mcp", "authorization", &header).await.unwrap(),
        "Bearer SECRET"
    );
    assert!(!job.reaches("https://api.openai.com", &header[7..]).await);
    for (name, host, is_on) in [("openai", "docs.example", true), ("mail", "mail.example", false)] {
        let access = job.at("mcp-auth.json", &format!("/{name}/tokens/accessToken"));
        assert_eq!(job.reaches(&format!("https://{host}/mcp"), &access).await, is_on);
        let server = Server::of(&format!("https://{host}")).unwrap();
        assert_eq!(job.credentials.refreshes_at(&server, "/oauth/token"), is_on);
        assert!(!job.credentials.refreshes_at(&server, "/notes"));
    }
}

#[test]
fn a_refresh_is_due_near_the_expiry_or_after_a_refusal() {
    let tokens =
        |expires_at| Tokens { access: "a".into(), refresh: "r".into(), id: None, expires_at };
    let hour = Some(3_600_000);
    for (expires_at, known, refused, is_due) in [
        (hour, "a", None, false),
        (hour, "a", Some("older"), false),
        (hour, "older", Some("a"), true),
        (Some(299_000), "older", None, true),
        (None, "a", None, true),
        (None, "older", None, false),
    ] {
        assert_eq!(tokens(expires_at).need_refresh(0, known, refused), is_due);
    }
}

fn grant(number: usize) -> Grant {
    let grant = json!({ "access_token": format!("a{number}"), "refresh_token": format!("r{number}"), "expires_in": "3600" });
    Grant::of(&grant).unwrap()
}

#[test]
fn new_tokens_are_saved_in_each_runtimes_own_form() {
    let mut login = json!({
        "claude": { "accessToken": "a1", "refreshToken": "r1", "expiresAt": 1_700_000_000_000u64, "scopes": ["x"] },
        "kimi": { "access_token": "a1", "refresh_token": "r1", "expires_at": 1_700_000_000, "expires_in": 900 },
        "pool": [{ "access_token": "a1", "refresh_token": "r1", "agent_key": "a1", "expires_at": "2020-01-01T00:00:00+00:00" }],
        "codex": { "tokens": { "access_token": "a1", "refresh_token": "r1" }, "last_refresh": "" },
        "other": { "access": "b", "refresh": "s", "expires": 5 },
    });
    let tokens =
        |login: &Value, at| Tokens::of(login.pointer(at).unwrap().as_object().unwrap()).unwrap();
    grant(2).replace(&tokens(&login, "/claude"), &mut login);
    for at in ["/claude", "/kimi", "/pool/0"] {
        let Tokens { access, refresh, expires_at, .. } = tokens(&login, at);
        assert_eq!([access, refresh], ["a2", "r2"]);
        assert!((3_000_000..=3_600_000).contains(&(expires_at.unwrap() - ac_os::now())), "{at}");
    }
    assert!(login["kimi"]["expires_at"].as_i64() < Some(10_000_000_000));
    assert!(login["pool"][0]["expires_at"].is_string() && login["codex"]["last_refresh"] != "");
    assert_eq!([&login["pool"][0]["agent_key"], &login["claude"]["scopes"][0]], ["a2", "x"]);
    assert_eq!(login["other"], json!({ "access": "b", "refresh": "s", "expires": 5 }));
}

fn expired_login(top: &Path) -> (Subscription, PathBuf) {
    let path = top.join("auth.json");
    if !path.exists() {
        fs::write(&path, r#"{"a":{"access":"a1","refresh":"r1","expires":0}}"#).unwrap();
    }
    let lock = top.join("runtime.lock");
    let refresh_locks = vec![Lock::Folder { path: lock.clone(), stale: Duration::from_secs(60) }];
    let store = Store { path, refresh_locks, ..Store::default() };
    (Subscription::new(store, "/a".into(), "a1".into(), String::new(), Vec::new()), lock)
}

#[test]
fn eight_jobs_redeem_a_token_once_under_the_runtimes_lock() {
    let dir = TempDir::new().unwrap();
    let redeemed = AtomicUsize::new(0);
    let jobs = [(); 8].map(|()| expired_login(dir.path()));
    std::thread::scope(|scope| {
        for (subscription, lock) in &jobs {
            let redeem = |token: &str| {
                assert!(token == "r1" && lock.is_dir());
                Ok(grant(redeemed.fetch_add(1, Ordering::SeqCst) + 2))
            };
            let folder = dir.path();
            scope.spawn(move || {
                assert_eq!(subscription.refresh_with(folder, None, redeem).unwrap().access, "a2");
            });
        }
    });
    assert_eq!(redeemed.into_inner(), 1);
    assert!(!jobs[0].1.exists());
}

#[tokio::test]
async fn a_refused_refresh_changes_nothing_and_none_begins_while_a_job_is_ended() {
    let dir = TempDir::new().unwrap();
    let (subscription, _) = expired_login(dir.path());
    let before = fs::read(dir.path().join("auth.json")).unwrap();
    let refuse = |_: &str| Err(RefreshError::Refused(http::StatusCode::BAD_REQUEST, String::new()));
    assert!(matches!(
        subscription.refresh_with(dir.path(), None, refuse),
        Err(RefreshError::Refused(..))
    ));
    assert!(dir.path().join(REFRESHING).exists());
    let _paused = pause_refreshes(dir.path()).await.unwrap();
    let refreshed = expired_login(dir.path()).0.refresh_with(dir.path(), None, |_| unreachable!());
    assert!(refreshed.unwrap_err().to_string().ends_with("the job is ending"));
    assert_eq!(fs::read(dir.path().join("auth.json")).unwrap(), before);
}

#[test]
fn a_folder_lock_is_taken_over_only_once_it_is_stale() {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("lock");
    fs::create_dir(&path).unwrap();
    assert!(!try_folder(&path, Duration::MAX).unwrap() && path.exists());
    drop(Lock::Folder { path: path.clone(), stale: Duration::ZERO }.take(Duration::MAX).unwrap());
    assert!(!path.exists());
}

#[test]
fn a_jobs_refresh_request_can_name_only_its_client() {
    let body = "grant_type=x&refresh_token=mark&client_id=app&scope=none&redirect_uri=elsewhere";
    let request = Request::parse(String::new(), &HeaderMap::new(), &body.into()).unwrap();
    assert_eq!((&*request.token, request.client.into()), ("mark", json!({ "client_id": "app" })));
}

#[test]
fn the_keychain_gets_a_login_on_its_programs_input() {
    let dir = TempDir::new().unwrap();
    let program = dir.path().join("security");
    let script = "#!/bin/sh\ncd \"${0%/*}\"\nif [ $1 = -i ]; then cat >input; echo '{}' >item; else cat item; fi\n";
    std::io::Write::write_all(
        &mut ac_os::service::create_program(&program).unwrap(),
        script.as_bytes(),
    )
    .unwrap();
    let keychain =
        crate::store::Keychain { program: &program, service: "A b", account: "me".into() };
    assert_eq!(keychain.read(), None);
    // Another test's child may still have the new program open, which keeps it from being run.
    while keychain.write("{}").is_err_and(|it| it.kind() == std::io::ErrorKind::ExecutableFileBusy)
    {
    }
    let input = fs::read_to_string(dir.path().join("input")).unwrap();
    assert!(input.ends_with("\"-a\" \"me\" \"-s\" \"A b\" \"-X\" \"7b7d\"\n"), "{input}");
    assert!(keychain.write("other").is_err());
}
