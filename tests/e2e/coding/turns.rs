//! The diffs and the pushes of a conversation that has several turns.

use ac_protocol::coding::Content;
use serde_json::json;

use super::{continue_job, machine, run, sh};
use crate::support::{World, assert_has};

const OWN: &str = "--repo app --worktree --permission workspace_write";

/// The added lines of a job's patch.
fn added(world: &World, id: &str, scope: &str) -> String {
    let answer = world.call("jobs.diff", json!({ "id": id, "scope": scope }));
    let content: Content = serde_json::from_value(answer).unwrap();
    let patch = String::from_utf8_lossy(&content.data);
    patch.lines().filter(|line| line.starts_with('+') && !line.starts_with("+++")).collect()
}

fn publishing_machine() -> World {
    let world = machine("policy.allow = ['agent.git.publish']");
    world.agent.fake("gh", "echo https://forge.invalid/1");
    world
}

/// The content of `file` on the remote's branch, and the subjects of its commits.
fn pushed(world: &World) -> String {
    let branch = world.job("a")["worktree"]["branch"].take();
    sh(
        &world.agent,
        &format!(
            "cd origin.git; git show {branch}:file; git log --first-parent --format=%s main..{branch}"
        ),
    )
}

#[test]
fn each_turn_has_its_own_diff_and_the_total_with_a_worktree_or_without() {
    let world = machine("");
    sh(&world.agent, "echo mine > repos/app/new");
    for (name, flags) in [("w", OWN), ("c", "--repo app --permission workspace_write")] {
        let [first, second, third] = [1, 2, 3].map(|turn| format!("{name}{turn}"));
        run(&world, &first, flags, "echo a >> new").ok();
        continue_job(&world, &first, &second, "echo b >> new; git add new; git commit -qm b").ok();
        continue_job(&world, &second, &third, "echo c >> new").ok();
        let diffs =
            [&first, &second, &third].map(|id| ["turn", "total"].map(|it| added(&world, id, it)));
        assert_eq!(diffs, [["+a", "+a"], ["+b", "+a+b"], ["+c", "+a+b+c"]], "{flags}");
        let job = world.job(&third);
        assert_eq!([&job["turnDiff"]["added"], &job["diff"]["added"]], [1, 3]);
    }
}

#[test]
fn a_push_has_what_its_job_showed_however_the_conversation_went_on() {
    let world = publishing_machine();
    let pr = |id: &str| world.console.cli(&["pr", id]);
    run(&world, "a", OWN, "echo a > file").ok();
    continue_job(&world, "a", "b", "echo b > file").ok();
    continue_job(&world, "b", "c", "echo c > file").ok();
    world
        .console
        .cli(&["pr", "a", "--first"])
        .fails(0, "changes from after this job, which were not pushed");
    assert_eq!(pushed(&world), "a\ndo: echo a > file\n");
    assert!(!pr("c").ok().err().contains("not pushed"));
    let both = "c\ndo: echo c > file\ndo: echo a > file\n";
    assert_eq!(pushed(&world), both);
    pr("b").fails(1, "a later job in that worktree has been published");

    let worktree = world.job("a")["worktree"]["path"].take();
    sh(&world.agent, &format!("echo by hand > {worktree}/file"));
    pr("c").fails(0, "were not pushed");
    assert_eq!(pushed(&world), both);
}

#[test]
fn a_commit_of_someone_elses_on_the_branch_is_kept_and_a_later_turn_can_merge_it() {
    let world = publishing_machine();
    run(&world, "a", OWN, "echo a > file").ok();
    world.console.cli(&["pr", "a"]).ok();
    let branch = world.job("a")["worktree"]["branch"].take();
    sh(
        &world.agent,
        &format!(
            "git clone -qb {branch} origin.git other; cd other; touch review; git add .; git commit -qm review; git push -q"
        ),
    );
    continue_job(&world, "a", "b", "echo b > file").ok();
    let refusal = world.console.cli(&["pr", "b"]).fails(1, "never pushes by force").err();
    let merge = refusal.split('`').nth(1).unwrap();
    continue_job(&world, "b", "c", &format!("{merge} -q")).ok();
    world.console.cli(&["pr", "c"]).ok();
    assert!(pushed(&world).starts_with("b\n"));
    assert_has(pushed(&world), "\nreview\n");
}
