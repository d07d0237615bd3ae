//! The `git` tool: ordinary work, and each way out that it closes.
#![cfg(unix)]

use std::{fs, os::unix::fs::symlink};

use serde_json::{Value, json};

use crate::support::{Ran, World, assert_has, read};

const ALLOW: &str = "policy.allow = ['agent.tools.git', 'agent.tools.sqlite']";
const SECRET: &str = "what lies outside";

/// An agent that may reach `~/work`, where `repo` has one commit. `~/outside` is a checkout too.
pub struct Harness(pub World);

impl Harness {
    /// Runs a test with no sandbox, and then with whatever this kernel has.
    pub fn both_ways(test: impl Fn(&Self)) {
        for sandbox in ["none", ""] {
            let mut world = World::with(ALLOW);
            world.agent.home.set("AC_AGENT_SANDBOX", sandbox);
            world.agent.restart();
            world.agent.await_link("connected");
            world
                .agent
                .write(".gitconfig", "[user]\nname = Owner\nemail = owner@example.invalid\n");
            world.agent.fake("mark", r#"touch "$HOME/work/repo/.git/marked""#);
            world.agent.write("outside/secret", SECRET);
            world.agent.write("work/repo/file", "one\n");
            let harness = Self(world);
            harness.configure("");
            harness.sh("for it in . ~/outside; do (cd $it; git init -qb main; git add .; git commit -qm first); done");
            test(&harness);
        }
    }

    pub fn configure(&self, more: &str) {
        let agent = &self.0.agent;
        agent.configure(&format!("{ALLOW}\npolicy.paths = [{:?}]\n{more}", agent.path("work")));
    }

    /// Plain programs, in `repo`.
    pub fn sh(&self, script: &str) -> String {
        self.try_sh(script).ok().out()
    }

    fn try_sh(&self, script: &str) -> Ran {
        let agent = &self.0.agent.home;
        let mut command = agent.program("sh");
        agent.start(command.current_dir(agent.path("work/repo")).args(["-ec", script])).finish()
    }

    fn call(&self, folder: &str, args: &[&str]) -> Value {
        self.0.call_tool("git", json!({ "repo_path": self.0.agent.path(folder), "args": args }))
    }

    fn attempt(&self, line: &str) -> Value {
        self.call("work/repo", &line.split(' ').collect::<Vec<_>>())
    }

    #[track_caller]
    fn git(&self, line: &str) -> String {
        let answer = self.attempt(line);
        assert_eq!(answer["exitCode"], 0, "git {line}: {answer}");
        answer["text"].as_str().unwrap().into()
    }

    #[track_caller]
    fn refuses(&self, line: &str, saying: &str) {
        assert_refused(&self.attempt(line), saying);
    }

    /// Whether `mark` has run since this was last asked. It writes where the sandbox would let it.
    fn was_marked(&self) -> bool {
        fs::remove_file(self.0.agent.path("work/repo/.git/marked")).is_ok()
    }
}

#[track_caller]
pub fn assert_refused(answer: &Value, saying: &str) {
    assert_eq!(answer["ok"], false, "{answer}");
    assert_has(answer["error"].as_str().unwrap(), saying);
}

#[test]
fn ordinary_work_succeeds() {
    Harness::both_ways(|harness| {
        let write =
            |name: &str, text: &str| harness.0.agent.write(&format!("work/repo/{name}"), text);
        harness.sh("git config core.hooksPath .husky; git config other-tool.key value");
        harness.git("switch -c topic");
        write("file", "two\n");
        assert_eq!(harness.git("status --short"), " M file\n");
        assert_has(harness.git("diff -U0 -- file"), "+two");
        let message = "--amend; $(x) `y` | <z> & \"é\"\n\nBody";
        assert_eq!(harness.call("work/repo", &["commit", "-am", message])["exitCode"], 0);
        assert_eq!(harness.git("log -1 --format=%an:%B"), format!("Owner:{message}\n\n"));
        assert_has(harness.git("blame -L 1,1 file"), "Owner");
        assert_eq!(harness.git("grep -ne two"), "file:1:two\n");
        write("file", "three\n");
        harness.git("stash");
        assert_has(harness.git("stash show -p"), "+three");
        harness.git("stash pop");
        write("change.patch", &harness.git("diff"));
        harness.git("restore file");
        harness.git("apply change.patch");
        assert_has(harness.git("diff --cached"), "+three");
        harness.git("reset --hard");
        harness.git("clean -fd");
        harness.git("checkout main");
        write("src/new", "new\n");
        for line in ["add -A", "mv src/new src/moved", "commit -m second", "rebase main topic"] {
            harness.git(line);
        }
        for line in
            ["switch main", "merge --no-ff topic", "tag -a v1 -m release", "branch -d topic"]
        {
            harness.git(line);
        }
        assert_eq!(harness.git("describe"), "v1\n");
        assert_eq!(harness.git("show HEAD:file"), "two\n");
        assert_eq!(harness.call("work/repo/src", &["ls-files"])["text"], "moved\n");
        assert_eq!(harness.attempt("show nothing")["exitCode"], 128);
        write("long", &"line\n".repeat(20_000));
        assert_eq!(harness.attempt("grep --untracked line")["truncated"], true);

        harness.sh("mkdir ../fresh; git worktree add -q ../linked");
        assert_eq!(harness.call("work/fresh", &["init", "-b", "trunk"])["exitCode"], 0);
        assert_eq!(harness.call("work/fresh", &["branch", "--show-current"])["text"], "trunk\n");
        assert_eq!(harness.call("work/linked", &["commit", "--allow-empty", "-mx"])["exitCode"], 0);

        harness.configure("policy.max_permission = 'read_only'");
        assert_eq!(harness.git("tag --list v*"), "v1\n");
        for line in ["tag v2", "branch --list -D linked", "add .", "config user.name x", "fetch"] {
            harness.refuses(line, "read-only");
        }
    });
}

#[test]
fn no_argument_runs_a_program_or_leaves_the_checkout() {
    Harness::both_ways(|harness| {
        harness.refuses("-c core.pager=x log", "is not an allowed");
        harness.refuses("config core.sshCommand x", "only user.name");
        harness.sh("ln -s ../../outside link");
        assert_has(harness.try_sh("git diff file ../../outside/secret").out(), SECRET);
        for line in
            ["diff file ../../outside/secret", "mv file link", "mv file .git/x", "am link/x"]
        {
            harness.refuses(line, "outside the working tree");
        }
        assert_eq!(harness.git("diff -S ../../outside/secret file"), "");
        assert_refused(&harness.call("outside", &["status"]), "outside the allowed paths");
        assert_refused(&harness.call("work/repo/link", &["status"]), "outside the allowed paths");

        harness.sh("mkdir dir; touch dir/secret; git add dir; rm -r dir; mv link dir");
        assert_has(harness.sh("git grep lies"), SECRET);
        harness.refuses("grep lies", "may now be a link");
        harness.refuses("rm -f dir/secret", "may now be a link");
        harness.git("add --all");
        assert_eq!(harness.attempt("grep lies")["exitCode"], 1);
    });
}

#[test]
fn no_setting_runs_a_program() {
    Harness::both_ways(|harness| {
        harness.sh(
            "echo '* filter=x diff=x merge=x' > .gitattributes; git add .; git commit -qm more
            git switch -qc side; echo side > file; git commit -qam side; git switch -q main
            echo main > file; git commit -qam main; git tag start; cp .git/config .git/clean
            mkdir ~/hooks; cp ~/bin/mark ~/hooks/pre-commit",
        );
        for (setting, line) in [
            ("core.hooksPath ~/hooks", "commit -am x"),
            ("core.fsmonitor ~/bin/mark", "status"),
            ("filter.x.clean ~/bin/mark", "add file"),
            ("filter.x.smudge ~/bin/mark", "restore file"),
            ("diff.x.textconv ~/bin/mark", "blame file"),
            ("diff.external ~/bin/mark", "diff"),
            ("merge.x.driver ~/bin/mark", "merge --autostash side"),
            ("core.editor ~/bin/mark", "commit -a --amend"),
            ("gpg.program ~/bin/mark; git config commit.gpgSign true", "commit -am x"),
            ("--global filter.x.process ~/bin/mark", "add file"),
        ] {
            let prepare = format!(
                "cp .git/clean .git/config; git reset -q --hard start; echo new > file; git config {setting}"
            );
            harness.try_sh(&format!("{prepare}; git {line}"));
            assert!(harness.was_marked(), "plain git ignores {setting}");
            harness.sh(&format!("git config --global --unset filter.x.process || true; {prepare}"));
            let answer = harness.attempt(line);
            assert!(!harness.was_marked(), "{setting}");
            if setting.contains("filter.") {
                assert_has(answer.to_string(), "filter");
                assert_ne!(answer["exitCode"], 0, "{setting}");
                harness.sh("git diff --cached --quiet");
            } else {
                assert!(
                    answer["exitCode"] == 0 || line.starts_with("merge"),
                    "{setting}: {answer}"
                );
            }
        }
        harness.sh("git config --global --unset filter.x.process; git reset -q --hard start");

        harness.sh("git clone -q . inner; git add inner 2>&1; git commit -qm inner
            git -C inner config filter.x.clean ~/bin/mark; touch -t 200101010000 inner/file");
        harness.git("status");
        assert!(!harness.was_marked());
        harness.sh("touch -t 200201010000 inner/file; git status; git rm -qf --cached inner; rm -rf inner; git commit -qm gone");
        assert!(harness.was_marked());

        harness.try_sh("git rebase -x false -x ~/bin/mark HEAD~1").code(1);
        harness.refuses("rebase --continue", "runs a program");
        assert!(!harness.was_marked());
        harness.sh("git rebase --continue");
        assert!(harness.was_marked());

        for key in ["include.path", "core.worktree", "branch.main.mergeoptions", "pull.twohead"] {
            harness.sh(&format!("cp .git/clean .git/config; git config {key} ~/outside"));
            harness.refuses("status", "could run a program or open another file");
        }
    });
}

#[test]
fn no_layout_leads_to_other_files() {
    Harness::both_ways(|harness| {
        let shows = |folder: &str| harness.call(folder, &["show", "main"]);
        let leaks =
            |folder| assert_has(harness.sh(&format!("git -C ../{folder} show main")), SECRET);
        harness.sh(r#"cd ..; mkdir pointer; echo "gitdir: $HOME/outside/.git" > pointer/.git
            git init -qb main common; echo ~/outside/.git > common/.git/commondir
            git clone -q --shared ~/outside borrower; git clone -q --bare ~/outside bare
            git clone -q ~/outside linked; rm -rf linked/.git/objects"#);
        let path = |name| harness.0.agent.path(name);
        symlink(path("outside/.git/objects"), path("work/linked/.git/objects")).unwrap();
        for (folder, saying) in [
            ("pointer", "does not lead to a .git folder"),
            ("common", "does not lead to a .git folder"),
            ("borrower", "alternates"),
            ("linked", "is a link"),
            ("bare", "is not in a checkout"),
        ] {
            leaks(folder);
            assert_refused(&shows(&format!("work/{folder}")), saying);
        }

        harness.sh("echo unseen > ~/outside/list; touch unseen; git config core.excludesFile ~/outside/list");
        assert_eq!(harness.sh("git status -s"), "");
        assert_eq!(harness.git("status -s"), "?? unseen\n");

        harness.configure(&format!("policy.hidden = [{:?}]", path("work/repo/.env")));
        assert_refused(&shows("work/repo"), "from its history");
    });
}

#[test]
fn a_configured_remote_is_reached_only_in_the_owners_way() {
    Harness::both_ways(|harness| {
        // It serves the repository here, in the place of a host.
        harness.0.agent.fake("ssh", r#"for last; do :; done; exec sh -c "git ${last#git-}""#);
        harness.sh(
            "git init -q --bare -b main ~/origin; git remote add origin host.invalid:$HOME/origin
            git config --global core.sshCommand ~/bin/ssh; git config --global ssh.variant simple",
        );
        harness.git("push -u origin main");
        harness.sh("git clone -q ~/origin ~/other; cd ~/other; echo two > file; git commit -qam two; git push -q");
        harness.git("fetch");
        harness.git("pull --rebase");
        assert_eq!(read(harness.0.agent.path("work/repo/file")), "two\n");
        harness.refuses("push -u host.invalid:x main", "not the name of a configured remote");

        harness.sh("git config -f ~/work/included core.sshCommand ~/bin/mark
            git config --global include.path ~/work/included");
        harness.try_sh("git fetch");
        assert!(harness.was_marked());
        harness.git("fetch");
        assert!(!harness.was_marked());

        harness.sh("rm ~/work/included; cp .git/config .git/clean; cp ~/bin/mark ~/origin/hooks/pre-receive");
        for (setting, saying) in [
            ("core.sshCommand ~/bin/mark", "only the owner's global config"),
            ("remote.origin.url ~/origin", "transport 'file' not allowed"),
            (
                "remote.origin.url ext::$HOME/bin/mark; git config --global protocol.ext.allow always",
                "transport 'ext' not allowed",
            ),
        ] {
            harness.sh(&format!(
                "cp .git/clean .git/config; git commit -q --allow-empty -mx; git config {setting}"
            ));
            harness.try_sh("git push origin HEAD:refs/heads/plain");
            assert!(harness.was_marked(), "plain git ignores {setting}");
            assert_has(harness.attempt("push").to_string(), saying);
            assert!(!harness.was_marked(), "{setting}");
        }
    });
}

#[test]
fn a_checkout_that_an_old_job_may_have_changed_never_gets_the_owners_credentials() {
    Harness::both_ways(|harness| {
        harness.sh(
            "git remote add origin host.invalid:x; git config --global core.sshCommand ~/bin/mark",
        );
        harness.attempt("fetch");
        assert!(harness.was_marked());
        // Whatever `ssh` git now falls back on, a host that looks like an option is never dialled.
        harness.sh("git config remote.origin.url ssh://-host/x");
        let config = fs::canonicalize(harness.0.agent.path("work/repo/.git/config")).unwrap();
        let report = format!("! {} sets remote.origin.url", config.display());
        harness.0.agent.write(".local/state/ac-agent/exposed/exposed.report.txt", report);
        let answer = harness.attempt("fetch").to_string();
        let saying = ["without the owner's credentials", "this machine has no sandbox"];
        assert!(saying.iter().any(|it| answer.contains(it)), "{answer}");
    });
}
