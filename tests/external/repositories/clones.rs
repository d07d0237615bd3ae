//! Shallow and partial clones, signing, the owner's own commits, and preparing a worktree.

use super::{assert_clone_equals_diff, branch, job, job_branches, machine, pr, state};
use crate::{sandbox::owner, support::assert_has};

const HISTORY: &str = "cd repos/app; mkdir in out; for n in 2 3; do
    echo $n | tee file in/file > out/file; git add .; git commit -qm $n; done; git push -q
    git -C ~/origin.git config uploadpack.allowFilter true; mv ~/repos/app ~/other";
const SIGNING: &str = "ssh-keygen -q -t ed25519 -N '' -f key; echo \"* $(cat key.pub)\" > signers
    git config --global gpg.format ssh; git config --global user.signingKey ~/key
    git config --global gpg.ssh.allowedSignersFile ~/signers; git config --global commit.gpgSign true";

#[test]
fn shallow_partial_and_sparse_clones_give_a_signed_branch_that_equals_the_diff() {
    for options in ["--depth 1", "--filter=blob:none --sparse", "--filter=tree:0"] {
        let clone = format!("git clone -q {options} file://$HOME/origin.git repos/app");
        let moved_on = "cd other; git commit -q --allow-empty -m newer; git push -q";
        let world = machine("", &[HISTORY, &clone, moved_on, SIGNING]);
        job(&world, "j", "echo 4 > file; git commit -qam own; mkdir new; echo 5 > new/file").ok();
        let stat = world.console.cli(&["diff", "j", "--stat"]).ok().out();
        assert_eq!(stat, "+1  -1  file\n+1  -0  new/file\n", "{options}");
        let publish = || world.console.cli(&["pr", "j", "--title", "rest", "--json"]).ok().json();
        assert_eq!(publish()["commit"], publish()["commit"]);
        assert_clone_equals_diff(&world, "j", "origin.git");
        let log = owner(&world.agent, "git -C fresh log -3 '--format=%G? %s'");
        assert_eq!(log, "G rest\nG own\nN 3\n", "{options}");
    }
}

#[test]
fn the_owners_unpushed_commits_are_named_and_go_out_only_with_the_flag() {
    let private = "cd repos/app; git switch -qc secret; git commit -q --allow-empty -m 'on another branch'; git switch -q main";
    let world = machine("", &[private]);
    job(&world, "merged", "git merge -q secret; touch new").ok();
    pr(&world, "merged").fails(1, " on another branch");

    owner(
        &world.agent,
        "cd repos/app; git switch -qc local; touch mine; git add .; git commit -qm 'not ready'",
    );
    job(&world, "squashed", "git reset -q --soft origin/main; git commit -qm all").ok();
    pr(&world, "squashed").fails(1, " not ready");
    job(&world, "j", "touch new").ok();
    assert_has(pr(&world, "j").fails(1, " not ready").err(), "--include-unpushed");
    let with_flag =
        |more: &[&str]| world.console.cli(&[&["pr", "j", "--include-unpushed"], more].concat());
    with_flag(&["--base", "local"]).fails(1, "origin has no branch local to merge into");
    assert_eq!(job_branches(&world, "origin.git"), "");

    let published =
        with_flag(&["--json"]).fails(0, "origin has no branch local, so the base is main");
    assert_has(published.err(), " not ready");
    assert_eq!(published.json()["base"], "main");
    assert_clone_equals_diff(&world, "j", "origin.git");
    pr(&world, "j").ok();
}

#[test]
fn a_branch_that_was_squashed_or_rebased_into_its_base_counts_as_merged() {
    let world = machine(
        "",
        &[
            "cd repos/app; seq 30 > file; git commit -qam long; git push -q; git clone -q ~/origin.git ~/other",
        ],
    );
    let edits = |line: u8| {
        format!(
            "sed -i {line}s/$/x/ file; git commit -qam a; printf '\\0{line}' > {line}; git add .; git commit -qm b"
        )
    };
    for (id, line) in [("squashed", 1), ("rebased", 10), ("partly", 20)] {
        job(&world, id, &edits(line)).ok();
        pr(&world, id).ok();
        assert_eq!(state(&world, id), "unmerged");
    }
    let [squashed, rebased, partly] =
        ["squashed", "rebased", "partly"].map(|id| branch(&world, id));
    let merge = format!(
        "cd other; git fetch -q; sed -i 30d file; git commit -qam before
         git merge -q --squash origin/{squashed}; git commit -qm squash
         git cherry-pick origin/{rebased}~ origin/{rebased} origin/{partly}~
         sed -i 1s/x/later/ file; git commit -qam after; git push -q; git -C ~/repos/app fetch -q"
    );
    owner(&world.agent, &merge);
    let states = ["squashed", "rebased", "partly"].map(|id| state(&world, id));
    assert_eq!(states, ["clean", "clean", "unmerged"]);
}

#[test]
fn the_owner_sets_up_worktrees_with_a_command_and_it_works_in_the_sandbox() {
    let files = "cd repos/app; printf '.env*\\nbuilt\\n' > .git/info/exclude; mkdir -p local/a
        echo 1 > .env; echo 2 > .env.test; echo 3 > local/a/b; echo private > ~/notes";
    let world = machine("", &[files]);
    let setup = |args: &[&str]| world.agent.run(&[&["repos", "setup"], args].concat());
    setup(&["absent", "--copy", ".env"]).fails(1, "no repository is named absent");
    setup(&["app", "--copy", "../notes"]).fails(1, "not a path inside the repository");
    setup(&["app", "--copy", ".env*", "--copy", "./local/", "--copy", "absent"]).ok();
    let command = "cat .env .env.test local/a/b > built; ! cat ~/notes";
    assert_has(setup(&["app", "--", "sh", "-c", command]).ok().out(), ".env*, ./local/, absent");

    let ran = job(&world, "j", "cat built; touch new").fails(0, "has no untracked absent to copy");
    assert_eq!(ran.out(), "1\n2\n3\n");
    pr(&world, "j").ok();
    let pushed = format!("git -C origin.git ls-tree --name-only {}", branch(&world, "j"));
    assert_eq!(owner(&world.agent, &pushed), "file\nnew\n");
    setup(&["app", "--clear"]).ok();
    job(&world, "plain", "test ! -e .env; test ! -e built").ok();
}

#[test]
fn a_replaced_object_does_not_change_what_the_diff_shows() {
    // With namespaces, such a ref does not outlast its job.
    let world = machine("landlock", &[]);
    let plant = "git replace $(echo real | git hash-object -w --stdin) $(echo decoy | git hash-object -w --stdin)";
    world.attach(&["--repo", "app", "--permission", "workspace_write"], plant).finish().ok();
    assert_ne!(owner(&world.agent, "git -C repos/app replace --list"), "");
    job(&world, "j", "echo real > file").ok();
    assert_has(world.console.cli(&["diff", "j"]).ok().out(), "+real");
}

#[test]
fn a_copied_file_does_not_follow_a_committed_link_into_the_diff() {
    let link = "cd repos/app; ln -s file .env; git add .; git commit -qm link; rm .env; echo private > .env";
    let world = machine("", &[link]);
    world.agent.run(&["repos", "setup", "app", "--copy", ".env"]).ok();
    assert_eq!(job(&world, "j", "cat .env file; echo 2 > new").ok().out(), "private\n1\n");
    assert_eq!(world.console.cli(&["diff", "j", "--stat"]).ok().out(), "+1  -0  new\n");
}
