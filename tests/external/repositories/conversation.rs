//! A whole conversation, with a real runtime.

use super::{ALLOW, WITH_LFS, WITH_SUBMODULE, assert_clone_equals_diff, install, pr};
use crate::{coding::with_harness, sandbox::owner};

#[test]
fn three_turns_with_lfs_and_a_submodule_outlast_a_killed_agent_and_a_clone_equals_the_diff() {
    with_harness("claude", ALLOW, |harness| {
        install(&harness.world.agent, "git-lfs");
        owner(&harness.world.agent, WITH_LFS);
        owner(&harness.world.agent, WITH_SUBMODULE);
        let flags = "--worktree --permission workspace_write --approvals auto";
        harness.run("one", flags, "run: cat old.bin lib/code > model.bin; echo one >> file").ok();

        let prompt = "run: echo two >> lib/code; git -C lib commit -qam two; echo two >> model.bin; git add -A; git commit -qm two";
        let args =
            ["console", "continue", "one", "--id", "two", "--approvals", "ask", "--prompt", prompt];
        let second = harness.world.console.spawn(&args);
        harness.await_approval("two");
        harness.world.agent.kill();
        harness.world.console.await_online(false);
        harness.world.agent.start();
        harness.world.console.await_online(true);
        harness.cli(&["answer", "two", "a1", "--allow"]).ok();
        second.finish().ok();

        let world = &harness.world;
        harness.cli(&["pr", "one", "--first"]).fails(0, "changes from after this job");
        assert_clone_equals_diff(world, "one", "origin.git");
        assert_eq!(owner(&world.agent, "cd fresh; cat model.bin lib/code"), "old-content\n1\n1\n");

        let prompt = "run: echo three > lib/new; git rm -q old.bin; echo three >> file";
        harness
            .cli(&["continue", "two", "--id", "three", "--approvals", "auto", "--prompt", prompt])
            .ok();
        let paths = |id: &str, field: &str| {
            let files = world.job(id)[field]["files"].take();
            let paths = files.as_array().unwrap().iter().map(|it| it["path"].as_str().unwrap());
            paths.collect::<Vec<_>>().join(" ")
        };
        assert_eq!(paths("two", "turnDiff"), "lib model.bin lib/code");
        assert_eq!(paths("three", "turnDiff"), "file old.bin lib/new");
        assert_eq!(paths("three", "diff"), "file lib model.bin old.bin lib/code lib/new");

        pr(world, "three").ok();
        assert_clone_equals_diff(world, "three", "origin.git");
        let worktree = world.job("three")["worktree"]["path"].take();
        let same = format!(
            "diff --recursive --exclude=.git {worktree} fresh >&2; git -C {worktree} status --short; cat fresh/model.bin"
        );
        assert_eq!(owner(&world.agent, &same), "old-content\n1\ntwo\n");
    });
}
