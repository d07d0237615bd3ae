//! `--artifact`, and `console artifacts`.

use std::{fs, os::unix::fs::symlink};

use serde_json::json;

use super::{is_executable, noise};
use crate::support::{Agent, Console, Origin, World, assert_has, files, read, wait_until};

fn paths(world: &World, job: &str) -> Vec<String> {
    let list = world.console.cli(&["artifacts", job, "--json"]).ok().json();
    list["entries"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["path"].as_str().unwrap().into())
        .collect()
}

#[test]
fn they_arrive_exact_after_a_failure_too_and_outlast_their_machine() {
    let mut world = World::new();
    let content = noise(3 << 20);
    world.agent.write("noise", &content);
    let script = "mkdir -p dist/lib dist/empty; cp ~/noise dist/app; chmod +x dist/app; : > 'dist/lib/a b é'; \
                  ln -s app dist/latest; echo log > test.log; echo no > other; exit 3";
    let ran = world.sh_with(
        "--id j --artifact dist --artifact *.log --artifact *.xml --download first",
        script,
    );
    ran.fails(3, r#"the artifact pattern "*.xml" matched nothing"#);
    assert_eq!(world.job("j")["artifacts"]["unmatched"], json!(["*.xml"]));

    world.agent.kill();
    world.console.cli(&["revoke", "box"]).ok();
    world.console.cli(&["forget", "box"]).ok();
    world.console.kill();
    world.console.start();
    assert_eq!(
        paths(&world, "j"),
        ["dist/app", "dist/empty", "dist/latest", "dist/lib/a b é", "test.log"]
    );
    world.console.cli(&["artifacts", "j", "--download", "second"]).ok();
    for folder in ["first", "second"].map(|it| world.console.path(it)) {
        assert!(fs::read(folder.join("dist/app")).unwrap() == content);
        assert!(is_executable(folder.join("dist/app")) && !is_executable(folder.join("test.log")));
        assert_eq!(fs::read_link(folder.join("dist/latest")).unwrap().to_str(), Some("app"));
        assert!(folder.join("dist/empty").is_dir() && folder.join("dist/lib/a b é").is_file());
    }
}

#[test]
fn a_job_that_timed_out_has_them_and_one_that_was_cancelled_says_why_not() {
    let world = World::new();
    world
        .sh_with("--id slow --timeout 1s --artifact log", "echo so far > log; hold never")
        .code(124);
    assert_eq!(paths(&world, "slow"), ["log"]);
    world.sh_with("--detach --id j --artifact log", "echo so far > log; hold never").ok();
    world.await_status("j", "running");
    world.console.cli(&["artifacts", "j"]).fails(1, "has not ended");
    world.console.cli(&["cancel", "j"]).ok();
    world.await_status("j", "cancelled");
    world.console.cli(&["artifacts", "j", "--download", "out"]).fails(1, "the job was cancelled");
}

#[test]
fn a_download_that_gets_nothing_fails_a_job_that_succeeded() {
    let world = World::new();
    world.sh_with("--artifact app --download out", "true").fails(125, "no artifacts to download");
    world.sh_with("--artifact ../app", "true").fails(125, "inside the job's folder");
}

#[test]
fn a_link_carries_no_read_outside_the_jobs_folder() {
    let world = World::new();
    world.agent.write("private/key", "the owner's key");
    Origin::new(&world.agent).clone_as("app");
    let script = "mkdir out; echo ok > out/plain; ln -s ~/private/key out/absolute; ln -s ~/private out/folder; \
                  ln -s ../../../private/key out/relative; mkfifo out/pipe";
    let flags =
        "--id j --repo app --artifact out/** --artifact out/folder/key --artifact .git/config";
    let said = world.sh_with(flags, script).ok().err();
    for name in ["absolute", "relative", "folder", "pipe"] {
        assert_has(&said, &format!(r#""out/{name}" is left out"#));
    }
    assert_eq!(paths(&world, "j"), ["out/plain"]);
    assert!(
        files(&world.console.path("data")).iter().all(|it| !read(it).contains("the owner's key"))
    );
}

#[test]
fn a_link_carries_no_download_outside_its_folder() {
    let world = World::new();
    world.sh_with("--id j --artifact **", "mkdir sub; echo new > sub/file; echo new > top").ok();
    let outside = world.console.write("outside/file", "old");
    fs::create_dir(world.console.path("out")).unwrap();
    symlink(world.console.path("outside"), world.console.path("out/sub")).unwrap();
    symlink(&outside, world.console.path("out/top")).unwrap();
    world.console.cli(&["artifacts", "j", "--download", "out"]).fails(1, "sub/file");
    fs::remove_file(world.console.path("out/sub")).unwrap();
    world.console.cli(&["artifacts", "j", "--download", "out"]).ok();
    assert_eq!([read(outside), read(world.console.path("out/top"))], ["old", "new\n"]);
}

#[test]
fn a_download_is_checked_and_is_never_a_page() {
    let world = World::new();
    world.sh_with("--id j --artifact *", "echo '<script>1</script>' > a.html").ok();
    world.sh_with("--id other", "true").ok();
    let operator = world.console.operator();
    let entry = operator.get("jobs/j/artifacts").json()["entries"][0].take();
    let blob = format!("{}-{}", entry["digest"].as_str().unwrap(), entry["size"]);
    let reply = operator.get(&format!("jobs/j/artifacts/{blob}?name=a%0d%0ax:%22.html&offset=1"));
    assert_eq!(reply.text(), "script>1</script>\n");
    assert_eq!(reply.header("content-type"), "application/octet-stream");
    assert_eq!(
        reply.header("content-disposition"),
        "attachment; filename*=UTF-8''a%0D%0Ax%3A%22.html"
    );
    assert_eq!(
        operator.send("GET", &format!("jobs/other/artifacts/{blob}"), "").unwrap().status,
        404
    );

    let stored =
        files(&world.console.path("data/blobs")).into_iter().find(|it| read(it).contains("script"));
    fs::write(stored.unwrap(), "<script>2</script>\n").unwrap();
    world.console.cli(&["artifacts", "j", "--download", "out"]).fails(1, "a.html");
    assert_eq!(files(&world.console.path("out")), Vec::<std::path::PathBuf>::new());
}

#[test]
fn the_oldest_go_when_the_consoles_room_is_used_up_and_the_machine_keeps_no_copy() {
    let (console, mut agent) = (Console::new(&["--max-files", "5MiB"]), Agent::new(""));
    agent.enrol(&console, &console.url(), &[]).ok();
    agent.start();
    let world = World { agent, console };
    let make = |id: &str, mib: u32| {
        world
            .sh_with(
                &format!("--id {id} --artifact out"),
                &format!("head -c {mib}M /dev/urandom > out"),
            )
            .ok()
    };
    make("old", 3);
    make("new", 3);
    // Files that are announced and never sent displace only one another.
    for digit in ["1", "2", "3"] {
        let entry =
            json!({ "path": "a", "type": "file", "digest": digit.repeat(64), "size": 4 << 20 });
        let offer = world.console.operator().send(
            "POST",
            "files",
            &json!({ "entries": [entry] }).to_string(),
        );
        assert_eq!(offer.unwrap().status, 200);
    }
    assert!(!make("small", 1).err().contains("no artifacts"));
    world.console.cli(&["artifacts", "old"]).fails(1, "retention");
    assert_has(make("huge", 6).err(), "the console has no artifacts");
    world.console.cli(&["artifacts", "new", "--download", "out"]).ok();
    let bytes = |folder: &std::path::Path| {
        files(folder).iter().flat_map(|it| it.metadata()).map(|it| it.len()).sum::<u64>()
    };
    wait_until("the old files to go", || bytes(&world.console.path("data/blobs")) < 5 << 20);
    let is_copy = |path: &std::path::PathBuf| path.iter().any(|it| it == "artifacts");
    wait_until("the machine's copies to go", || !files(&world.agent.state()).iter().any(is_copy));
}

#[test]
fn a_backup_has_them() {
    let mut world = World::new();
    world.sh_with("--id j --artifact out", "echo kept > out").ok();
    world.console.cli(&["backup", "copy"]).ok();
    world.console.kill();
    fs::remove_dir_all(world.console.path("data")).unwrap();
    fs::rename(world.console.path("copy"), world.console.path("data")).unwrap();
    world.console.start();
    world.console.cli(&["artifacts", "j", "--download", "."]).ok();
    assert_eq!(read(world.console.path("out")), "kept\n");
}
