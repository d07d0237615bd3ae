use std::path::Path;

use serde_json::{Value, json};

use super::{USUAL, await_pause, continue_job, machine, run, sh, start};
use crate::support::{World, assert_has, read, wait_until};

const OWN: &str = "--repo app --worktree --permission workspace_write";

fn tree(world: &World, id: &str, field: &str) -> String {
    world.job(id)["worktree"][field].as_str().unwrap().into()
}

#[test]
fn a_patch_has_commits_new_files_and_binaries_and_applies() {
    let world = machine(
        "worktrees.app = { copy = ['.env', 'absent'], setup = ['sh', '-c', 'echo ready; test -e .env'] }",
    );
    world.agent.write("repos/app/.env", "local");
    world.agent.write("work", r"echo 2 >> file; git commit -qam 2; printf '\0\1\377' > 'bin ary'; ln -s ~/.gitconfig link; mkfifo pipe");
    let ran = run(&world, "j", OWN, "sh ~/work").ok();
    assert_has(ran.err(), "ready\n");
    assert_has(ran.err(), "3 files changed");
    world.agent.write("patch", world.console.cli(&["diff", "j"]).ok().0.stdout);
    assert_eq!(
        sh(&world.agent, "cd repos/app; git status --short; git apply ~/patch; cat file"),
        "?? .env\n1\n2\n"
    );
    assert_eq!(std::fs::read(world.agent.path("repos/app/bin ary")).unwrap(), b"\0\x01\xff");
    assert_eq!(world.console.cli(&["artifact", "j", "bin ary"]).ok().0.stdout, b"\0\x01\xff");
    for path in ["link", "pipe", "../../../../.gitconfig", "/etc/hostname", "absent"] {
        world.console.cli(&["artifact", "j", path]).fails(1, "cannot read");
    }
}

#[test]
fn a_diff_in_a_plain_checkout_has_only_the_jobs_changes_and_leaves_the_index_alone() {
    let world = machine("");
    let before = sh(
        &world.agent,
        "cd repos/app; echo mine >> file; git add file; echo mine > new; git status --short; git count-objects",
    );
    run(&world, "j", "--repo app --permission workspace_write", "echo $FAKE_API_KEY >> new").ok();
    assert_eq!(world.console.cli(&["diff", "j"]).fails(1, "--inexact").out(), "");
    world.console.cli(&["artifact", "j", "new", "-o", "saved"]).fails(1, "is masked");
    assert!(!world.console.path("saved").exists());
    let patch = world.console.cli(&["diff", "j", "--inexact"]).fails(0, "is masked").out();
    assert!(
        patch.ends_with("+++ b/new\n@@ -1 +1,2 @@\n mine\n+***\n") && !patch.contains("a/file"),
        "{patch}"
    );
    assert_eq!(sh(&world.agent, "cd repos/app; git status --short; git count-objects"), before);
    run(&world, "reader", "--repo app", "say read").ok();
    world.console.cli(&["diff", "reader"]).fails(1, "has no diff");
}

#[test]
fn a_set_up_that_fails_stops_the_job_and_runs_again_for_its_continuation() {
    let world = machine("worktrees.app.setup = ['sh', '-c', 'test -e ~/mended']");
    run(&world, "j", OWN, "touch ~/ran").fails(125, "set-up command failed: it exited with 1");
    assert!(!world.agent.path("ran").exists());
    continue_job(&world, "j", "again", "say ok").fails(125, "set-up command failed");
    world.agent.write("mended", "");
    assert_has(
        continue_job(&world, "again", "last", "say ok").ok().err(),
        "starts without its history",
    );
    assert_eq!(tree(&world, "last", "path"), tree(&world, "j", "path"));
}

#[test]
fn only_a_clean_worktree_goes_and_the_others_are_listed() {
    let world = machine("");
    run(&world, "dirty", OWN, "touch new").ok();
    run(&world, "unmerged", OWN, "git commit -q --allow-empty -m own; git push -q origin HEAD")
        .ok();
    run(&world, "merged", OWN, "git commit -q --allow-empty -m merged").ok();
    sh(&world.agent, &format!("cd repos/app; git merge -q {}", tree(&world, "merged", "branch")));
    run(&world, "busy", OWN, "say first").ok();
    let _busy = world.console.spawn(&[
        "console",
        "continue",
        "busy",
        "--prompt",
        "do: say here; pause busy",
    ]);
    await_pause(&world, "busy");
    run(&world, "clean", OWN, "say nothing").ok();

    world.agent.configure(&format!("{USUAL}retention.worktree_age = '0s'"));
    let states = || {
        let listed = world.console.cli(&["worktrees", "box", "--json"]).ok().json();
        listed.as_array().unwrap().iter().map(|it| it["state"].clone()).collect::<Vec<_>>()
    };
    wait_until("the clean ones to go", || states() == ["dirty", "unmerged", "busy"]);
    wait_until("their branches to go", || {
        sh(&world.agent, "git -C repos/app branch --list 'ac/*'").lines().count() == 3
    });
    assert!(Path::new(&tree(&world, "dirty", "path")).join("new").exists());
    assert_has(world.agent.run(&["worktrees"]).ok().out(), "unmerged");
    continue_job(&world, "clean", "late", "say no").fails(125, "is gone");
    world.agent.release("busy");
    wait_until("the idle one to go", || states() == ["dirty", "unmerged"]);
}

#[test]
fn an_ignored_file_keeps_a_worktree_unless_a_build_makes_it_again() {
    let world = machine("worktrees.app.copy = ['.env']");
    world.agent.write("repos/app/.env", "local");
    world.agent.write("repos/app/.git/info/exclude", "*\n");
    run(
        &world,
        "built",
        OWN,
        "mkdir -p a/dist/b; touch a/dist/b/c main.o; ln -s a node_modules; git init -q build/dep",
    )
    .ok();
    run(&world, "results", OWN, "mkdir data; touch data/results.db").ok();
    let listed = world.console.cli(&["worktrees", "box", "--json"]).ok().json();
    assert_eq!([&listed[0]["state"], &listed[1]["state"]], ["clean", "dirty"]);
}

#[test]
fn a_secret_is_not_pushed_in_a_file_in_a_message_or_in_an_earlier_commit() {
    let world = machine("policy.allow = ['agent.git.publish']");
    world.agent.fake("gh", "echo https://forge.invalid/1");
    for (id, script, place) in [
        ("file", "head -c 1048570 /dev/zero > big; echo $FAKE_API_KEY >> big", "big of commit"),
        ("message", r#"git commit -q --allow-empty -m a -m "- $FAKE_API_KEY""#, "the message of"),
        (
            "wrapped",
            "printf '%50s%s' '' $FAKE_API_KEY | base64 | fold -w 76 > key",
            "key of commit",
        ),
        ("past", "echo $FAKE_API_KEY >> file; git commit -qam a; echo 2 > file", "file of commit"),
    ] {
        world.agent.write("work", script);
        run(&world, id, OWN, "sh ~/work").ok();
        world.console.cli(&["pr", id]).fails(1, &format!("secrets is in {place}"));
    }
    assert_eq!(sh(&world.agent, "git -C origin.git branch --list 'ac/*'"), "");
    continue_job(&world, "past", "mended", "git reset -q HEAD~").ok();
    world.console.cli(&["pr", "past"]).ok();

    // What the repository has published already is no secret in it.
    run(&world, "owner", "--repo app --permission workspace_write", "echo $FAKE_API_KEY > word")
        .ok();
    sh(&world.agent, "cd repos/app; git add word; git commit -qm word; git push -q origin HEAD");
    run(&world, "again", OWN, "echo and $FAKE_API_KEY > file").ok();
    world.console.cli(&["pr", "again"]).ok();
}

#[test]
fn publishing_is_opt_in_and_pushes_only_the_jobs_own_branch_forward() {
    let world = machine("");
    let gh = r#"test -e ~/opened && { printf 'a pull request already exists:\nhttps://forge.invalid/1\n' >&2; exit 1; }; echo "$@" > ~/opened; echo https://forge.invalid/1"#;
    world.agent.fake("gh", gh);
    let publish = |id: &str| world.call("jobs.publish", json!({ "id": id }));
    let refusal = |id: &str| publish(id)["error"].as_str().unwrap().to_owned();
    run(&world, "j", OWN, "touch new; git tag -am tag tag").ok();
    world.console.cli(&["grant", "box", "agent.git.publish"]).ok();
    assert_eq!(publish("j")["code"], "policy");
    world.agent.configure(&format!("{USUAL}policy.allow = ['agent.git.publish']"));

    sh(
        &world.agent,
        "cd repos/app; git config push.followTags true; git config remote.origin.push '+refs/heads/*:refs/heads/*'; git branch private",
    );
    let (branch, first) = (tree(&world, "j", "branch"), publish("j"));
    assert_eq!(
        (&first["url"], &first["created"]),
        (&json!("https://forge.invalid/1"), &Value::Bool(true))
    );
    assert_has(
        read(world.agent.path("opened")),
        &format!("pr create --head {branch} --title=do: touch new"),
    );
    let remote = || {
        sh(&world.agent, "git -C origin.git for-each-ref '--format=%(refname:short) %(subject)'")
    };
    assert_eq!(remote(), format!("{branch} do: touch new; git tag -am tag tag\nmain 1\n"));

    continue_job(&world, "j", "more", "touch more").ok();
    assert_eq!(publish("more")["created"], false);
    let remote = || sh(&world.agent, "git -C origin.git for-each-ref");
    let pushed = remote();
    assert_eq!(
        sh(&world.agent, &format!("git -C origin.git ls-tree --name-only {branch}")),
        "file\nmore\nnew\n"
    );
    continue_job(&world, "j", "rewrite", "git commit -q --amend -m rewritten").ok();
    assert_has(refusal("rewrite"), "rejected");
    continue_job(&world, "j", "switch", "git checkout -q private; touch other").ok();
    assert_has(refusal("switch"), "no longer on its own branch");
    let busy = start(&world, "busy", OWN, "say here; pause busy");
    await_pause(&world, "busy");
    assert_has(refusal("busy"), "has not ended");
    world.agent.release("busy");
    busy.finish().ok();
    assert_has(refusal("busy"), "changed nothing");
    run(&world, "plain", "--repo app --permission workspace_write", "touch plain").ok();
    assert_has(refusal("plain"), "only a job with a worktree");
    assert_eq!(remote(), pushed);
}

#[test]
fn a_copied_file_is_neither_diffed_nor_pushed_nor_cleaned_away_once_edited() {
    let world = machine(
        "worktrees.app.copy = ['.env']\npolicy.allow = ['agent.git.publish']\nretention.worktree_age = '1h'",
    );
    world.agent.write("repos/app/.env", "local");
    world.agent.fake("gh", "echo https://forge.invalid/1");
    run(&world, "staged", OWN, "touch new; git add -A").ok();
    assert_eq!(world.console.cli(&["diff", "staged", "--stat"]).ok().out(), "+0  -0  new\n");
    world.console.cli(&["pr", "staged"]).ok();
    let pushed =
        format!("git -C origin.git ls-tree --name-only {}", tree(&world, "staged", "branch"));
    assert_eq!(sh(&world.agent, &pushed), "file\nnew\n");
    continue_job(&world, "staged", "committed", "git add -A; git commit -qm all").ok();
    assert!(!world.console.cli(&["diff", "committed"]).ok().out().contains(".env"));
    world.console.cli(&["pr", "committed"]).fails(1, "only copied into its worktree (.env)");
    assert_eq!(sh(&world.agent, &pushed), "file\nnew\n");

    run(&world, "edited", OWN, "echo more >> .env").ok();
    assert_eq!(world.console.cli(&["worktrees", "box", "--json"]).ok().json()[1]["state"], "dirty");
}

#[test]
fn a_patch_leaves_out_a_binary_with_a_secret_and_a_repository_with_no_commit() {
    let world = machine("");
    world.agent.write(
        "work",
        r"printf '\0%s' $FAKE_API_KEY > data; echo 1 > text; git init -q inner; touch inner/a",
    );
    run(&world, "j", OWN, "sh ~/work").ok();
    world.console.cli(&["diff", "j"]).fails(1, "lacks the content of data, inner/");
    let patch = world.console.cli(&["diff", "j", "--inexact"]).ok().out();
    assert!(patch.contains("+++ b/text") && !patch.contains("GIT binary patch"), "{patch}");
}

#[test]
fn a_worktree_that_is_slow_to_make_holds_up_no_other_and_not_its_own_cancel() {
    let world = machine("");
    world.agent.fake("smudge", "touch $HOME/checking-out; hold go; cat");
    sh(
        &world.agent,
        "git clone -q origin.git repos/slow; cd repos/slow; git config filter.slow.smudge smudge; echo '* filter=slow' > .git/info/attributes",
    );
    let slow = world.attach(&["--repo", "slow", "--worktree", "--id", "slow"], "true");
    wait_until("the slow checkout to begin", || world.agent.path("checking-out").exists());
    world.attach(&["--repo", "app", "--worktree"], "true").finish().ok();
    world.agent.fake("smudge", "cat");
    world.attach(&["--repo", "slow", "--worktree"], "true").finish().ok();
    world.console.cli(&["cancel", "slow"]).ok();
    slow.finish().code(130);
    wait_until("its branch to go", || {
        sh(&world.agent, "git -C repos/slow branch --list 'ac/slow-*'").is_empty()
    });
    world.agent.await_no_job_processes();
}

#[test]
fn a_huge_file_in_the_place_of_the_index_is_not_copied() {
    let world = machine("");
    run(&world, "j", OWN, "truncate -s 1025M $(git rev-parse --git-dir)/index").ok();
    world.console.cli(&["diff", "j"]).fails(1, "index: it is over 1 GiB");
}
