//! `--env` and `--cwd`.

use std::os::unix::fs::symlink;

use crate::support::{Origin, World, assert_has};

#[test]
fn a_variable_arrives_as_it_was_typed() {
    let world = World::new();
    let value = " a=b $HOME 'c'\n\"d\" é ";
    let flags = ["--env", &format!("ODD={value}"), "--env", "EMPTY="];
    let ran = world.attach(&flags, r#"printf '%s|%s' "$ODD" "${EMPTY-unset}""#).finish();
    assert_eq!(ran.ok().out(), format!("{value}|"));
    world.sh_with("--env NAME", "true").fails(125, "NAME=VALUE");
    world.sh_with("--env 1A=b", "true").fails(125, "starts with no digit");
}

#[test]
fn an_ended_jobs_variable_is_not_left_in_the_journals_file() {
    let mut world = World::new();
    // It fills pages of its own, which nothing overwrites by chance.
    let value = "an-invented-value.".repeat(1000);
    world.attach(&["--env", &format!("LONG={value}")], "true").finish().ok();
    // The next job's acceptance is synced after this one's end.
    world.sh("true").ok();
    world.agent.kill();
    let path = world.agent.state().join("journal.db");
    let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
    rusqlite::Connection::open(&path).unwrap().query_row(checkpoint, [], |_| Ok(())).unwrap();
    let journal = std::fs::read(path).unwrap();
    assert!(memchr::memmem::find(&journal, b"an-invented-value").is_none());
}

#[test]
fn the_policy_bounds_the_names() {
    let world = World::new();
    for name in ["LD_PRELOAD", "PATH", "HOME"] {
        let advice = format!("policy set variables --add {name}");
        world.sh_with(&format!("--env {name}=x"), "true").fails(125, &advice);
    }
    world.sh_with("--env AC_AGENT_SANDBOX=none", "true").fails(125, "no caller may set");
    world.agent.configure("policy.variables = ['APP_*']");
    assert_eq!(world.sh_with("--env APP_MODE=ci", "echo $APP_MODE").ok().out(), "ci\n");
    world.sh_with("--env RUST_LOG=debug", "true").fails(125, "does not let a console set RUST_LOG");
}

#[test]
fn an_owner_who_must_approve_a_job_is_shown_its_inputs() {
    let world =
        World::with("policy.unconfined = 'approve'\npolicy.max_permission = 'workspace_write'");
    world.console.set_secret("TOKEN", "open sesame", &[]).ok();
    world.sh_with("--detach --id j --env MODE=fast --secret TOKEN --artifact out/*", "true").ok();
    world.await_status("j", "queued");
    let shown = world.agent.run(&["jobs", "approve", "j"]).code(1).err();
    ["MODE", "fast", "TOKEN", "out/*"].into_iter().for_each(|text| assert_has(&shown, text));
    assert!(!shown.contains("sesame"), "{shown}");
}

#[test]
fn a_job_starts_in_a_folder_inside_its_own() {
    let world = World::new();
    let app = Origin::new(&world.agent).clone_as("app");
    world.agent.write("repos/app/web/ui/name", "ui");
    symlink(world.agent.path(".config"), app.join("out")).unwrap();
    assert_eq!(world.sh_with("--repo app --cwd ./web/ui/", "cat name").ok().out(), "ui");
    for (folder, refusal) in [
        ("../origin", "inside the job's folder"),
        ("/etc", "inside the job's folder"),
        ("out", "there is no folder"),
        ("missing", "there is no folder"),
    ] {
        world.sh_with(&format!("--repo app --cwd {folder}"), "true").fails(125, refusal);
    }
}
