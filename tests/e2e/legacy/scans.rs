//! The rules that all scans share, and the two that read no transcript.

use std::{fs, os::unix::fs::symlink, path::Path};

use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::{Value, json};

use crate::support::{
    Agent, Legacy, Transport, counted, is_alive, on_every_transport, pid_in, read, wait_until,
};

const KINDS: [&str; 4] =
    ["context-pressure", "memory-footprint", "subagent-cost", "toolchain-inventory"];

pub fn scan(legacy: &Legacy, kind: &str) -> Value {
    legacy.call(&format!("scan.{kind}"), json!({})).ok()["payload"].take()
}

/// The values of some fields, for each of the rows.
pub fn columns(rows: &Value, names: &[&str]) -> Value {
    let pick = |row: &Value| names.iter().map(|name| row[name].clone()).collect::<Value>();
    rows.as_array().unwrap().iter().map(pick).collect()
}

fn make_pipe(path: &Path) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    mkfifoat(CWD, path, Mode::RWXU).unwrap();
}

/// Has `context-pressure` hang, as on a dead mount, until something is written to the pipe.
fn block_the_cache(agent: &Agent) -> std::path::PathBuf {
    let pipe = agent.state().join("scans/context-pressure.json");
    agent.write(".claude/projects/app/notes.txt", "");
    make_pipe(&pipe);
    pipe
}

#[test]
fn each_kind_answers_in_one_envelope_and_needs_its_own_capability() {
    on_every_transport(
        |_| {},
        |legacy| {
            for kind in KINDS {
                let answer = legacy.call(&format!("scan.{kind}"), json!({})).ok();
                let fields = Vec::from_iter(answer.as_object().unwrap().keys());
                assert_eq!(fields, ["ok", "kind", "generatedAt", "durationMs", "payload"]);
                assert_eq!(answer["kind"], kind);
                humantime::parse_rfc3339(answer["generatedAt"].as_str().unwrap()).unwrap();
                assert!(answer["durationMs"].is_u64() && answer["payload"].is_object());
            }
            assert_eq!(scan(legacy, "subagent-cost")["reason"], "root missing");
            legacy.call("scan.everything", json!({})).refused(404, "no such verb");

            legacy.world.agent.configure("policy.deny = ['agent.scan.subagent-cost']");
            legacy.call("scan.subagent-cost", json!({})).refused_saying(403, "subagent-cost");
            scan(legacy, "context-pressure");
        },
    );
}

#[test]
fn a_failed_scan_says_why_and_frees_its_lock() {
    on_every_transport(
        |_| {},
        |legacy| {
            let root = legacy.world.agent.write(".claude/projects", "a file");
            let error = format!("cannot list {root}: Not a directory (os error 20)");
            for _ in 0..2 {
                legacy.call("scan.context-pressure", json!({})).refused(502, &error);
            }
        },
    );
}

#[test]
fn a_second_scan_of_a_kind_is_refused_while_other_kinds_run() {
    let prepare = |agent: &mut Agent| agent.fake("node", "echo $$ > ~/probe; hold go; echo v1.2");
    on_every_transport(prepare, |legacy| {
        std::thread::scope(|scope| {
            let first = scope.spawn(|| scan(legacy, "toolchain-inventory"));
            pid_in(legacy.world.agent.path("probe"));
            legacy.call("scan.toolchain-inventory", json!({})).refused(409, "scan already running");
            scan(legacy, "memory-footprint");
            legacy.world.agent.release("go");
            assert_eq!(first.join().unwrap()["sides"][0]["tools"][0]["version"], "1.2");
        });
        scan(legacy, "toolchain-inventory");
    });
}

#[test]
fn a_scan_goes_on_when_its_caller_hangs_up() {
    let legacy = Legacy::new(Transport::Listener, |agent| {
        agent.fake("node", "echo $$ > ~/probe; hold go; touch ~/ended");
    });
    let (agent, mut caller) = (&legacy.world.agent, legacy.server.connect().unwrap());
    let request = format!(
        "POST /v1/scan/toolchain-inventory HTTP/1.1\r\nhost: {}\r\nauthorization: {}\r\n\
         x-ac-plugin: reports\r\nx-ac-grants-revision: 1\r\ncontent-length: 2\r\n\r\n{{}}",
        legacy.server.authority(),
        legacy.bearer,
    );
    std::io::Write::write_all(&mut caller, request.as_bytes()).unwrap();
    pid_in(agent.path("probe"));
    drop(caller);
    legacy.call("scan.toolchain-inventory", json!({})).refused(409, "scan already running");
    agent.release("go");
    wait_until("the probe to end by itself", || agent.path("ended").exists());
}

#[test]
fn a_scan_that_times_out_holds_its_lock_until_it_ends() {
    let prepare = |agent: &mut Agent| agent.configure("scans.time_limit = '2s'");
    on_every_transport(prepare, |legacy| {
        let pipe = block_the_cache(&legacy.world.agent);
        let call = || legacy.call("scan.context-pressure", json!({}));
        call().refused(504, "scan timed out after 2000 ms");
        call().refused(409, "scan already running (timed out, still finishing)");
        let writer = fs::File::create(&pipe).unwrap();
        fs::remove_file(pipe).unwrap();
        drop(writer);
        wait_until("the turn to be free", || call().body["ok"] == true);
        assert!(!legacy.world.agent.log().contains("abandoned"));
    });
}

#[test]
fn a_scan_that_never_ends_is_abandoned_and_a_late_probe_is_killed() {
    let legacy = Legacy::new(Transport::Listener, |agent| {
        agent.configure("scans.time_limit = '200ms'");
        agent.fake("node", "echo $$ > ~/probe; hold never");
    });
    let agent = &legacy.world.agent;
    block_the_cache(agent);
    let call = |kind| legacy.call(&format!("scan.{kind}"), json!({}));
    call("context-pressure").refused(504, "scan timed out after 200 ms");
    wait_until("the scan to be abandoned", || agent.log().contains("abandoned"));
    call("context-pressure").refused(504, "scan timed out after 200 ms");

    agent.configure("scans.time_limit = '3s'");
    call("toolchain-inventory").refused(504, "scan timed out after 3000 ms");
    let probe = pid_in(agent.path("probe"));
    wait_until("the probe to be killed", || !is_alive(probe));
}

#[test]
fn the_eight_layers_are_measured_and_never_quoted() {
    let legacy = Legacy::new(Transport::Listener, |_| {});
    let agent = &legacy.world.agent;
    let app = agent.path("repos/my_app.é").to_str().unwrap().to_owned();
    let project = app.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    for (path, content) in [
        (".claude/CLAUDE.md", "secret\r\nsecret\r\n"),
        (".claude/rules/a.md", "secret\n"),
        (".claude/rules/deep/b.md", "secret"),
        (".claude/rules/c.txt", "not a rule"),
        ("repos/my_app.é/.git/HEAD", ""),
        ("repos/my_app.é/AGENTS.md", "1234"),
        ("repos/my_app.é/.claude/CLAUDE.md", "12345"),
        ("repos/my_app.é/.claude/rules/style.md", "\n\n\n"),
        ("repos/my_app.é/CLAUDE.local.md", ""),
        (&format!(".claude/projects/{project}/memory/MEMORY.md"), &counted(250)),
        ("repos/tree/.git", &format!("gitdir: {app}/.git/worktrees/tree\n")),
        ("repos/no-checkout/CLAUDE.md", "secret"),
    ] {
        agent.write(path, content);
    }
    symlink("AGENTS.md", format!("{app}/CLAUDE.md")).unwrap();
    symlink(".", format!("{app}/.claude/rules/loop")).unwrap();
    make_pipe(&agent.path("repos/tree/CLAUDE.md"));

    let payload = scan(&legacy, "memory-footprint");
    assert!(payload["estimated"] == true && !payload.to_string().contains("secret"));
    let sizes = |part: &Value| {
        columns(&part["layers"], &["layer", "files", "bytes", "lines", "tokens", "truncated"])
    };
    let global = sizes(&payload["global"]);
    assert_eq!(global[0][0], "enterprise");
    assert_eq!(global[1], json!(["user", 1, 16, 2, 4, false]));
    assert_eq!(global[2], json!(["user-rules", 2, 13, 2, 4, false]));
    let memory = json!(["auto-memory", 1, 692, 200, 173, true]);
    let expected = json!([
        ["project", 1, 4, 1, 1, false],
        ["project-alt", 1, 5, 1, 2, false],
        ["project-rules", 1, 3, 3, 1, false],
        ["project-local", 1, 0, 0, 0, false],
        memory,
    ]);
    assert_eq!(sizes(&payload["repos"][0]), expected);
    let everywhere = global[0][4].as_u64().unwrap() + 8;
    assert_eq!(
        columns(&payload["repos"], &["repo", "name", "sessionTokens"]),
        json!([["my_app.é", "my_app.é", everywhere + 177], ["tree", "tree", everywhere + 173]])
    );
    let pipe = agent.path("repos/tree/CLAUDE.md");
    assert_eq!(columns(&payload["unreadable"], &["path"]), json!([[pipe]]));
}

#[test]
fn tools_are_probed_in_the_scans_folder_and_others_are_only_listed() {
    let legacy = Legacy::new(Transport::Listener, |agent| {
        agent.fake("rg", "echo ripgrep 14.1.0");
        fs::create_dir_all(agent.path(".cargo/bin")).unwrap();
        fs::rename(agent.path("bin/rg"), agent.path(".cargo/bin/rg")).unwrap();
        agent.write(".cargo/bin/node", "not executable");
        agent.fake("rg", "echo shadowed 1.0");
        agent.fake("pnpm", r#"echo "$(pwd -P) $*" > ~/where; echo 9.1.0"#);
        agent.fake("java", r#"[ "$1" = -version ] && echo 'openjdk version "17.0.9"' >&2"#);
        agent.fake("python3", "echo 'pyenv: version 3.9.1 is not installed' >&2; exit 1");
        agent.fake("deploy", "touch ~/deployed");
        let path = std::env::join_paths([agent.path(".cargo/bin"), agent.path("bin")]).unwrap();
        agent.home.set("PATH", path);
    });
    let (agent, payload) = (&legacy.world.agent, scan(&legacy, "toolchain-inventory"));
    let host = rustix::system::uname().nodename().to_str().unwrap().to_owned();
    assert_eq!(
        columns(&json!([payload]), &["schemaVersion", "host", "hostname", "os"]),
        json!([[1, host, host, "linux"]])
    );
    humantime::parse_rfc3339(payload["generated"].as_str().unwrap()).unwrap();
    assert_eq!(columns(&payload["sides"], &["side"]), json!([["linux"]]));

    let side = &payload["sides"][0];
    let mut tools = columns(&side["tools"], &["name", "category", "version", "path", "source"]);
    let git = tools.as_array_mut().unwrap().remove(3);
    let printed = agent.program("git").arg("--version").output().unwrap().stdout;
    let version = git[2].as_str().filter(|version| version.starts_with("2.")).unwrap();
    crate::support::assert_has(String::from_utf8(printed).unwrap(), version);
    let expected = json!([
        ["python", "language", "", agent.path("bin/python3"), "user-install"],
        ["java", "language", "17.0.9", agent.path("bin/java"), "user-install"],
        ["pnpm", "package-manager", "9.1.0", agent.path("bin/pnpm"), "user-install"],
        ["ripgrep", "utility", "14.1.0", agent.path(".cargo/bin/rg"), "cargo"],
    ]);
    assert_eq!(tools, expected);
    let folder = agent.state().join("scans");
    assert_eq!(read(agent.path("where")), format!("{} --version\n", folder.display()));
    let others = side["uncatalogued"].as_array().unwrap();
    assert!(others.contains(&json!({ "name": "deploy", "path": agent.path("bin/deploy") })));
    assert!(others.iter().all(|it| it["name"] != "rg") && !agent.path("deployed").exists());
}
