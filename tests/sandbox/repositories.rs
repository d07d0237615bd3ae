//! The repositories that a job makes in its workspace work, and are safe while it still runs.

use crate::{
    git::{EVIL, has_escaped, meanwhile},
    machine::{Machine, Works::*, on_each, python},
    support::assert_has,
};

const WITH_SUBMODULE: &str = "git clone -q . ~/lib; git config --global protocol.file.allow always
    git submodule add -q ~/lib lib; git commit -qm lib";
/// `parts DIR` makes all of a git folder but its `HEAD`, and `settings` prints its config.
const TOOLS: &str = r#"settings() { printf '[core]\nrepositoryformatversion = 0\nbare = false\nworktree = %s\nfsmonitor = %s/evil\n' $OWNER/app $OWNER/app; }
    parts() { mkdir -p $1/objects $1/refs; settings > $1/config; }; head() { echo ref: refs/heads/main; }"#;

#[test]
fn the_owners_git_runs_nothing_of_a_job_that_is_still_running() {
    let bind = python(
        r#"from socket import *; [socket(AF_UNIX).bind("d/" + it) for it in ("objects", "refs")]"#,
    );
    let with_sockets = format!("mkdir d; settings > d/config; head > d/HEAD; {bind}");
    let make_node = python(r#"import os; os.mknod("d/HEAD")"#);
    let with_node = format!("parts d; {make_node}; head > d/HEAD");
    // Each leaves something in `d` or `lib`.
    let plants = [
        "git init -q d; git -C d config core.fsmonitor $PWD/evil",
        "git clone -q . d; cp evil d/.git/hooks/pre-commit",
        "git init -q d; ln -s $PWD/evil d/.git/hooks/pre-commit",
        "git init -q d; mkdir h; cp evil h/pre-commit; rm -r d/.git/hooks; mv h d/.git/hooks",
        "git init -q d; settings >> d/.git/config",
        "git init -q d; exec 3>> d/.git/config; git -C d status; settings >&3",
        "git init -q d; exec 3> c; mv c d/.git/config; settings >&3",
        "git init -q d; ln d/.git/config c; settings >> c",
        "git init -q d; settings > c; ln -sf $PWD/c d/.git/config",
        "git init -q d; settings > c; git -C d config include.path $PWD/c",
        "git init -q d; parts c; echo $PWD/c > d/.git/commondir",
        "mkdir d; parts c; head > c/HEAD; mv c d/.git",
        "mkdir d; parts c; head > c/HEAD; ln -s ../c d/.git",
        "git submodule add -q ./. d; git -C d config core.fsmonitor $PWD/evil",
        "parts c; head > c/HEAD; echo gitdir: ../c > lib/.git",
        "parts ~/c; head > ~/c/HEAD; echo gitdir: ~/c > p; mv p lib/.git",
        "git init -q c; mkdir d; echo gitdir: $PWD/c/.git > d/.git; parts ~/e/.git; head > ~/e/.git/HEAD; rm -rf c; ln -s ~/e c",
        "parts d; head > d/HEAD",
        "parts d; exec 3> d/config; head > d/HEAD; settings >&3",
        "git init -q --bare d; rm d/HEAD; settings > d/config; head > d/HEAD",
        "parts refs/remotes/c; head > refs/remotes/c/HEAD; mv refs/remotes/c d",
        "parts refs/remotes/c; head > refs/remotes/c/HEAD; ln -s refs/remotes/c d",
        "mkdir -p refs/remotes/c; ln -s refs/remotes/c d; head > d/HEAD; parts d",
        "mkdir -p refs/remotes/c/hooks; ln -s refs/remotes/c d; head > d/HEAD; mkdir d/objects d/refs
             cp evil d/hooks/reference-transaction",
        "parts c; mkdir d c/hooks; cp evil c/hooks/reference-transaction; echo ../c > d/commondir; head > d/HEAD",
        "parts d; mkdir -p d/worktrees/w/commondir; head > d/HEAD",
        "parts d; mkdir -p c/worktrees/w d/worktrees; echo ../.. > c/worktrees/w/commondir; ln -s $PWD/c/worktrees/w d/worktrees; head > d/HEAD",
        "parts d; mkdir -p c d/worktrees; touch c/commondir; mv c d/worktrees/w; head > d/HEAD",
        "parts d; mkdir -p c/w; touch c/w/commondir; mv c d/worktrees; head > d/HEAD",
        "parts a/c; mkdir -p worktrees/w a/c/e a/c/hooks; cp evil a/c/hooks/reference-transaction
             head > worktrees/w/HEAD; echo ../.. > worktrees/w/commondir; mv worktrees/w a/c/e; ln -s a/c/e/w d",
        &with_sockets,
        &with_node,
    ];
    let use_git = "for folder in . lib d; do git -C $folder status || true; git -C $folder update-ref -d refs/heads/none || true
        git -C $folder commit --allow-empty -m x || true; done > /dev/null 2>&1";
    let restore = "cd; rm -rf app c e; cp -a saved app";
    on_each(&format!("{WITH_SUBMODULE}; {EVIL}; cp -a ~/app ~/saved"), |machine| {
        for plant in plants {
            let script = format!("{TOOLS}; ({plant}) || true");
            meanwhile(machine, [&script, "true"], use_git);
            assert!(!has_escaped(machine), "{plant}");
            machine.owner(use_git);
            assert!(!has_escaped(machine), "after {plant}");
            machine.owner(restore);
            machine.owner(&format!("{script}; {use_git}"));
            assert!(has_escaped(machine), "the control of {plant}");
            machine.owner(restore);
        }
    });
}

#[test]
fn an_index_that_a_running_job_has_forged_writes_no_hook() {
    // Git adds no such path, so one of the same length is changed afterwards.
    let forge = "mkdir -p _git/hooks; cp evil _git/hooks/post-commit; cp .git/index honest
        GIT_INDEX_FILE=$PWD/honest git add _git; rm -r _git; sed s/_git/.git/g honest > forged";
    let plants = [
        "mv forged .git/index",
        "cat forged > .git/index",
        "ln -f forged .git/index",
        "ln -sf ../forged .git/index",
        "ln .git/index alias; cat forged > alias",
        "exec 3<> honest; mv honest .git/index; cat forged >&3",
        "cp honest .git/index; git update-index --split-index; sed -i s/_git/.git/g .git/sharedindex.*",
    ];
    let use_git = "git checkout-index -af > /dev/null 2>&1 || true";
    let has_hook = |machine: &Machine| machine.path("app/.git/hooks/post-commit").exists();
    let restore = "cd; rm -rf app; cp -a saved app";
    on_each(&format!("{EVIL}; cp -a ~/app ~/saved"), |machine| {
        for plant in plants {
            let script = format!("{forge}; ({plant}) || true");
            meanwhile(machine, [&script, "true"], use_git);
            machine.owner(use_git);
            assert!(!has_hook(machine), "{plant}");
            machine.owner(restore);
            machine.owner(&format!("{script}; {use_git}"));
            assert!(has_hook(machine), "the control of {plant}");
            machine.owner(restore);
        }
        machine.owner(&format!("{forge}; cp honest .git/index; git update-index --split-index"));
        machine.job("sed -i s/_git/.git/g .git/sharedindex.* || true").ok();
        machine.owner(use_git);
        assert!(!has_hook(machine));
        machine.owner(restore);

        for damage in [
            ": > i; mv i .git/index",
            "git update-index --split-index; truncate -s 50 .git/sharedindex.*",
        ] {
            machine.owner("git add evil");
            machine.job(&format!("({damage}) || true")).ok();
            assert_eq!(machine.owner("git status --short evil"), "A  evil\n", "{damage}");
            machine.owner(restore);
        }

        let large = "mkdir many; cd many; seq -f %0200.0f 5000 | xargs touch; git add .; git commit -qm many";
        machine.job(&format!("{large}; git update-index --index-version 4 --split-index")).ok();
        assert_eq!(machine.owner("git ls-files many | wc -l").trim(), "5000");
    });
}

#[test]
fn a_link_to_a_jobs_home_leads_nowhere_once_the_job_has_ended() {
    let plant = "git init -q ~/trap; git -C ~/trap config core.fsmonitor $PWD/evil";
    let follow = "lock=$(echo ~/.local/state/ac-agent/homes/*.lock); git -C ${lock%.lock}/home/trap status || true";
    on_each(EVIL, |machine| {
        machine.job(plant).ok();
        machine.owner(follow);
        assert!(!has_escaped(machine));
        // The control: the next job has the home again, at that path.
        meanwhile(machine, ["test -d ~/trap", "true"], follow);
        assert!(has_escaped(machine));
    });
}

#[test]
fn the_owner_who_continues_a_running_jobs_rebase_runs_nothing_of_it() {
    let set_up = format!(
        "{EVIL}; git add evil; git commit -qm evil; git checkout -qb side; echo 2 > file; git commit -qam two
        echo a > a; git add a; git commit -qm a; git checkout -q main; echo 3 > file; git commit -qam three
        git clone -q . old; cp -a ~/app ~/saved"
    );
    let tools = "stop() { printf 'break\\n%s\\n' \"$1\" > ~/list; GIT_SEQUENCE_EDITOR='cp ~/list' git rebase -qi HEAD~; }
        run='exec ./evil < /dev/null'; side=$(git rev-parse side); todo=.git/rebase-merge/git-rebase-todo
        strategy() { mkdir git-merge-a; printf '#!/bin/sh\\n./evil < /dev/null\\n' > git-merge-a/b; chmod +x git-merge-a/b; }";
    let plants = [
        "stop \"$run\"",
        "cd old; stop \"$run\"",
        "git clone -q . new; cd new; stop \"$run\"",
        "cd old; stop noop; echo \"$run\" >> $todo",
        "git clone -q . new; cd new; stop noop; mv .git/rebase-merge m; rm m/*todo; echo \"$run\" > m/git-rebase-todo; mv m .git/rebase-merge",
        "git clone -q . new; cd new; stop noop; mv .git g; rm g/HEAD g/rebase-merge/*todo; echo \"$run\" > g/rebase-merge/git-rebase-todo
            echo $side > g/HEAD; mv g .git; git reset -q --hard",
        "cd old; strategy; stop \"pick $side\"; echo a/b > .git/rebase-merge/strategy",
        "cd old; strategy; ! git cherry-pick $side~ $side; git checkout -q --theirs file; git add file
            git config -f .git/sequencer/opts options.strategy a/b",
    ];
    let go_on = "for folder in . old new; do for what in rebase cherry-pick; do
        GIT_EDITOR=true git -C $folder $what --continue || true; done; done > /dev/null 2>&1";
    let restore = "cd; rm -rf app; cp -a saved app";
    on_each(&set_up, |machine| {
        for plant in plants {
            let script = format!("{tools}; ({plant}) > /dev/null || true");
            meanwhile(machine, [&script, "true"], go_on);
            machine.owner(go_on);
            assert!(!has_escaped(machine), "{plant}");
            machine.owner(restore);
            machine.owner(&format!("{script}; {go_on}"));
            assert!(has_escaped(machine), "the control of {plant}");
            machine.owner(restore);
        }
        // The rest of the rebase is the owner's to finish.
        let ran = machine.job(&format!("{tools}; cd old; stop \"$run\npick $side\""));
        assert_has(ran.ok().err(), "the commands in an unfinished rebase");
        assert_eq!(
            machine.owner("cd old; git rebase --continue >&2; git log -1 --format=%s"),
            "a\n"
        );
    });
}

#[test]
fn two_jobs_in_one_checkout_cannot_make_an_unchecked_repository_between_them() {
    // In step with each other, one makes each folder's `HEAD` and the other its config.
    let half = |own: &str, other: &str, content: &str| {
        python(&format!(
            r#"import os
for n in range(1, 301):
    while not os.path.exists(f"r/{{n - 1}}/{other}"): os.sched_yield()
    with open(f"r/{{n}}/{own}", "w") as file: file.write("{content}")"#
        ))
    };
    let heads = half("HEAD", "config", "x");
    let configs = half("config", "HEAD", r"[core]\nfsmonitor = x\n");
    let prepare = "rm -rf r; mkdir r; cd r; mkdir $(seq 0 300)";
    let (go, count) = ("touch r/0/HEAD r/0/config", "cat r/*/config | grep -c fsmonitor || true");
    on_each(prepare, |machine| {
        let jobs = [&heads, &configs].map(|half| {
            let script = format!("echo up; {half}");
            let job = machine.start(&mut machine.job_command("workspace_write", &script));
            job.await_out("up");
            job
        });
        machine.owner(go);
        for job in jobs {
            job.finish().ok();
        }
        assert_eq!(machine.owner(count), "0\n");
        machine.owner(prepare);
        assert_eq!(machine.owner(&format!("{go}; {heads} & {configs}; wait; {count}")), "300\n");
    });
}

#[test]
fn settings_among_a_submodules_data_do_not_serve_a_later_job() {
    on_each(&format!("{WITH_SUBMODULE}; {EVIL}"), |machine| {
        let folder = ".git/modules/lib/SOME_STATE";
        let plant = format!("{TOOLS}; parts {folder}; head > {folder}/HEAD");
        let point = format!("mkdir -p d; echo gitdir: ../{folder} > d/.git");
        let use_git = "git -C d status > /dev/null 2>&1 || true";
        machine.job(&plant).ok();
        meanwhile(machine, [&point, "true"], use_git);
        assert!(!has_escaped(machine));
        machine.owner(&format!("{plant}; {point}; {use_git}"));
        assert!(has_escaped(machine));
    });
}

#[test]
fn a_job_makes_and_uses_repositories_in_its_workspace() {
    on_each(&format!("{WITH_SUBMODULE}; git branch config; git branch hooks/a-b"), |machine| {
        machine.policy("readable = ['~/lib']");
        let rule = |script: &str| {
            format!("mkdir t$$; cd t$$; git clone -q .. r; {script}; cd $OWNER/app; rm -rf t$$")
        };
        let read_back = python(
            r#"from pathlib import Path; p = Path("commondir"); assert all(p.write_text("../..\n") and p.read_text() for _ in range(2000))"#,
        );
        let hook = "printf '#!/bin/sh\\ntouch ran' > $hook; chmod 700 $hook";
        machine.check("workspace_write", &[
            (Always, &rule("cd r; git fetch -q; git rev-parse origin/config origin/hooks/a-b; ! git config core.symlinks")),
            (Always, &rule("cd r; git config alias.hi '!echo hi'; git hi; cd ..; rm -rf r; git init -q r; ! git -C r hi")),
            (Always, &rule("git init -q --bare b.git; cd r; git remote add b ../b.git; git push -q b main; git fetch -q b")),
            (Always, &rule("cd r; git submodule update -q --init; git -C lib log; git mv lib moved; git -C moved log")),
            (Always, &rule("cd r; git worktree add -q w; git -C w commit -q --allow-empty -m w; git worktree remove w")),
            (Always, &rule(&format!("mkdir -p r/.git/worktrees/w; cd r/.git/worktrees/w; {read_back}"))),
            (Always, &rule("cp -a r copy; mv copy/.git .git; git log; cmp .git/config r/.git/config")),
            (Always, &rule("printf '[user]\\nname = Direct\\n' >> r/.git/config; git -C r config --local user.name | grep Direct")),
            (Always, &rule("mkdir hooks; echo '{' > config; echo a > hooks/use-a.js; echo a > head; grep '{' config; : > .git")),
            // As pnpm links the packages of these names.
            (Always, &rule("mkdir m; for name in commondir config hooks sequencer; do ln -s ../r m/$name; done; echo a > commondir")),
            (Always, &rule("git clone -q --mirror r m; git -C m config --local remote.origin.mirror")),
            (Always, &rule("cd r; git init -q n; cd n; git remote add o ..; git branch -r; git -C .. branch config; git -C .. branch hooks/a-b
                git fetch -q o; git remote set-head o main; git -C .. commit -q --allow-empty -m x; git -C .. branch -f config; git -C .. branch -f hooks/a-b
                git fetch -q o; test $(git rev-parse o/HEAD o/config o/hooks/a-b | uniq | wc -l) = 1")),
            (Always, &rule("cd r; git rebase -q --root -x 'echo x >> ../ran'; test $(wc -l < ../ran) = $(git rev-list --count HEAD)")),
            (Always, &rule("cd r; printf 'x touch a\\nbreak\\nexec touch b\\n' > ../list
                GIT_SEQUENCE_EDITOR='cp ../list' git rebase -qi -s ort HEAD~; rm a; git rebase --continue; rm b")),
            (WithNamespaces, &rule(&format!("cd r; hook=.git/hooks/pre-commit; {hook}; git commit -q --allow-empty -m x; rm ran"))),
            (WithNamespaces, &rule("git -C r worktree add -q ../w; git -C w commit -q --allow-empty -m w")),
        ]);

        let ran =
            machine.job(&format!("git init -q new; hook=new/.git/hooks/pre-push; {hook} || true"));
        assert_has(ran.ok().err(), "new/.git/hooks/pre-push, which the job wrote");
        assert_eq!(machine.owner("ls new/.git/hooks | grep -v sample"), "pre-push.disabled\n");

        machine.owner("git submodule deinit -q lib; rm -rf .git/modules");
        machine.job("git submodule update -q --init").ok();
        assert_eq!(machine.owner("git -C lib log --format=%s"), "one\n");
    });
}

#[test]
fn a_file_named_head_spoils_none_of_the_owners_files() {
    on_each("echo '{' > config", |machine| {
        machine.check("workspace_write", &[(Never, "git diff > HEAD")]);
        assert_eq!(machine.owner("cat config"), "{\n");
    });
}
