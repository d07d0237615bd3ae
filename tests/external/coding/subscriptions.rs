//! Subscriptions, against a provider whose refresh tokens work only once.

use std::fs::{self, File};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::{Value, json};

use super::{
    WRITE,
    each::{LOOK, seen},
    harness::{Harness, KEY, with_subscription},
};
use crate::support::{assert_has, kill, read, wait_for, wait_until};

const ACCESS: &str = "made-up-access-token";
const REFRESH: &str = "made-up-refresh-token";
const MANY_AT_ONCE: &str = "jobs.max_running = 8\njobs.max_per_plugin = 8\njobs.start_gap = '0s'";

/// Signs the owner in with the first tokens, and returns the login's file.
pub fn sign_in(harness: &mut Harness, seconds_left: i64) -> String {
    let expires = ac_os::now() / 1000 + seconds_left;
    let account = json!({ "chatgpt_account_id": "account", "chatgpt_plan_type": "pro" });
    let claims = json!({ "exp": expires, "https://api.openai.com/auth": account }).to_string();
    let jwt = |signature| format!("e30.{}.{signature}", BASE64_URL_SAFE_NO_PAD.encode(&claims));
    let (access, refresh) = (format!("{ACCESS}-1"), format!("{REFRESH}-1"));
    let chatgpt = json!({ "id_token": jwt("made-up-id"), "access_token": jwt(&access), "refresh_token": refresh, "account_id": "account" });
    let chatgpt = json!({ "auth_mode": "chatgpt", "tokens": chatgpt, "last_refresh": "2026-12-30T00:00:00Z" });
    let (file, login, settings_file, settings) = match harness.runtime {
        "claude" => {
            let scopes = ["user:inference", "user:profile", "user:mcp_servers"];
            let login = json!({ "accessToken": format!("sk-ant-oat01-{access}"), "refreshToken": refresh, "expiresAt": expires * 1000, "scopes": scopes, "subscriptionType": "max" });
            (
                ".claude/.credentials.json",
                json!({ "claudeAiOauth": login }),
                ".claude/settings.json",
                "{}",
            )
        }
        "codex" => (
            ".codex/auth.json",
            chatgpt,
            ".codex/config.toml",
            "model = 'stub'\nfeatures.enable_request_compression = false",
        ),
        "gemini" => (
            ".gemini/oauth_creds.json",
            json!({ "access_token": access, "refresh_token": refresh, "expiry_date": expires * 1000, "token_type": "Bearer" }),
            ".gemini/settings.json",
            &*include_str!("gemini.json").replace("gemini-api-key", "oauth-personal"),
        ),
        "hermes" => (
            ".hermes/auth.json",
            json!({ "version": 1, "active_provider": "openai-codex", "providers": { "openai-codex": chatgpt } }),
            ".hermes/config.yaml",
            "model: { provider: openai-codex, default: gpt-5.5, context_length: 128000 }\nsecurity: { tirith_enabled: false }",
        ),
        "kimi" => (
            ".kimi-code/credentials/kimi-code.json",
            json!({ "access_token": access, "refresh_token": refresh, "expires_at": expires, "expires_in": 900, "scope": "", "token_type": "Bearer" }),
            ".kimi-code/config.toml",
            &*include_str!("kimi.toml")
                .replace("stub", "managed:kimi-code")
                .replace("providers.managed:kimi-code", "providers.'managed:kimi-code'")
                .replace("URL", "https://api.kimi.com/coding")
                .replace(
                    "api_key = \"KEY\"",
                    "oauth = { storage = 'file', key = 'oauth/kimi-code' }",
                ),
        ),
        _ => (
            ".local/share/opencode/auth.json",
            json!({ "openai": { "type": "oauth", "access": jwt(&access), "refresh": refresh, "expires": expires * 1000, "accountId": "account" } }),
            ".config/opencode/opencode.json",
            r#"{ "model": "openai/gpt-5.5", "autoupdate": false }"#,
        ),
    };
    harness.world.agent.write(settings_file, settings);
    let file = harness.world.agent.write(file, login.to_string());
    if harness.runtime == "opencode" {
        harness.restart_with("OPENCODE_DISABLE_DEFAULT_PLUGINS", "");
    }
    file
}

/// The generation that each refresh has given, or null if the provider refused it.
fn refreshes(harness: &Harness) -> Vec<Value> {
    harness.provider_log().iter().filter_map(|it| it.get("refreshed").cloned()).collect()
}

/// The owner's own runtime, with no sandbox, works with the tokens of the only refresh.
#[track_caller]
fn assert_owner_is_signed_in(harness: &Harness, login: &str) {
    assert_has(read(login), &format!("{REFRESH}-2"));
    assert_eq!(harness.run("owner", "--permission full_access", "say: in").ok().out(), "in\n");
    assert_eq!(refreshes(harness), [2]);
}

fn is_refreshed_outside_the_job(runtime: &'static str) {
    with_subscription(runtime, "", |harness| {
        // Asking a runtime for its models must not be what refreshes the login.
        let login = sign_in(harness, 3600);
        harness.run("first", "", "say: ok").ok();
        sign_in(harness, -60);
        harness.world.console.write("control/expired-1", "");
        let look = LOOK.replace("$OWNER", &harness.world.agent.path("").to_string_lossy());
        harness.run("j", WRITE, &look).ok();
        let seen = seen(harness);
        assert!(seen.contains("placeholder-") && !seen.contains(ACCESS) && !seen.contains(REFRESH));
        assert_owner_is_signed_in(harness, &login);
    });
}

macro_rules! for_each_runtime {
    ($($runtime:ident),*) => {
        mod an_expired_login_is_refreshed_outside_the_job {
            $(#[test]
            fn $runtime() {
                super::is_refreshed_outside_the_job(stringify!($runtime));
            })*
        }
    };
}

for_each_runtime!(claude, codex, gemini, hermes, kimi, opencode);

/// The provider has used the refresh token up and not yet answered, when the agent is killed, and
/// with it the supervisor of the job that asked.
fn eight_jobs_cross_an_expiry(harness: &mut Harness) {
    let login = sign_in(harness, 3600);
    let gate = harness.world.agent.path("gate");
    fs::create_dir(&gate).unwrap();
    harness.world.agent.run(&["policy", "set", "readable", gate.to_str().unwrap()]).ok();
    let prompt = format!("run: until [ -e {}/open ]; do sleep 0.1; done", gate.display());
    let ids = [0, 1, 2, 3, 4, 5, 6, 7].map(|number| format!("j{number}"));
    for (number, id) in ids.iter().enumerate() {
        harness
            .cli(&[
                "run",
                "box",
                "--detach",
                "--id",
                id,
                "--runtime",
                harness.runtime,
                "--prompt",
                &prompt,
            ])
            .ok();
        wait_until("its first request", || harness.requests().len() > number);
    }
    let hold = harness.world.console.write("control/hold", "");
    harness.world.console.write("control/expired-1", "");
    fs::write(gate.join("open"), "").unwrap();
    wait_until("a refresh", || !refreshes(harness).is_empty());
    if harness.runtime == "claude" {
        let locks = [".claude/.oauth_refresh.lock", ".claude.lock"];
        assert!(locks.iter().all(|lock| harness.world.agent.path(lock).is_dir()));
    }

    let agent = &mut harness.world.agent;
    let is_refreshing = |folder: &std::path::PathBuf| {
        File::open(folder.join("refreshing")).is_ok_and(|file| file.try_lock().is_err())
    };
    let folders = fs::read_dir(agent.state().join("tmp")).unwrap().map(|it| it.unwrap().path());
    let tag = folders.into_iter().find(is_refreshing).unwrap().file_name().unwrap().to_owned();
    let job_lock = agent.state().join("jobs").join(tag).join("lock");
    let holds_lock = |pid: &u32| {
        let open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        open.flat_map(|it| fs::read_link(it.path())).any(|it| it == job_lock)
    };
    agent.kill();
    kill(agent.job_processes().into_iter().find(holds_lock).unwrap());
    harness.world.console.await_online(false);
    harness.world.agent.start();
    harness.world.console.await_online(true);
    fs::remove_file(hold).unwrap();

    let status = |id: &String| {
        wait_for("the job's end", || {
            let job = harness.world.job(id);
            job["endedAt"].as_i64().map(|_| job["status"].as_str().unwrap().to_owned())
        })
    };
    let mut statuses: Vec<_> = ids.iter().map(status).collect();
    statuses.sort();
    assert_eq!(statuses, ["done", "done", "done", "done", "done", "done", "done", "interrupted"]);
    assert_owner_is_signed_in(harness, &login);
    harness.world.agent.await_no_job_processes();
}

#[test]
fn eight_claude_jobs_refresh_once_through_a_killed_agent_and_supervisor() {
    with_subscription("claude", MANY_AT_ONCE, eight_jobs_cross_an_expiry);
}

#[test]
fn eight_codex_jobs_refresh_once_through_a_killed_agent_and_supervisor() {
    with_subscription("codex", MANY_AT_ONCE, eight_jobs_cross_an_expiry);
}

#[test]
fn a_job_that_is_cancelled_during_a_refresh_still_saves_it() {
    with_subscription("claude", "jobs.cancel_grace = '0s'", |harness| {
        let login = sign_in(harness, -60);
        let hold = harness.world.console.write("control/hold", "");
        let job = harness.start("j", "", "say: ok");
        wait_until("a refresh", || !refreshes(harness).is_empty());
        harness.cli(&["cancel", "j"]).ok();
        wait_until("the runtime to be told to stop", || {
            read(harness.world.agent.path("wire")).contains("interrupt")
        });
        fs::remove_file(hold).unwrap();
        job.finish().code(130);
        assert_owner_is_signed_in(harness, &login);
    });
}

#[test]
fn unconfined_codex_jobs_take_turns_too() {
    with_subscription("codex", MANY_AT_ONCE, |harness| {
        let login = sign_in(harness, -60);
        let hold = harness.world.console.write("control/hold", "");
        let run = [
            "console",
            "run",
            "box",
            "--runtime",
            "codex",
            "--permission",
            "full_access",
            "--prompt",
            "say: ok",
        ];
        let jobs = [(); 3].map(|()| harness.world.console.spawn(&run));
        // One is redeeming the token, and each of the others has the lock's file open to wait.
        let own_lock = harness.world.agent.path(".codex/.ac-agent-refresh.lock");
        let mut askers = std::collections::BTreeSet::new();
        wait_until("all three to ask", || {
            askers.extend(harness.world.agent.job_processes().into_iter().filter(|pid| {
                let open = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
                open.flat_map(|it| fs::read_link(it.path())).any(|it| it == own_lock)
            }));
            askers.len() == jobs.len()
        });
        fs::remove_file(hold).unwrap();
        jobs.into_iter().for_each(|job| drop(job.finish().ok()));
        assert_owner_is_signed_in(harness, &login);
    });
}

#[test]
fn asking_a_runtime_for_its_sessions_does_not_cut_its_refresh_short() {
    with_subscription("codex", "", |harness| {
        let login = sign_in(harness, -60);
        let hold = harness.world.console.write("control/hold", "");
        let list = ["console", "sessions", "box", "--repo", "app", "--runtime", "codex"];
        let listing = harness.world.console.spawn(&list);
        wait_until("a refresh", || !refreshes(harness).is_empty());
        let own_lock = File::open(harness.world.agent.path(".codex/.ac-agent-refresh.lock"));
        assert!(own_lock.unwrap().try_lock().is_err());
        fs::remove_file(hold).unwrap();
        listing.finish().ok();
        assert_owner_is_signed_in(harness, &login);
    });
}

#[test]
fn the_login_of_an_mcp_server_that_the_policy_names_is_refreshed_for_the_owner_too() {
    with_subscription("opencode", "policy.mcp_servers = ['mail']", |harness| {
        let (agent, url) = (&harness.world.agent, "https://mcp.example/mcp");
        let file = agent.path(".config/opencode/opencode.json");
        // The model's key is one that never expires.
        let settings = read(&file).replace(KEY, &format!("{ACCESS}-0"));
        let mut settings: Value = serde_json::from_str(&settings).unwrap();
        settings["mcp"] = json!({ "mail": { "type": "remote", "url": url } });
        fs::write(file, settings.to_string()).unwrap();
        let tokens = json!({ "accessToken": format!("{ACCESS}-1"), "refreshToken": format!("{REFRESH}-1"), "expiresAt": 1 });
        let mail =
            json!({ "serverUrl": url, "tokens": tokens, "clientInfo": { "clientId": "client" } });
        let login =
            agent.write(".local/share/opencode/mcp-auth.json", json!({ "mail": mail }).to_string());
        harness.world.console.write("control/expired-1", "");
        harness.run("j", WRITE, LOOK).ok();
        assert_has(read(login), &format!("{REFRESH}-2"));
        assert_eq!(refreshes(harness), [2]);
        assert!(!seen(harness).contains(ACCESS) && !seen(harness).contains(REFRESH));
    });
}

#[test]
fn a_revoked_login_is_reported_and_left_as_it_is() {
    with_subscription("claude", "", |harness| {
        let login = sign_in(harness, -60);
        fs::write(&login, read(&login).replace(&format!("{REFRESH}-1"), &format!("{REFRESH}-0")))
            .unwrap();
        let before = read(&login);
        harness.run("j", "", "say: ok").fails(1, "claude auth login");
        assert_eq!(read(&login), before);
    });
}

#[test]
fn connectors_are_off_until_the_policy_names_them_and_a_command_cannot_make_a_key() {
    with_subscription("claude", "", |harness| {
        harness.restart_with("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "");
        for (runtime, path) in [("claude", "/v1/mcp_servers"), ("codex", "/backend-api/ps/mcp")] {
            harness.runtime = runtime;
            sign_in(harness, 3600);
            for named in ["other", "connectors"] {
                harness.world.agent.run(&["policy", "set", "mcp_servers", named]).ok();
                harness.run(&format!("{runtime}-{named}"), "", "say: ok").ok();
                let asks = |it: &Value| it["path"].as_str().is_some_and(|it| it.starts_with(path));
                assert_eq!(
                    harness.provider_log().iter().any(asks),
                    named == "connectors",
                    "{runtime}"
                );
            }
        }
        harness.runtime = "claude";
        let token = "$(grep -o 'sk-ant-oat01-[a-z0-9-]*' ~/.claude/.credentials.json)";
        let post = |path| {
            format!(
                "curl -s -o /dev/null -w '%{{http_code}} ' -d '' -H \"Authorization: Bearer {token}\" https://api.anthropic.com{path}"
            )
        };
        let both = [post("/v1/models"), post("/api/oauth/claude_cli/create_api_key")].join("; ");
        assert_has(harness.run("key", WRITE, &format!("run: {both}")).ok().out(), "404 403");
        let paths: Vec<_> =
            harness.provider_log().into_iter().map(|mut it| it["path"].take()).collect();
        assert!(
            paths.contains(&"/v1/models".into())
                && !format!("{paths:?}").contains("create_api_key")
        );
    });
}
