//! From a job to a pushed branch in real repositories, with the real git, git-lfs, ssh and Gitea.

mod clones;
mod conversation;
mod hosts;
mod large_files;
mod submodules;

use std::os::unix::fs::symlink;

use crate::{
    sandbox::owner,
    support::{Agent, Console, Ran, World},
};

const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools");
const BACKENDS: [&str; 2] = ["namespaces", "landlock"];
const ALLOW: &str = "policy.allow = ['agent.exec.command', 'agent.git.publish']";

/// Gives `repos/app` a file `old.bin` in LFS.
const WITH_LFS: &str = "git lfs install --skip-repo; cd ~/repos/app; git lfs track '*.bin'
    echo old-content > old.bin; git add .; git commit -qm lfs; git push -q origin main";
/// Gives `repos/app` a submodule `lib`, from a bare `lib.git`.
const WITH_SUBMODULE: &str = "git config --global protocol.file.allow always
    git init -qb main --bare ~/lib.git; git clone -q ~/lib.git ~/lib; cd ~/lib
    echo 1 > code; git add .; git commit -qm lib; git push -q origin main
    cd ~/repos/app; git submodule -q add ~/lib.git lib; git commit -qm submodule; git push -q origin main";

/// A machine with a checkout `app` of a bare `origin.git`, after the owner has run some scripts.
pub fn machine(backend: &str, scripts: &[&str]) -> World {
    machine_with(backend, scripts, |_| {})
}

pub fn machine_with(backend: &str, scripts: &[&str], prepare: impl FnOnce(&mut Agent)) -> World {
    let settings = format!("{ALLOW}\njobs.login_environment = false");
    let (console, mut agent) = (Console::new(&[]), Agent::new(&settings));
    agent.home.set("AC_AGENT_SANDBOX", backend);
    agent.home.set("PATH", format!("{}:/usr/bin:/bin", agent.path("bin").display()));
    agent.write(".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n");
    install(&agent, "git-lfs");
    prepare(&mut agent);
    let clone =
        "git init -qb main --bare origin.git; git clone -q origin.git repos/app; cd repos/app
        echo 1 > file; git add .; git commit -qm 1; git push -q origin main";
    for script in [clone].iter().chain(scripts) {
        owner(&agent, script);
    }
    agent.enrol(&console, &console.url(), &[]).ok();
    agent.start();
    agent.await_link("connected");
    World { agent, console }
}

/// Puts one of the pinned programs on the machine's `PATH`.
pub fn install(agent: &Agent, name: &str) {
    let program = format!("{TOOLS}/{name}/bin/{name}");
    assert!(std::fs::exists(&program).unwrap(), "{name} is missing; use tests/external/run");
    std::fs::create_dir_all(agent.path("bin")).unwrap();
    symlink(std::fs::canonicalize(program).unwrap(), agent.path("bin").join(name)).unwrap();
}

/// Makes git's ssh resolve hosts with the real program and these settings. The server that it then
/// reaches is the machine's home folder, whatever its name.
pub fn serve_home_over_ssh(agent: &Agent, settings: &str) {
    let config = agent.write("ssh_config", settings);
    agent.fake(
        "ssh",
        &format!(
            r#"case " $* " in *" -G "*) exec /usr/bin/ssh -F {config} "$@"; esac
            for command; do :; done; cd && exec sh -c "$command""#
        ),
    );
}

/// Runs a script in a new worktree of `app`, in the sandbox.
pub fn job(world: &World, id: &str, script: &str) -> Ran {
    let flags = ["--repo", "app", "--worktree", "--permission", "workspace_write", "--id", id];
    world.attach(&flags, &format!("set -e; {script}")).finish()
}

pub fn branch(world: &World, id: &str) -> String {
    world.job(id)["worktree"]["branch"].as_str().unwrap().into()
}

pub fn pr(world: &World, id: &str) -> Ran {
    world.console.cli(&["pr", id])
}

/// The jobs' branches in a repository under the machine's home.
pub fn job_branches(world: &World, repository: &str) -> String {
    owner(
        &world.agent,
        &format!("git -C {repository} branch --list 'ac/*' '--format=%(refname:short)'"),
    )
}

fn state(world: &World, id: &str) -> String {
    let listed = world.console.cli(&["worktrees", "box", "--json"]).ok().json();
    let mut worktrees = listed.as_array().unwrap().iter();
    worktrees.find(|it| it["job"] == id).unwrap()["state"].as_str().unwrap().into()
}

/// Clones the job's branch afresh into `~/fresh`, and compares it with its base plus its patch.
/// `--first` has no effect on a job that is not a conversation's first.
#[track_caller]
fn assert_clone_equals_diff(world: &World, id: &str, url: &str) {
    world.agent.write("patch", world.console.cli(&["diff", id, "--first"]).ok().0.stdout);
    let base = world.job(id)["worktree"]["base"].take();
    // `git apply` looks for a submodule's large files in the outer repository.
    let script = format!(
        "rm -rf fresh patched; git clone -q --recurse-submodules --branch {} {url} fresh
         git clone -q {url} patched; cd patched; git checkout -q {base}
         git submodule -q update --init --recursive
         find ~/fresh/.git -path '*/lfs/objects' | xargs -r cp -rn -t .git/lfs; git apply ~/patch
         diff --recursive --exclude=.git ~/patched ~/fresh >&2",
        branch(world, id)
    );
    owner(&world.agent, &script);
}
