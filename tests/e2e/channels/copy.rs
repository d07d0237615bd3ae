use std::{
    fs::{self, File},
    os::unix::fs::{PermissionsExt, symlink},
    time::{Duration, UNIX_EPOCH},
};

use super::{await_activity, random_bytes};
use crate::support::{World, assert_has, files, read, wait_until};

const SETTINGS: &str =
    "policy.allow = ['agent.exec.command', 'agent.files.copy']\npolicy.paths = ['~/shared']";

fn world() -> World {
    let world = World::with(SETTINGS);
    fs::create_dir(world.agent.path("shared")).unwrap();
    world
}

#[test]
fn a_folder_goes_there_and_back_with_its_modes_times_and_links() {
    let world = world();
    let (console, time) = (&world.console, UNIX_EPOCH + Duration::from_secs(1_500_000_000));
    let script = console.write("site/bin/run é.sh", "#!/bin/sh\n");
    fs::set_permissions(&script, fs::Permissions::from_mode(0o750)).unwrap();
    File::open(&script).unwrap().set_modified(time).unwrap();
    console.write("site/data", random_bytes(3 << 20));
    console.write("site/empty", "");
    fs::create_dir(console.path("site/nothing")).unwrap();
    symlink("data", console.path("site/link")).unwrap();

    assert_has(console.cli(&["cp", "site", "box:~/shared"]).ok().err(), "copied 3 files");
    console.cli(&["cp", "box:~/shared/site", "back"]).ok();
    for copy in [world.agent.path("shared/site"), console.path("back")] {
        let script = copy.join("bin/run é.sh").metadata().unwrap();
        assert_eq!(
            (script.permissions().mode() & 0o777, script.modified().unwrap()),
            (0o750, time)
        );
        assert!(fs::read(copy.join("data")).unwrap() == random_bytes(3 << 20));
        assert!(copy.join("empty").is_file() && copy.join("nothing").is_dir());
        assert_eq!(fs::read_link(copy.join("link")).unwrap().to_str(), Some("data"));
    }
    assert_eq!(fs::read_dir(world.agent.path("shared")).unwrap().count(), 1);
    await_activity(&world, "channel.closed", "a copy of site to ~/shared");
}

#[test]
fn a_file_is_replaced_and_a_folder_is_not() {
    let world = world();
    world.agent.write("shared/notes", "old");
    world.agent.write("shared/site/kept", "kept");
    world.console.write("site/notes", "new");
    world.console.cli(&["cp", "site/notes", "box:~/shared/notes"]).ok();
    assert_eq!(read(world.agent.path("shared/notes")), "new");
    world.console.cli(&["cp", "site", "box:~/shared"]).fails(1, "already");
    assert_eq!(files(&world.agent.path("shared")).len(), 2);
    world.console.cli(&["cp", "box:~/shared/missing", "."]).fails(1, "missing");
}

#[test]
fn a_copy_goes_on_after_faults_and_appears_only_when_whole() {
    const SIZE: u64 = 24 << 20;
    let mut world = world();
    let content = random_bytes(SIZE as usize);
    world.console.write("big", &content);
    let await_more = |world: &World| {
        let before = world.console.relay.uploaded();
        wait_until("progress", || world.console.relay.uploaded() > before + SIZE / 6);
    };
    world.console.relay.throttle_uploads(Some(4 << 20));
    world.console.relay.throttle_downloads(Some(4 << 20));
    let start = |world: &World| world.console.spawn(&["console", "cp", "big", "box:~/shared"]);
    let (client, before) = (start(&world), world.console.relay.downloaded());
    let await_staged = |world: &World, bytes: u64| {
        let staged = || {
            files(&world.agent.path("shared"))
                .iter()
                .flat_map(|it| it.metadata())
                .map(|it| it.len())
                .sum::<u64>()
        };
        wait_until("a part", || staged() > bytes);
        assert!(!world.agent.path("shared/big").exists());
    };
    await_staged(&world, SIZE / 6);
    world.agent.restart();
    await_staged(&world, SIZE / 2);
    drop(client);
    start(&world).finish().ok();
    assert!(fs::read(world.agent.path("shared/big")).unwrap() == content);
    assert!(world.console.relay.downloaded() - before < SIZE * 3 / 2, "it began again");

    let client = world.console.spawn(&["console", "cp", "box:~/shared/big", "back"]);
    await_more(&world);
    world.console.relay.cut();
    await_more(&world);
    assert!(!world.console.path("back").exists());
    world.console.kill();
    world.console.start();
    client.finish().ok();
    assert!(fs::read(world.console.path("back")).unwrap() == content);
}

#[test]
fn a_copy_needs_the_owners_consent_and_stays_within_the_policys_paths() {
    let closed = World::new();
    closed.console.write("file", "text");
    closed.console.cli(&["cp", "file", "box:~/"]).fails(1, "agent.files.copy");

    let world = world();
    world.console.write("file", "text");
    world.agent.write("private/diary", "dear diary");
    world.agent.write("shared/app/.git/config", "");
    symlink("../private", world.agent.path("shared/door")).unwrap();
    for path in ["~/private/diary", "~/shared/../private/diary", "~/shared/door/diary"] {
        let remote = format!("box:{path}");
        world.console.cli(&["cp", &remote, "stolen"]).code(1);
        world.console.cli(&["cp", "file", &remote]).code(1);
    }
    world
        .console
        .cli(&["cp", "file", "box:~/shared/app/.git/config"])
        .fails(1, "git's own folders");
    assert_has(world.console.cli(&["cp", "box:~/shared", "all"]).ok().err(), "left out app/.git");
    assert!(
        !world.console.path("stolen").exists() && !world.console.path("all/door/diary").exists()
    );
    assert_eq!(read(world.agent.path("private/diary")), "dear diary");
    await_activity(&world, "channel.refused", "does not allow");
}

#[test]
fn a_copy_that_was_given_up_is_not_copied_and_goes_after_a_week() {
    let world = world();
    world.console.write("file", "text");
    let [old, recent] = ["old", "recent"].map(|name| {
        world.agent.write(&format!("shared/.ac-agent-copy-{name}/lock"), "");
        world.agent.write(&format!("shared/.ac-agent-copy-{name}/.gitignore"), "*")
    });
    File::open(&old).unwrap().set_modified(UNIX_EPOCH).unwrap();
    world.console.cli(&["cp", "file", "box:~/shared"]).ok();
    assert!(!fs::exists(old).unwrap() && fs::exists(recent).unwrap());
    assert_has(world.console.cli(&["cp", "box:~/shared", "all"]).ok().err(), "an unfinished copy");
    assert_eq!(files(&world.console.path("all")).len(), 1);
}
