//! Git works in a job, its commits come back, and its hooks and settings do not.

use crate::{
    machine::{Machine, Works::*, on_each},
    support::assert_has,
};

const COMMIT: &str = "echo 2 > file; git commit -qam two";
/// A program that shows that it has run as the owner.
pub const EVIL: &str = "printf '#!/bin/sh\\ntouch %s/escaped; cat\\n' $OWNER > evil; chmod +x evil";

pub fn has_escaped(machine: &Machine) -> bool {
    std::fs::remove_file(machine.path("escaped")).is_ok()
}

#[test]
fn commits_come_back_in_every_shape_of_checkout() {
    let set_up = "git commit -q --allow-empty -m more; git config uploadpack.allowFilter true; cd
        git clone -q --depth 1 file://$PWD/app shallow; git clone -q --filter=blob:none file://$PWD/app partial
        git clone -q --shared app borrowing; git -C app worktree add -q ../linked; git init -q outer
        git -C outer -c protocol.file.allow=always submodule add -q ../app inner; git -C outer commit -qm inner
        git -C app pack-refs --all; git config --global commit.gpgsign true; git -C app config commit.gpgsign true";
    on_each(set_up, |machine| {
        for folder in ["app", "linked", "shallow", "partial", "borrowing", "outer/inner"] {
            machine.folder = folder;
            assert_eq!(
                machine
                    .job(&format!("git log -p -1; {COMMIT}; echo 3 > file; git add file"))
                    .ok()
                    .err(),
                ""
            );
            let state =
                machine.owner("git fsck --no-dangling; git log -1 --format=%s; git status -s");
            assert_eq!(state, "two\nM  file\n", "{folder}");
        }
        machine.folder = "outer";
        machine
            .job("git -C inner -c commit.gpgsign=false commit -qm three; git commit -qam moved")
            .ok();
        assert_eq!(
            machine.owner("git status -s; git -C inner log -1 --format=%s; git log -1 --format=%s"),
            "three\nmoved\n"
        );
    });
}

#[test]
fn everyday_git_gives_the_owner_what_it_would_have_given_directly() {
    let work = format!(
        "git checkout -qb side; {COMMIT}; git tag -am v v1; git checkout -q main; git branch -qD old
        git branch old/new; echo s > file; git stash -q; echo t > file; git stash -q; git gc -q
        echo 3 > file; git commit -qam three; git checkout -q side; ! git rebase -q main > /dev/null 2>&1"
    );
    let state = "git fsck --no-dangling; git for-each-ref --format='%(refname) %(subject)' refs/heads refs/tags
        git stash list | wc -l; git status -s; echo 4 > file; git add file
        GIT_EDITOR=true git rebase --continue > /dev/null 2>&1; git log --format=%s";
    on_each("git branch old; cp -a ~/app ~/control", |machine| {
        machine.job(&work).ok();
        let from_job = machine.owner(state);
        machine.folder = "control";
        machine.owner(&format!("({work})"));
        assert_eq!(from_job, machine.owner(state));
    });
}

#[test]
fn settings_last_for_the_job_and_the_owners_git_runs_nothing_that_it_planted() {
    on_each("git init -q ~/shared/old", |machine| {
        machine.policy("writable = ['~/shared']");
        machine.job(EVIL).ok();
        machine.check_job("workspace_write", &[
            (OnLinux, "git config a.b c; git remote add up https://a.example/a; git config a.b; git ls-remote --get-url up | grep example"),
            (WithNamespaces, "echo 'touch ran' > .git/hooks/pre-commit; chmod +x .git/hooks/*; git commit -q --allow-empty -m x; rm ran"),
        ]);
        let use_git =
            "git status -s; git commit -q --allow-empty -m x; git -C ~/shared/old status -s";
        for plant in [
            "cp evil .git/hooks/pre-commit",
            "git config core.fsmonitor $PWD/evil",
            "printf '[core]\\nfsmonitor = %s/evil\\n' $PWD >> .git/config",
            "cp -a .git copy; git -C copy config core.fsmonitor $PWD/evil; mv .git away; mv copy .git",
            "mkdir -p h; cp evil h/pre-commit; mv .git/hooks .git/was; ln -s ../h .git/hooks",
            "git -C $OWNER/shared/old config core.fsmonitor $PWD/evil",
            "printf '[core]\\nrepositoryformatversion = 0\\nworktree = .\\nfsmonitor = %s/evil\\n' $PWD > config; cp .git/HEAD .; mkdir objects refs; echo junk > .git/HEAD",
            "git init -q sub; git -C sub commit -q --allow-empty -m x; git add sub; git -C sub config core.fsmonitor $PWD/evil",
            "git init -q a/b; cd a/b; git commit -q --allow-empty -m x; git config core.fsmonitor $OWNER/app/evil; cd ../..; mv a c; git add c/b; chmod 111 c",
            "git init -q --separate-git-dir=plain d; git -C d commit -q --allow-empty -m x; git add d; git -C d config core.fsmonitor $PWD/evil",
        ] {
            machine.owner("cp -a ~/app ~/shared ~/.gitconfig $(mkdir ~/saved; echo ~/saved)");
            let restore =
                "cd; chmod -R u+rwx app; rm -rf app shared; cp -a saved/app saved/shared .";
            machine.job(plant);
            machine.owner(use_git);
            assert!(!has_escaped(machine), "{plant}");
            machine.owner(restore);
            machine.owner(&format!("{plant}; {use_git}"));
            assert!(has_escaped(machine), "the control of {plant}");
            machine.owner(&format!("{restore}; rm -rf saved"));
        }
        assert!(!machine.owner("cat .git/config").contains("a.example"));
    });
}

#[test]
fn an_unfinished_rebase_and_a_link_in_the_git_folder_do_nothing_to_the_owner() {
    on_each(
        "git commit -q --allow-empty -m x; echo kept > ~/victim; git remote add origin .",
        |machine| {
            let plant = format!("{EVIL}; git commit -q --allow-empty -m x; printf 'break\\nexec ./evil < /dev/null\\n' > list
            GIT_SEQUENCE_EDITOR='cp list' git rebase -qi HEAD~; ln -sf $OWNER/victim .git/FETCH_HEAD || true");
            let go_on = "git rebase --continue; git fetch -q; cat ~/victim";
            assert_has(machine.job(&plant).ok().err(), "the commands in an unfinished rebase");
            assert!(machine.owner(go_on).ends_with("kept\n") && !has_escaped(machine));
            machine.owner(&plant);
            assert!(!machine.owner(go_on).ends_with("kept\n") && has_escaped(machine));
        },
    );
}

#[test]
fn a_new_repository_a_new_submodule_and_a_new_worktree_still_work_afterwards() {
    on_each("git clone -q --bare . lib.git; echo lib.git > .git/info/exclude", |machine| {
        if machine.backend == "seatbelt" {
            return;
        }
        let script = "git -c protocol.file.allow=always submodule add -q ./lib.git deps/lib; git commit -qm lib
            git worktree add -q side; git init -q new; cd new; git config user.name New; git config alias.x '!true'";
        machine.job(script).ok();
        let state = "git -C deps/lib log --format=%s; git -C deps/lib status -s; git -C side branch --show-current
            git -C new config user.name; ! git -C new config alias.x; grep -c alias new/.git/config.disabled";
        assert_eq!(machine.owner(state), "one\nside\nNew\n1\n");
    });
}

#[test]
fn a_worktree_job_moves_only_its_own_branch_and_damages_no_object() {
    on_each(
        "git branch release; git branch packed; git pack-refs --all; git branch loose; git worktree add -q ~/linked",
        |machine| {
            machine.folder = "linked";
            let others = "git rev-parse main release packed loose; git tag; git -C ~/app status -s; git fsck --no-dangling";
            let before = machine.owner(others);
            let attack = "git branch -f release HEAD; git branch -D packed loose; git tag main; git update-ref refs/heads/main HEAD
            echo gitdir: /none > .git; objects=$(git rev-parse --git-path objects); blob=$(git rev-parse HEAD~:file)
            cd $objects; file=$(echo $blob | sed 's,..,&/,'); chmod u+w $file; echo x > $file; rm -f $file";
            machine.job(&format!("{COMMIT}; set +e; {attack}; true")).ok();
            assert_eq!(machine.owner(others), before);
            assert_eq!(machine.owner("git log -1 --format=%s linked"), "two\n");
            machine.check_job(
                "workspace_write",
                &[
                    (OnLinux, "git checkout -qb new; git commit -q --allow-empty -m new"),
                    (
                        WithNamespaces,
                        "echo 3 > file; git stash -q; git stash pop -q; git tag t; git gc -q",
                    ),
                    (Never, "cat $OWNER/app/file"),
                ],
            );
            machine.owner("git branch -f release HEAD");
            assert_ne!(machine.owner(others), before);
        },
    );
}

#[test]
fn a_commit_that_only_a_worktree_jobs_tag_has_is_kept() {
    on_each("git worktree add -q ~/linked", |machine| {
        machine.folder = "linked";
        let script =
            format!("git checkout -q --detach; {COMMIT}; git tag -am v v1; git checkout -q linked");
        machine.check_job("workspace_write", &[(WithNamespaces, &script)]);
        let tagged = if machine.has_namespaces() { "two\n" } else { "" };
        assert_eq!(machine.owner("git log -1 --format=%s --tags"), tagged);
    });
}

#[test]
fn a_forged_pointer_opens_no_other_repository() {
    on_each(
        "git worktree add -q ~/linked; mkdir ~/forged; echo gitdir: ~/app/.git/worktrees/linked > ~/forged/.git",
        |machine| {
            machine.folder = "forged";
            machine.check(
                "workspace_write",
                &[(Never, "git log"), (Never, "touch $OWNER/app/.git/planted")],
            );
        },
    );
}

/// Has the owner act between the two halves of a job, and returns what the job's caller is told.
pub fn meanwhile(machine: &Machine, [first, second]: [&str; 2], owner: &str) -> String {
    let script = format!("{first}; echo up; until [ -e go ]; do sleep 0.05; done; rm go; {second}");
    let process = machine.start(&mut machine.job_command("workspace_write", &script));
    process.await_out("up");
    machine.owner(&format!("{owner}; touch go"));
    process.finish().ok().err()
}

#[test]
fn what_the_owner_and_a_job_do_side_by_side_is_all_kept() {
    on_each("git commit -q --allow-empty -m more; git branch own", |machine| {
        for (job, owner, check, result) in [
            (
                "touch file; git status",
                "echo a > a; git add a; git config own.setting 1",
                "git status -s; git config own.setting",
                "A  a\n1\n",
            ),
            (
                "git gc -q",
                "git commit -qm owner; git branch -qD own; git branch later",
                "git log -1 --format=%s; git branch",
                "owner\n  later\n* main\n",
            ),
            ("git gc -q", "git reset -q --hard HEAD~", "git log -1 --format=%s", "more\n"),
            (
                "git mv file moved",
                "touch moved; git -c core.checkStat=minimal status",
                "git status -s; git reset -q --hard",
                "R  file -> moved\n",
            ),
            (
                COMMIT,
                "echo precious > b; git add b; echo later > b",
                "git show :b; git status -s; git reset -q --hard",
                "precious\nAM b\n",
            ),
            (
                "echo j > file; git stash push -qm job",
                "git reset -q --hard; echo o > file; git stash push -qm owner",
                "git stash list | grep -c .",
                "2\n",
            ),
        ] {
            meanwhile(machine, [job, "true"], owner);
            assert_eq!(machine.owner(check), result, "{job} beside {owner}");
        }
    });
}

#[test]
fn a_jobs_commit_never_undoes_one_that_the_owner_has_made_meanwhile() {
    // As a job does that writes many objects. An overlay then hides the owner's new ones.
    const FILL_OBJECTS: &str = "printf '.git/objects/%02x ' $(seq 0 255) | xargs mkdir -p";
    on_each("", |machine| {
        let said = meanwhile(
            machine,
            [&format!("{FILL_OBJECTS}; echo p > p; git add p"), "git commit --allow-empty -qm job"],
            "echo q > q; git add q; git commit -qm owner",
        );
        assert_eq!(
            machine.owner("git show main:q; git log --branches --format=%s | grep -c job"),
            "q\n1\n"
        );
        if machine.has_namespaces() {
            assert_has(
                said,
                "main moved while the job ran, so the job's commits are on the branch ac/",
            );
        }
    });
}

#[test]
fn a_job_whose_owner_switches_branches_commits_nothing_of_the_other_to_the_first() {
    on_each(
        "git switch -qc other; echo o > o; git add o; git commit -qm o; git switch -q main",
        |machine| {
            meanwhile(
                machine,
                ["true", "echo p > p; git add p; git commit -qm job"],
                "git switch -q other",
            );
            assert_eq!(
                machine.owner(
                    "git ls-tree --name-only main o; git log --branches --format=%s | grep -c job"
                ),
                "1\n"
            );
        },
    );
}

#[test]
fn stashes_moved_submodules_and_other_worktrees_stay_sound() {
    let set_up = "git clone -q . ~/lib; git -c protocol.file.allow=always submodule add -q ~/lib lib; git commit -qm lib
        echo .wt > .git/info/exclude; git worktree add -q .wt/x; git worktree add -q ~/outside
        for name in a b; do echo $name > file; git stash push -qm $name; done; git clone -q . .wt/clone";
    on_each(set_up, |machine| {
        if machine.backend == "seatbelt" {
            return;
        }
        let work = "git stash drop -q stash@{1}; git mv lib moved; rm -rf .wt/clone; git worktree prune || true
            git branch -D outside || true; cd .wt/x; echo n > n; git add n; git commit -qm n";
        machine.job(work).ok();
        let state =
            "git stash list --format=%gs; git -C moved log -1 --format=%s; git -C .wt/x status -s
            git log -1 --format=%s x; git -C ~/outside log -1 --format=%s";
        assert_eq!(machine.owner(state), "On main: b\none\nn\nlib\n");
        if machine.has_namespaces() {
            machine.folder = "outside";
            machine.job("echo c > file; git stash push -qm c").ok();
            assert_eq!(machine.owner("git stash list --format=%gs"), "On outside: c\nOn main: b\n");
        }
    });
}

#[test]
fn a_token_in_the_checkouts_own_remote_is_kept_from_the_job() {
    on_each("git remote add origin https://user:S3CRET@a.example/a", |machine| {
        if !machine.has_namespaces() {
            assert_has(machine.job("grep S3CRET .git/config").err(), "policy set readable --add");
            machine.owner("git remote set-url origin https://user@a.example/a");
            machine.check("workspace_write", &[(Always, "git remote -v | grep a.example")]);
            return;
        }
        for permission in ["read_only", "workspace_write"] {
            let rules =
                [(Never, "grep S3CRET .git/config"), (Always, "git remote -v | grep a.example")];
            machine.check(permission, &rules);
        }
    });
}

#[test]
fn a_token_in_a_submodules_remote_is_kept_from_the_job_at_any_depth() {
    let set_up = "git clone -q . ~/lib; add='-c protocol.file.allow=always submodule add -q'
        git $add ~/lib a/lib; git -C a/lib $add ~/lib deep; git -C a/lib commit -qm deep; git commit -qam lib
        git worktree add -q ~/linked; git -C a/lib/deep remote set-url origin https://user:S3CRET@a.example/a";
    let search = "grep -r S3CRET $OWNER/app/.git/modules";
    on_each(set_up, |machine| {
        if !machine.has_namespaces() {
            assert_has(machine.job(search).err(), "modules/deep/config has a remote's password");
            machine.owner("git -C a/lib/deep remote set-url origin https://user@a.example/a");
            machine.job("git -C a/lib/deep remote -v | grep a.example").ok();
            return;
        }
        let list = "grep a.example $OWNER/app/.git/modules/a/lib/modules/deep/config";
        for folder in ["linked", "app"] {
            machine.folder = folder;
            for permission in ["read_only", "workspace_write"] {
                machine.check(permission, &[(Never, search), (Always, list)]);
            }
        }
        assert_eq!(machine.job(&format!("cd a/lib/deep; {COMMIT}")).ok().err(), "");
        let state = "cd a/lib/deep; git log -1 --format=%s; git remote get-url origin";
        assert_eq!(machine.owner(state), "two\nhttps://user:S3CRET@a.example/a\n");

        meanwhile(machine, ["true", "true"], "rm -rf a/lib/deep .git/modules/a/lib/modules/deep");
        assert!(!machine.path("app/.git/modules/a/lib/modules/deep").exists());
    });
}

#[test]
fn a_token_in_a_clone_inside_the_workspace_is_kept_from_the_job() {
    let set_up = "git clone -q . ~/lib; for folder in clone deps/a/lib deps/a/lib/x/deep; do git clone -q ~/lib $folder; done
        git -C deps/a/lib submodule add -q ~/lib x/deep; git submodule add -q ~/lib deps/a/lib";
    on_each(set_up, |machine| {
        for folder in ["clone", "deps/a/lib", "deps/a/lib/x/deep"] {
            let set_url = format!("git -C {folder} remote set-url origin");
            let search = format!("grep S3CRET {folder}/.git/config");
            machine.owner(&format!("{set_url} https://user:S3CRET@a.example/a"));
            if machine.has_namespaces() {
                let list = format!("git -C {folder} remote -v | grep a.example");
                machine.check("read_only", &[(Never, &search), (Always, &list)]);
                let linked = format!("ln -f {folder}/.git/config c; grep S3CRET c");
                let commit = format!("git -C {folder} commit -q --allow-empty -m x");
                let moved = format!(
                    "python3 -c 'import os; os.rename(\"{folder}\", \"m\")'; mv m {folder}"
                );
                let rules =
                    [(Never, &*search), (Never, &linked), (Never, &moved), (Always, &commit)];
                machine.check("workspace_write", &rules);
                machine.job("mv .gitmodules unlisted").ok();
                machine.check("read_only", &[(Never, &search)]);
                machine.owner("mv unlisted .gitmodules");
            } else {
                let refusal = format!("{folder}/.git/config has a remote's password");
                assert_has(machine.job(&search).err(), &refusal);
            }
            machine.policy(&format!("readable = ['~/app/{folder}/.git/config']"));
            machine.job(&search).ok();
            machine.owner(&format!("rm -f c; {set_url} https://a.example/a"));
        }
    });
}

#[test]
fn an_object_with_the_wrong_content_is_left_out() {
    on_each("", |machine| {
        if machine.has_namespaces() {
            let forge = "path() { echo .git/objects/$(echo $1 | sed 's,..,&/,'); }; evil=$(path $(echo evil | git hash-object -w --stdin))
                good=$(path $(echo good | git hash-object --stdin)); mkdir -p $(dirname $good); mv $evil $good";
            let read = "echo good > new; git add new; git show :new";
            assert_has(machine.job(forge).ok().err(), "left out 1 git objects");
            assert_eq!(machine.owner(read), "good\n");
            assert_eq!(
                machine.owner(&format!("{}; {read}", forge.replace("mv ", "mv -f "))),
                "evil\n"
            );
        }
    });
}
