use std::fs;

use serde_json::{Value, json};

use crate::support::{Legacy, on_every_transport};

/// These fields of each row.
fn rows(legacy: &Legacy, fields: &[&str]) -> Value {
    let report = legacy.call_as_console("preflight.run", json!({})).ok();
    let pick = |row: &Value| fields.iter().map(|field| row[field].clone()).collect::<Value>();
    report["rows"].as_array().unwrap().iter().map(pick).collect()
}

#[test]
fn the_console_gets_five_rows_and_a_plugin_gets_none() {
    on_every_transport(
        // The link must go first, or the script would be the machine's own git.
        |agent| fs::remove_file(agent.path("bin/git")).unwrap(),
        |legacy| {
            let refusal = "preflight is the console's, not a plugin's";
            legacy.call("preflight.run", json!({})).refused(403, refusal);
            let report = legacy.call_as_console("preflight.run", json!({})).ok();
            assert_eq!(
                (&report["machine"], &report["searchPath"]),
                (&json!("box"), &json!("process"))
            );
            humantime::parse_rfc3339(report["checkedAt"].as_str().unwrap()).unwrap();
            let keys: Vec<_> = report["rows"][0].as_object().unwrap().keys().collect();
            assert_eq!(
                keys,
                ["cmd", "label", "status", "required", "path", "why", "version", "detail"]
            );
            let missing = ["git", "gh", "node", "claude", "chromium"]
                .map(|cmd| json!([cmd, "missing", cmd != "chromium", null, "", ""]));
            let fields = ["cmd", "status", "required", "path", "version", "detail"];
            assert_eq!(rows(legacy, &fields), json!(missing));

            let agent = &legacy.world.agent;
            // Each waits for another, so they pass only if they run at once.
            agent.fake("git", r#"touch "$HOME/a"; hold b; printf '\r\ngit 2.50\r\nmore\r\n'"#);
            agent.fake("gh", r#"touch "$HOME/b"; hold a; echo "gh $*""#);
            agent.fake("node", "echo early; printf 'first\nno libnode\n\n' >&2; exit 127");
            agent.fake("claude", "echo warning >&2; echo '2.1.0 (Claude Code)'");
            agent.fake("google-chrome", r#"touch "$HOME/browser-ran""#);
            let path = |name| agent.path("bin").join(name);
            let expected = json!([
                ["ok", path("git"), "git 2.50", ""],
                ["ok", path("gh"), "gh --version", ""],
                ["broken", path("node"), "", "no libnode"],
                ["ok", path("claude"), "2.1.0 (Claude Code)", ""],
                ["ok", path("google-chrome"), "", ""],
            ]);
            assert_eq!(rows(legacy, &["status", "path", "version", "detail"]), expected);
            assert!(!agent.path("browser-ran").exists());

            for (says, detail) in
                [("", "run gh auth login"), ("offline", "run gh auth login -- offline")]
            {
                agent.fake(
                    "gh",
                    &format!(
                        r#"[ "$*" != 'auth status' ] || {{ echo {says} >&2; exit 1; }}; echo gh 2"#
                    ),
                );
                let row = &rows(legacy, &["status", "version", "detail"])[1];
                assert_eq!(*row, json!(["unauthenticated", "gh 2", detail]));
            }
        },
    );
}

#[test]
fn a_program_under_a_version_manager_is_off_path() {
    on_every_transport(
        |agent| agent.home.set("VOLTA_HOME", agent.path("moved")),
        |legacy| {
            let agent = &legacy.world.agent;
            let install = |folder: &str, name: &str| {
                agent.fake(name, "echo v1");
                fs::create_dir_all(agent.path(folder)).unwrap();
                let path = agent.path(folder).join(name);
                fs::rename(agent.path("bin").join(name), &path).unwrap();
                path
            };
            // Each of these is preferred to those before it.
            for folder in [
                ".asdf/installs/nodejs/22.1.0/bin",
                ".volta/bin",
                "moved/bin",
                ".nvm/versions/node/v9.0.0/bin",
                ".nvm/versions/node/v22.1.0/bin",
                ".local/share/fnm/node-versions/v20.0.0/installation/bin",
            ] {
                let path = install(folder, "node");
                let off_path =
                    json!(["off-path", path, "found under a version manager, not on PATH"]);
                assert_eq!(rows(legacy, &["status", "path", "detail"])[2], off_path);
            }
            let browser = install(".asdf/shims", "chromium");
            agent.fake("node", "echo v1");
            let found = rows(legacy, &["status", "path"]);
            assert_eq!(found[2], json!(["ok", agent.path("bin/node")]));
            assert_eq!(found[4], json!(["ok", browser]));
        },
    );
}
