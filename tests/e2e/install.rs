//! What `install` does before it needs a service manager. `tests/external` has the rest.

use std::os::unix::fs::symlink;

use crate::support::{Agent, Home, assert_has, files, read};

/// A machine whose service manager cannot be reached.
fn machine() -> Agent {
    let mut agent = Agent::new("");
    agent.fake("systemctl", "echo 'Failed to connect to bus' >&2; exit 1");
    agent.home.set("PATH", agent.path("bin"));
    agent
}

#[test]
fn a_dry_run_prints_each_managers_files_without_a_secret_and_changes_nothing() {
    for (manager, wanted) in [
        (
            "systemd",
            &[
                "Type=notify",
                "WatchdogSec=",
                "KillMode=process",
                "OOMPolicy=continue",
                "Delegate=cpu memory pids",
                r#""--profile" "work""#,
            ][..],
        ),
        (
            "launchd",
            &["<string>ac-agent-work</string>", "AbandonProcessGroup", "launchctl bootstrap gui/"],
        ),
        (
            "schtasks",
            &[
                "<ExecutionTimeLimit>PT0S",
                "<DisallowStartIfOnBatteries>false",
                "shell.Run(line, 0, true)",
            ],
        ),
    ] {
        let mut home = Home::new();
        home.set("PATH", home.path("bin"));
        home.set("AC_AGENT_MANAGER", manager);
        home.set("HTTPS_PROXY", "http://user:hunter22@proxy.invalid");
        let printed = home.run(&["install", "--dry-run", "--profile", "work"]).ok().out();
        wanted.iter().for_each(|text| assert_has(&printed, text));
        assert_has(&printed, home.path(".local/state/ac-agent/profiles/work").to_str().unwrap());
        assert!(!printed.contains("hunter22") && !printed.contains("{{"), "{printed}");
        assert!(files(&home.path("")).iter().all(|file| file.starts_with(home.path(".output"))));
    }
}

#[test]
fn what_cannot_work_is_refused_before_anything_changes() {
    let mut agent = machine();
    let config = read(agent.path(Agent::CONFIG));
    agent.run(&["install", "--repos-root", "repos"]).fails(1, "must be an absolute path");
    agent.run(&["install", "--state-dir", "two\nlines"]).fails(1, "not printable text");
    agent.run(&["install", "--port", "1"]).fails(1, "cannot reach your service manager");
    for command in ["start", "stop", "restart"] {
        agent.run(&[command]).fails(1, "run `ac-agent install`");
    }
    agent.run(&["logs"]).fails(1, "only a service keeps one");
    assert!(!agent.state().exists() && read(agent.path(Agent::CONFIG)) == config);
    agent.start();
    agent.run(&["install"]).fails(1, "stop it first");
}

#[test]
fn an_appdata_that_a_package_redirects_is_refused_and_a_stale_copy_is_not() {
    let mut agent = machine();
    agent.home.set("LOCALAPPDATA", agent.path("Local"));
    agent.home.set("AC_AGENT_STATE_DIR", agent.path("Local/ac-agent"));
    agent.write("Local/Packages/Old_1/LocalCache/Local/ac-agent/cert.pem", "");
    assert_eq!(agent.run(&["status"]).ok().json()["virtualized"], false);
    agent.write("Local/Packages/Claude_x/LocalCache/other", "");
    symlink(agent.path("Local"), agent.path("Local/Packages/Claude_x/LocalCache/Local")).unwrap();
    agent.run(&["install"]).fails(1, "packaged app (Claude_x)");
    assert_eq!(agent.run(&["status"]).ok().json()["virtualized"], true);
}

#[test]
fn uninstall_leaves_another_programs_service_and_the_owners_own_files() {
    let agent = machine();
    agent.write(".local/state/ac-agent/cert.pem", "");
    let unit = agent.write(".config/systemd/user/ac-agent.service", "[Service]\nExecStart=node");
    agent.run(&["uninstall", "--purge"]).fails(1, "nothing was changed");
    assert!(agent.state().join("cert.pem").exists());
    std::fs::remove_file(unit).unwrap();
    let own = ["jobs/1/a", "logs/app.log", "notes.txt", "releases/v1/a"];
    let own = own.map(|name| {
        std::path::PathBuf::from(agent.write(&format!(".local/state/ac-agent/{name}"), "mine"))
    });
    agent.run(&["uninstall"]).ok();
    assert!(agent.state().join("cert.pem").exists(), "no agent has used this folder");
    agent.write(".local/state/ac-agent/journal.db", "");
    agent.run(&["uninstall"]).ok();
    let mut left = files(&agent.state());
    left.sort();
    assert_eq!(left, own);
    assert!(agent.path(Agent::CONFIG).exists());
}

#[test]
fn uninstall_removes_tokens_and_all_that_callers_and_extensions_kept() {
    let agent = machine();
    agent.add_token("chat", &[]);
    let (tag, desk) = ("473a2dbf1c3c7fac", "0123456789abcdef01234567");
    for name in [
        "journal.db",
        "once.json",
        "runtimes.json",
        &format!("blobs/{}-1", tag.repeat(4)),
        &format!("clones/{tag}"),
        &format!("mirrors/{desk}/HEAD"),
        &format!("conversations/{tag}/file"),
        &format!("desks/{desk}/agents/ada/memory/MEMORY.md"),
        "extension-data/browser/cookies",
        &format!("mail/{tag}/letters"),
        "proposals/notes.json",
        "runtime-data/opencode/file",
        "trusted-extensions/browser/trusted.json",
        "worktrees/j-0a1b2c.json",
    ] {
        agent.write(&format!(".local/state/ac-agent/{name}"), "");
    }
    agent.run(&["uninstall"]).ok();
    assert_eq!(files(&agent.state()), [""; 0].map(std::path::PathBuf::from));
}
