//! Finding jobs again, and who did what.

use super::{ApiClient, cli, column};
use crate::support::{World, assert_has};

#[test]
fn jobs_are_filtered_searched_and_paged_newest_first() {
    let world = World::new();
    let jobs = [("j1", "echo Äpfel", 0), ("j2", "false", 1), ("j3", "echo 5%&", 0)];
    for (id, command, code) in jobs {
        cli(&world.console, &format!("run box --id {id} -- {command}")).code(code);
    }
    let cases: [(&str, &[&str]); 10] = [
        ("--machine box", &["j3", "j2", "j1"]),
        ("--status Failed", &["j2"]),
        ("--status running", &[]),
        ("--search äPFEL", &["j1"]),
        ("--search %&", &["j3"]),
        ("--search j2", &["j2"]),
        ("--limit 2", &["j3", "j2"]),
        ("--limit 2 --before j2", &["j1"]),
        ("--before j1", &[]),
        ("--search echo --status done --before j3", &["j1"]),
    ];
    for (flags, ids) in cases {
        let found = cli(&world.console, &format!("jobs --json {flags}")).ok().json();
        assert_eq!(column(&found, "id"), ids, "{flags}");
    }
    cli(&world.console, "jobs --before none").fails(1, "there is no job none");
    cli(&world.console, "jobs --machine none").fails(1, "none");
    cli(&world.console, "jobs --status finished").fails(1, "invalid");
}

#[test]
fn a_rerun_is_a_new_job_of_whoever_asked_for_it_and_runs_once_under_its_id() {
    let world = World::new();
    world.attach(&["--id", "first"], "echo ran >> ~/runs; cat ~/runs").finish().ok();
    let ann = ApiClient::new(&world.console, "ann");
    for _ in 0..2 {
        assert_eq!(ann.cli(&world.console, "rerun first --id again").ok().out(), "again\n");
        assert_eq!(world.follow("again").ok().out(), "ran\nran\n");
    }
    assert_eq!(["first", "again"].map(|id| world.job(id)["startedBy"].take()), ["owner", "ann"]);
    assert_eq!(world.follow("first").ok().out(), "ran\n");
    cli(&world.console, "rerun none").fails(1, "there is no job none");
}

#[test]
fn activity_tells_who_did_what_and_leaves_out_reads_and_refusals() {
    let world = World::new();
    let (console, ann) = (&world.console, ApiClient::new(&world.console, "ann --role owner"));
    let deeds = [
        ("run box --detach --id j -- sleep 60", "jobs.start"),
        ("cancel j", "jobs.cancel"),
        ("label box gpu", "machine.labelled"),
        ("grant box agent.git.read --plugin ci", "grants.changed"),
        ("rename box crate", "machine.renamed"),
        ("token add bob", "token.added"),
        ("token revoke bob", "token.revoked"),
    ];
    ann.cli(console, "call box repos.list").ok();
    ann.cli(console, "token revoke nobody").code(1);
    for (words, _) in deeds {
        ann.cli(console, words).ok();
    }
    world.follow("j").code(130);
    cli(console, "token revoke ann").ok();

    let hers = cli(console, "activity --who ann --json").ok().json();
    assert_eq!(column(&hers, "what"), Vec::from_iter(deeds.iter().rev().map(|it| it.1)));
    let start = &hers[deeds.len() - 1];
    assert_eq!([&start["job"], &start["machineName"]], ["j", "crate"]);
    assert_eq!(start["detail"], "sleep 60");
    assert_eq!(
        column(&cli(console, "activity --limit 2 --json").ok().json(), "who"),
        ["owner", "ann"]
    );
    let older =
        ApiClient::owner(console).get(&format!("activity?limit=1&before={}", hers[0]["seq"]));
    assert_eq!(older.json()[0], hers[1]);
    assert_has(cli(console, "activity").ok().out(), "ci: +agent.git.read");
}

#[test]
fn a_search_finds_a_word_anywhere_in_a_long_command() {
    let world = World::new();
    cli(&world.console, &format!("run box --id long -- true {} Needle", "word ".repeat(500))).ok();
    cli(&world.console, "run box --id other -- true").ok();
    assert_eq!(
        column(&cli(&world.console, "jobs --search needle --json").ok().json(), "id"),
        ["long"]
    );
}
