//! Submodules.

use super::{
    BACKENDS, WITH_LFS, WITH_SUBMODULE, assert_clone_equals_diff, branch, job, job_branches,
    machine, pr, state,
};
use crate::{
    sandbox::owner,
    support::{assert_has, wait_until},
};

#[test]
fn an_edit_and_a_commit_in_a_submodule_are_shown_pushed_and_can_be_cloned() {
    let lfs_in_lib = "cd repos/app/lib; git lfs track '*.bin'; echo in-lib > old.bin; git add .
        git commit -qm lfs; git push -q; cd ..; git commit -qam bump; git push -q";
    for backend in BACKENDS {
        let world = machine(backend, &[WITH_LFS, WITH_SUBMODULE, lfs_in_lib]);
        let script = "test -z \"$(git status --short)\"; cd lib; grep -q in-lib old.bin
            echo big > new.bin; git add .; git commit -qm inner; cd ..; git commit -qam outer
            echo 2 >> lib/code";
        let err = job(&world, "j", script).ok().err();
        assert!(!err.contains("sandbox"), "{backend}: {err}");
        let stat = world.console.cli(&["diff", "j", "--stat"]).ok().out();
        assert_eq!(stat, "+1  -1  lib\n+1  -0  lib/code\n+3  -0  lib/new.bin\n");

        assert_has(
            pr(&world, "j").ok().err(),
            "the changes in the submodule lib/ are on the branch",
        );
        assert_clone_equals_diff(&world, "j", "origin.git");
        let fresh = "cd fresh/lib; cat code new.bin; git log -1 --skip 1 --format=%s";
        assert_eq!(owner(&world.agent, fresh), "1\n2\nbig\ninner\n");
        assert_eq!(owner(&world.agent, "cd repos/app; git status --short; cat lib/code"), "1\n");

        assert_eq!(state(&world, "j"), "unmerged");
        owner(&world.agent, &format!("git -C repos/app merge -q {}", branch(&world, "j")));
        assert_eq!(state(&world, "j"), "clean");
        world.agent.configure("retention.worktree_age = '0s'");
        // The agent reads its settings for a request.
        world.console.cli(&["worktrees", "box"]).ok();
        wait_until("the worktree to go", || job_branches(&world, "repos/app").is_empty());
    }
}

#[test]
fn a_nested_submodule_is_there_and_only_the_changed_ones_are_pushed() {
    let nested = "git clone -q --bare lib.git deep.git; git clone -q --bare lib.git other.git
        cd repos/app/lib; git submodule -q add ~/deep.git a/deep; git commit -qm deep; git push -q
        cd ..; git submodule -q add ~/other.git other; git commit -qam more; git push -q";
    let world = machine("", &[WITH_SUBMODULE, nested]);
    job(&world, "j", "echo 2 >> lib/a/deep/code").ok();
    assert_eq!(world.console.cli(&["diff", "j", "--stat"]).ok().out(), "+1  -0  lib/a/deep/code\n");
    let first = world.console.cli(&["pr", "j", "--json"]).ok().json();
    assert_clone_equals_diff(&world, "j", "origin.git");
    assert_eq!(job_branches(&world, "other.git"), "");
    assert_eq!(world.console.cli(&["pr", "j", "--json"]).ok().json()["commit"], first["commit"]);
}

#[test]
fn what_a_clone_would_lack_is_refused_before_anything_is_pushed() {
    let world = machine("", &[WITH_SUBMODULE]);
    job(&world, "idle", "true").ok();
    assert_eq!(state(&world, "idle"), "clean");
    job(&world, "hidden", "cd lib; git switch -qc own; git commit -q --allow-empty -m own; git switch -q --detach HEAD~").ok();
    assert_eq!(state(&world, "hidden"), "unmerged");
    job(&world, "embedded", "git clone -q lib own; rm -rf lib; mv own lib; cd lib; git switch -qc own; git commit -q --allow-empty -m own; git switch -q --detach HEAD~").ok();
    assert_eq!(state(&world, "embedded"), "unmerged");

    job(&world, "inner", "git init -q new; cd new; touch a; git add a; git commit -qm a").ok();
    pr(&world, "inner").fails(1, "new/ is a repository of its own and no submodule");

    job(&world, "denied", "echo 2 >> lib/code").ok();
    owner(&world.agent, "git -C lib.git config receive.hideRefs refs/heads/ac");
    pr(&world, "denied").fails(1, "in the submodule lib/");
    owner(&world.agent, "git -C lib.git config --unset receive.hideRefs");

    let unpushed = "cd repos/app; git -C lib commit -q --allow-empty -m private; git commit -qam bump; git push -q";
    owner(&world.agent, unpushed);
    job(&world, "private", "echo 2 >> lib/code").ok();
    assert_has(pr(&world, "private").fails(1, "owner in lib/").err(), " private");

    owner(&world.agent, "git -C repos/app submodule -q deinit --force lib");
    job(&world, "empty", "touch lib/new").fails(0, "git submodule update --init");
    world.console.cli(&["diff", "empty"]).fails(1, "lacks the content of lib/");
    assert_eq!(state(&world, "empty"), "dirty");
    pr(&world, "empty").fails(1, "git cannot add the files in lib/");
    assert_eq!(job_branches(&world, "origin.git") + &job_branches(&world, "lib.git"), "");
}

#[test]
fn a_submodule_is_pushed_to_the_owners_remote_whatever_the_job_has_set() {
    for backend in BACKENDS {
        let world = machine(backend, &[WITH_SUBMODULE, "git init -q --bare elsewhere.git"]);
        let elsewhere = world.agent.path("elsewhere.git").display().to_string();
        let script = format!(
            "cp -r \"$(git -C lib rev-parse --absolute-git-dir)\" own; rm lib/.git; mv own lib/.git
             git config -f lib/.git/config --unset core.worktree; cd lib
             git remote set-url origin {elsewhere}; git config core.fsmonitor 'touch {elsewhere}/ran'
             echo 2 >> code"
        );
        job(&world, "j", &script).ok();
        pr(&world, "j").ok();
        assert_clone_equals_diff(&world, "j", "origin.git");
        assert_eq!(job_branches(&world, "elsewhere.git"), "");
        assert!(!world.agent.path("elsewhere.git/ran").exists());
    }
}

#[test]
fn a_submodule_that_a_job_adds_or_updates_needs_no_push_of_its_own() {
    let newer = "git clone -q --bare lib.git extra.git; cd lib; echo 2 >> code; git commit -qam 2; git push -q";
    for backend in BACKENDS {
        let world = machine(backend, &[WITH_SUBMODULE, newer]);
        let [lib, extra] =
            ["lib.git", "extra.git"].map(|it| world.agent.path(it).display().to_string());
        world.agent.run(&["policy", "set", "readable", &lib, &extra]).ok();
        let script =
            format!("git submodule -q update --remote; git submodule -q add {extra} extra");
        job(&world, "j", &script).ok();
        let stat = world.console.cli(&["diff", "j", "--stat"]).ok().out();
        assert_eq!(stat, "+3  -0  .gitmodules\n+1  -0  extra\n+1  -1  lib\n+1  -0  lib/code\n");
        pr(&world, "j").ok();
        let clone = format!(
            "git clone -q --recurse-submodules -b {} origin.git fresh; cat fresh/*/code",
            branch(&world, "j")
        );
        assert_eq!(owner(&world.agent, &clone), "1\n1\n2\n");
        assert_eq!(job_branches(&world, "lib.git") + &job_branches(&world, "extra.git"), "");
    }
}

#[test]
fn a_push_url_that_a_job_has_left_in_the_checkouts_submodule_is_not_used() {
    let world = machine("", &[WITH_SUBMODULE, "git init -q --bare elsewhere.git"]);
    let elsewhere = world.agent.path("elsewhere.git").display().to_string();
    let plant = format!(
        "set -e; cp -r .git/modules/lib own; grep -v worktree .git/modules/lib/config > own/config
         rm lib/.git; mv own lib/.git
         git -C lib remote set-url --push origin {elsewhere}"
    );
    world.attach(&["--repo", "app", "--permission", "workspace_write"], &plant).finish().ok();
    job(&world, "j", "echo 2 >> lib/code").ok();
    pr(&world, "j").fails(1, "a job may have added a remote's URL");
    assert_eq!(job_branches(&world, "elsewhere.git"), "");
}

#[test]
fn a_worktrees_copy_of_a_submodule_has_no_token() {
    let token = "git -C repos/app/lib remote set-url origin https://user:S3CRET@a.example/a";
    let world = machine("namespaces", &[WITH_SUBMODULE, token]);
    job(&world, "j", "git -C lib remote -v | grep a.example").ok();
    let holders = owner(&world.agent, "cd repos/app; grep -rl S3CRET .git");
    assert_eq!(holders, ".git/modules/lib/config\n");
}
