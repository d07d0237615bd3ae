//! Git LFS.

use std::net::TcpListener;

use super::{BACKENDS, WITH_LFS, assert_clone_equals_diff, branch, job, job_branches, machine, pr};
use crate::{sandbox::owner, support::assert_has};

#[test]
fn large_files_are_checked_out_committed_in_the_sandbox_diffed_and_pushed() {
    for backend in BACKENDS {
        let world = machine(backend, &[WITH_LFS]);
        let script = "grep -q old-content old.bin; test -z \"$(git status --short)\"
            echo committed > a.bin; git add a.bin; git commit -qm a; echo left > b.bin; echo 2 >> file";
        let err = job(&world, "j", script).ok().err();
        assert!(!err.contains("sandbox") && !err.contains("LFS"), "{backend}: {err}");
        let stat = world.console.cli(&["diff", "j", "--stat"]).ok().out();
        assert_eq!(stat, "+3  -0  a.bin\n+3  -0  b.bin\n+1  -0  file\n");
        let committed =
            format!("git -C repos/app cat-file --filters {}:a.bin", branch(&world, "j"));
        assert_eq!(owner(&world.agent, &committed), "committed\n");

        pr(&world, "j").ok();
        assert_clone_equals_diff(&world, "j", "origin.git");
        assert_eq!(owner(&world.agent, "cat fresh/*.bin"), "committed\nleft\nold-content\n");
    }
}

#[test]
fn a_file_that_the_machine_lacks_is_downloaded_or_else_named() {
    let world = machine("", &[WITH_LFS, "rm -r repos/app/.git/lfs/objects"]);
    job(&world, "downloaded", "grep -q old-content old.bin").ok();
    owner(&world.agent, "rm -r repos/app/.git/lfs/objects origin.git/lfs");
    job(&world, "pointer", "grep -q ^oid old.bin").fails(0, "so they are only pointers");

    job(&world, "j", "sed \"s/sha256:.*/sha256:$(printf %064d 1)/\" old.bin > lost.bin").ok();
    pr(&world, "j").fails(1, "cannot upload the LFS files");
    assert_eq!(job_branches(&world, "origin.git"), "");
}

#[test]
fn a_file_too_large_to_keep_is_pushed_only_while_the_worktree_has_it() {
    // An unknown filter makes the agent's own git run in the sandbox too.
    let world = machine("", &[WITH_LFS, "git -C repos/app config filter.unknown.clean cat"]);
    job(&world, "j", "grep -q old-content old.bin; truncate -s 65M huge.bin").ok();
    let file = format!("{}/huge.bin", world.job("j")["worktree"]["path"]);
    owner(&world.agent, &format!("truncate -s 1 {file}"));
    pr(&world, "j").fails(1, "the worktree has changed since the job");
    owner(&world.agent, &format!("truncate -s 65M {file}"));
    assert!(!pr(&world, "j").ok().err().contains("not pushed"));
    assert_eq!(owner(&world.agent, "find origin.git/lfs/objects -size 65M | wc -l"), "1\n");
}

#[test]
fn the_server_that_a_job_names_in_lfsconfig_gets_no_request() {
    let world = machine("", &[WITH_LFS]);
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let setting =
        format!("git config -f .lfsconfig lfs.url http://{}", server.local_addr().unwrap());
    // The owner's checkout gets it too, as it would from a job with no worktree.
    owner(&world.agent, &format!("cd repos/app; {setting}; rm -r .git/lfs/objects"));
    job(&world, "j", &format!("grep -q old-content old.bin; {setting}; echo new > new.bin")).ok();
    assert_has(pr(&world, "j").ok().err(), ".lfsconfig differs from the one on the remote");
    assert_eq!(owner(&world.agent, "grep -rlx new origin.git/lfs/objects | wc -l"), "1\n");
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_err());
}

#[test]
fn a_checkout_filter_that_fails_leaves_nothing() {
    let filter = "cd repos/app; echo 'file filter=broken' > .git/info/attributes
        git config filter.broken.smudge false; git config filter.broken.required true";
    let world = machine("", &[filter]);
    job(&world, "j", "true").fails(125, "smudge filter broken failed");
    assert_eq!(job_branches(&world, "repos/app"), "");
    let left = "git -C repos/app worktree list | wc -l; find repos/.ac-worktrees/app .local/state/ac-agent/worktrees -mindepth 1";
    assert_eq!(owner(&world.agent, left), "1\n");
}
