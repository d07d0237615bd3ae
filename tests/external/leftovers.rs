//! What a job leaves in its folder that only some users or namespaces can make.

use std::path::Path;

use crate::{
    rerun,
    support::{World, assert_has, read, wait_until},
};

#[test]
fn closed_folders_that_a_job_leaves_are_removed() {
    rerun::as_ordinary_user(|| {
        let script = "mkdir -p a/b/c && touch a/b/c/file && pwd && chmod 0 a/b/c a/b a .";
        let world = World::new();
        let scratch = world.sh(script).ok().out();
        wait_until("the scratch folder to go", || !Path::new(scratch.trim()).exists());
    });
}

#[test]
fn a_mount_that_a_job_leaves_is_named_and_all_around_it_is_removed() {
    rerun::under(&["unshare", "--map-root-user", "--mount"], || {
        let world = World::new();
        let kept = world.agent.write("kept/file", "kept");
        let script = "mkdir a mount z && touch a/1 z/1 && mount --bind $HOME/kept mount && pwd";
        let scratch = world.sh(script).ok().out();
        let scratch = Path::new(scratch.trim());
        wait_until("the failure to be logged", || world.agent.log().contains("cannot clean up"));
        assert_eq!(read(kept), "kept");
        assert_eq!(scratch.read_dir().unwrap().count(), 1);
        assert_has(world.agent.log(), "/mount: it is a mount point");
    });
}
