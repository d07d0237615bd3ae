//! `agent.toml` as people really write it.

use std::fs;

use crate::support::{Agent, Console, World, assert_has, read};

const HAND_WRITTEN: &str = "\
# My laptop.
port = 8788 # from the old agent

[policy]
# Careful!
max_permission = 'read_only'  # for now
deny = ['agent.exec.command', 'agent.git.pull']

[polling]
key = [1, 2]
";

#[test]
fn an_edit_keeps_comments_unknown_keys_line_endings_and_a_link() {
    let console = Console::new(&[]);
    for (start, line_end) in [("", "\n"), ("\u{feff}", "\r\n")] {
        let agent = Agent::new("");
        let real = agent.write(
            "dotfiles/agent.toml",
            format!("{start}{}", HAND_WRITTEN.replace('\n', line_end)),
        );
        fs::remove_file(agent.path(Agent::CONFIG)).unwrap();
        std::os::unix::fs::symlink(&real, agent.path(Agent::CONFIG)).unwrap();
        agent
            .enrol(
                &console,
                &console.url(),
                &["--allow", "agent.exec.command", "--max-permission", "full_access"],
            )
            .ok();
        let expected = HAND_WRITTEN.replace("'read_only'", "\"full_access\"").replace(
            "'agent.exec.command', 'agent.git.pull']",
            " 'agent.git.pull']\nallow = [\"agent.exec.command\"]",
        );
        assert_eq!(read(real).trim_start_matches('\u{feff}'), expected.replace('\n', line_end));
    }
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_cause_and_never_rewritten() {
    let agent = Agent::new("");
    agent.write("checkout/.git/HEAD", "");
    for (text, complaint) in [
        ("# one\r\n\r\nmachine = \"box\r\n", "line 3: "),
        ("[jobs]\nmax_running = 0", "line 2: invalid value: integer `0`"),
        ("[polcy]\ndeny = []", "line 1: [polcy] must be spelled [policy]"),
    ] {
        let path = agent.write(Agent::CONFIG, text);
        for command in [
            &["serve"][..],
            &["repos", "add", "checkout"],
            &["pair", "--console", "http://127.0.0.1:0", "--allow", "agent.git.read"],
        ] {
            agent.run(command).fails(1, &format!("{path} {complaint}"));
        }
        assert_has(
            agent.run(&["status"]).ok().json()["configProblem"].as_str().unwrap(),
            complaint,
        );
        assert_eq!(read(path), text);
    }
}

#[test]
fn a_broken_edit_keeps_the_last_good_policy_and_a_mistyped_rule_refuses_new_work() {
    let world = World::with("policy.deny = ['agent.git.read']");
    for mistake in ["[policy", "policy.deny = ['agent.*']"] {
        world.agent.configure(mistake);
        world.sh("true").ok();
        assert_eq!(world.call("repos.list", serde_json::json!({}))["ok"], false);
        let shown = world.agent.run(&["policy", "show"]).ok();
        assert_has(shown.err(), "keeps its last good policy");
        assert!(shown.out().contains("agent.git.pull") && !shown.out().contains("agent.git.read"));
    }
    assert_has(world.agent.log(), "keeping the last good settings");
    world.agent.configure("policy.Deny = ['agent.exec.command']");
    world.sh("true").fails(125, "until its owner corrects its agent.toml");
    world.agent.configure("");
    world.sh("true").ok();
}

#[test]
fn settings_are_shown_masked_exported_whole_and_imported_only_if_valid() {
    let (first, second) = (
        Agent::new(
            "# Mine.\nenv.API_TOKEN = 'hunter2222'\njobs.max_running = 3\nmask.values = ['pin42']\nwebhooks = [{ url = 'https://a.invalid/pin42', secret = 'sixteen or more bytes' }]",
        ),
        Agent::new("jobs.max_queued = 7"),
    );
    for flags in [&[][..], &["--json"]] {
        let shown = first.run(&[&["config", "show"], flags].concat()).ok().out();
        assert!(
            shown.contains("API_TOKEN")
                && !["hunter2222", "pin42", "sixteen"].iter().any(|it| shown.contains(it)),
            "{shown}"
        );
    }
    let exported = first.run(&["config", "export"]).ok().out();
    assert_eq!(exported.trim_end(), read(first.path(Agent::CONFIG)));

    let before = read(second.path(Agent::CONFIG));
    second
        .run_with_input(&["config", "import", "-"], b"[jobs]\nmax_running = 0")
        .fails(1, "line 2");
    assert_eq!(read(second.path(Agent::CONFIG)), before);
    let file = second.write("theirs.toml", format!("\u{feff}{}", exported.replace('\n', "\r\n")));
    let jobs = || second.run(&["config", "show", "--json"]).json()["settings"]["jobs"].take();
    second.run(&["config", "import", &file, "--merge"]).ok();
    assert_eq!([&jobs()["max_running"], &jobs()["max_queued"]], [3, 7]);
    second.run(&["config", "import", &file]).ok();
    assert!(jobs()["max_queued"].is_null() && read(second.path(Agent::CONFIG)).contains("# Mine."));
}

#[test]
fn folders_from_the_environment_must_be_absolute() {
    for name in ["AC_AGENT_CONFIG_DIR", "AC_AGENT_STATE_DIR", "AC_AGENT_REPOS_ROOT"] {
        let mut agent = Agent::new("");
        agent.home.set(name, "here");
        agent
            .run(&["serve"])
            .fails(1, &format!("{name} must be an absolute path, but is \"here\""));
    }
}

#[test]
fn the_documented_example_is_valid() {
    let example = include_str!("../../docs/configuration.md").split("```toml\n").nth(1).unwrap();
    let agent = Agent::new("");
    agent.write(Agent::CONFIG, example.split_once("```").unwrap().0);
    let status = agent.run(&["status"]).ok().json();
    assert!(status["configProblem"].is_null(), "{status}");
    assert_eq!(status["reposRoot"], agent.path("repos").to_str().unwrap());
}
