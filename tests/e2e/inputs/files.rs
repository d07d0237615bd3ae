//! `--file`.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
};

use serde_json::json;

use super::noise;
use crate::support::{Origin, World, assert_has, files, read, wait_until};

const LARGE: usize = 3 << 20;

#[test]
fn files_and_folders_arrive_with_their_paths_run_bits_and_links() {
    let world = World::new();
    let script = world.console.write("ci/build.sh", "#!/bin/sh\necho built\n");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    world.console.write("ci/deep/a b é.txt", "text");
    world.console.write("ci/nothing", "");
    fs::create_dir(world.console.path("ci/empty")).unwrap();
    symlink("deep/a b é.txt", world.console.path("ci/link")).unwrap();
    let elsewhere = world.console.write("elsewhere/data", "data");
    let flags = format!("--file ci --file {elsewhere} --file {elsewhere}:in/copy");
    let script = "ci/build.sh; cat ci/link data in/copy; echo; find . -mindepth 1 -printf '%y %P\n' | LC_ALL=C sort -k2";
    let expected = "built\ntextdatadata\nd ci\nf ci/build.sh\nd ci/deep\nf ci/deep/a b é.txt\n\
                    d ci/empty\nl ci/link\nf ci/nothing\nf data\nd in\nf in/copy\n";
    assert_eq!(world.sh_with(&flags, script).ok().out(), expected);
    world.sh_with("--file missing", "true").fails(125, "missing");
    world.sh_with("--file ci:../up", "true").fails(125, "inside the job's folder");
}

#[test]
fn what_the_machine_has_is_not_sent_again_and_no_job_can_change_it() {
    let world = World::new();
    let content = noise(LARGE);
    world.console.write("large", &content);
    world.console.write("small", "small");
    let downloaded = || world.console.relay.downloaded() as usize;
    assert_eq!(
        world.sh_with("--file large", "cat large; echo changed > large").ok().0.stdout,
        content
    );
    let before = downloaded();
    assert!(before > LARGE);
    let ran = world.sh_with("--file large:other --file small", "cat other").ok();
    assert_eq!(ran.0.stdout, content);
    assert!(downloaded() - before < LARGE / 10, "{}", downloaded() - before);
}

#[test]
fn a_file_that_the_machines_disk_has_damaged_is_fetched_again() {
    let world = World::new();
    let content = noise(LARGE);
    world.console.write("large", &content);
    world.sh_with("--file large", "true").ok();
    let is_it = |path: &_| fs::read(path).is_ok_and(|it| it == content);
    let kept = Vec::from_iter(files(&world.agent.state().join("blobs")).into_iter().filter(is_it));
    assert_eq!(kept.len(), 1);
    fs::write(&kept[0], noise(LARGE)).unwrap();
    assert_eq!(world.sh_with("--file large", "cat large").ok().0.stdout, content);
}

#[test]
fn a_job_that_waits_gets_its_files_after_both_sides_have_restarted() {
    let mut world = World::new();
    world.agent.kill();
    world.console.await_online(false);
    let path = world.console.write("input", "as it was");
    world.sh_with("--detach --id j --file input", "cat input").ok();
    fs::remove_file(path).unwrap();
    world.console.kill();
    world.console.start();
    world.agent.start();
    assert_eq!(world.follow("j").ok().out(), "as it was");
}

#[test]
fn a_file_cannot_reach_git_or_pass_through_a_link_in_the_owners_checkout() {
    let world = World::new();
    let app = Origin::new(&world.agent).clone_as("app");
    let outside = world.agent.write("outside/file", "the owner's");
    symlink(world.agent.path("outside"), app.join("out")).unwrap();
    symlink(&outside, app.join("link")).unwrap();
    fs::hard_link(&outside, app.join("hard")).unwrap();
    world.console.write("sent", "sent");
    let send = |to: &str| {
        world.sh_with(&format!("--repo app --permission workspace_write --file sent:{to}"), "true")
    };
    send(".git/hooks/pre-commit").fails(125, "git's own files");
    send("out/file").fails(125, "cannot write");
    // These are replaced, and not written through.
    send("link").ok();
    assert_has(send("hard").ok().err(), "the job's files have replaced hard on the machine");
    assert_eq!([send("hard").ok().err(), send("new").ok().err()], ["", ""]);
    assert_eq!(
        [read(outside), read(app.join("link")), read(app.join("hard"))],
        ["the owner's", "sent", "sent"]
    );
    assert!(!app.join(".git/hooks/pre-commit").exists());
    world.sh_with("--repo app --permission read_only --file sent", "true").fails(125, "--ref HEAD");
}

#[test]
fn a_checkout_is_sent_without_its_git_folder() {
    let world = World::new();
    let origin = Origin::new(&world.agent);
    let commit = origin.git(&origin.clone_as("app"), "rev-parse HEAD");
    Origin::new(&world.console);
    let ran = world
        .sh_with("--repo app --ref trunk --file origin:.", "git rev-parse HEAD; git status -s")
        .ok();
    assert_has(ran.err(), "origin is sent without .git");
    assert_eq!(ran.out(), format!("{commit}\n M file\n"));
    world.sh_with("--file origin:. --file origin/.git:.git", "git log").ok();
    world
        .sh_with("--repo app --ref trunk --file origin/.git:.git", "true")
        .fails(125, "git's own files");
}

#[test]
fn the_console_takes_only_the_bytes_that_a_manifest_has_named() {
    let world = World::new();
    let operator = world.console.operator();
    let post = |path: &str, body: &str| operator.send("POST", path, body).unwrap();
    let digest = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824";
    let manifest = |path: &str, size: u64| {
        json!({ "entries": [{ "path": path, "type": "file", "digest": digest, "size": size }] })
            .to_string()
    };
    let blob = format!("blobs/{digest}-5");
    assert_eq!(post(&blob, "hello").status, 404);
    assert_eq!(post("files", &manifest("../a", 5)).status, 400);
    assert_eq!(post("files", &manifest("a", 11 << 30)).status, 413);

    let files = post("files", &manifest("a", 5)).json()["files"].take();
    let job = json!({ "verb": "jobs.start", "id": "j", "body": { "command": ["cat", "a"], "files": files } });
    assert_eq!(post("machines/box/requests", &job.to_string()).status, 404);
    assert_eq!(post(&blob, "HELLO").status, 400);
    assert_eq!(post(&blob, "hel").json()["offset"], 3);
    assert_eq!(post(&format!("{blob}?offset=3"), "lo").json()["stored"], true);
    assert_eq!(post("files", &manifest("a", 5)).json()["missing"], json!([]));
    assert_eq!(post("machines/box/requests", &job.to_string()).status, 200);
    assert_eq!(world.follow("j").ok().out(), "hello");
}

#[test]
fn a_job_that_is_still_receiving_its_files_says_so_and_can_be_cancelled() {
    let world = World::new();
    world.console.write("large", noise(LARGE));
    world.console.relay.throttle_downloads(Some(100_000));
    world.sh_with("--detach --id j --file large", "touch ~/ran").ok();
    wait_until("the files to be on their way", || world.job("j")["preparing"] == "files");
    world.console.cli(&["cancel", "j"]).ok();
    world.console.relay.throttle_downloads(None);
    world.await_status("j", "cancelled");
    assert!(!world.agent.path("ran").exists());
}
