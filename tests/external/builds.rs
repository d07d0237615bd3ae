//! Jobs with inputs and artifacts in the sandbox, and the guide's build of a real project.

use std::{fs, net::TcpStream};

use serde_json::json;

use crate::{
    rerun,
    sandbox::{machine, on_each, owner},
    support::{Home, assert_has, copy_tree, read, wait_until},
};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const GUIDE: &str = include_str!("../../docs/guides/build-a-commit-from-ci.md");
const KEY: &str = "a-made-up-signing-key";

/// The guide's block of this language that has this text.
fn block(language: &str, text: &str) -> String {
    let blocks = GUIDE.split("```").skip(1).step_by(2);
    let found = blocks.filter_map(|it| it.strip_prefix(language)).find(|it| it.contains(text));
    found.unwrap().replace("https://git.example/", "git://127.0.0.1/")
}

fn shell(home: &Home, variables: &[(&str, &str)], script: &str) -> String {
    let path = format!("{}:/usr/bin:/bin", home.binary.parent().unwrap().display());
    let mut command = home.program("sh");
    command.args(["-ec", script]).env("PATH", path).envs(variables.iter().copied());
    home.start(&mut command).finish().ok().out()
}

#[test]
fn the_guide_builds_and_tests_bzip2_at_a_commit_on_a_machine_that_has_never_seen_it() {
    rerun::offline(|| {
        let server = Home::new();
        copy_tree(format!("{ROOT}/target/tools/bzip2").as_ref(), &server.path("work"));
        let commit = owner(
            &server,
            "export GIT_AUTHOR_NAME=Test GIT_COMMITTER_NAME=Test EMAIL=test@example.invalid; cd work
            git init -qb main; git add .; git commit -qm release; git rev-parse HEAD
            echo '#error' >> bzip2.c; git commit -qam broken; git clone -q --bare . ../team/bzip2.git",
        );
        let daemon = ["daemon", "--listen=127.0.0.1", "--export-all", "--base-path=."];
        let _daemon = server.start(server.program("git").args(daemon));
        wait_until("the git server", || TcpStream::connect("127.0.0.1:9418").is_ok());

        let world = machine("", "policy.max_permission = 'workspace_write'");
        let console = &world.console;
        console.cli(&["label", "box", "linux"]).ok();
        shell(&world.agent, &[], &block("sh", "repo_urls"));
        console.set_secret("SIGNING_KEY", KEY, &["--label", "linux"]).ok();
        console.write("build.sh", block("sh", "make -j2"));
        let log = shell(console, &[("COMMIT", commit.trim())], &block("sh", "console run"));
        assert_has(log, "cmp sample3.tst sample3.ref");
        let check = format!(
            "cd out; openssl dgst -sha256 -hmac {KEY} -r bzip2 | cmp - bzip2.hmac; echo hello | ./bzip2 | ./bzip2 -d"
        );
        assert_eq!(owner(console, &check), "hello\n");
        let job = console.cli(&["jobs", "--json"]).ok().json()[0].take();
        assert_eq!([&job["commit"], &job["sandbox"]], [commit.trim(), "namespaces"]);

        // A runner has only the program and its variables, and repeats the step.
        let step = block("yaml", "console run");
        let step = step.split_once("- >").unwrap().1.split_once("after_script").unwrap().0;
        let (runner, token) = (Home::new(), console.cli(&["token", "add", "ci"]).ok().out());
        let variables = [
            ("AC_CONSOLE_URL", &*console.url()),
            ("AC_CONSOLE_TOKEN", token.trim()),
            ("CI_JOB_ID", "7"),
            ("CI_PROJECT_URL", "git://127.0.0.1/team/bzip2"),
            ("CI_COMMIT_SHA", commit.trim()),
        ];
        for _ in 0..2 {
            shell(&runner, &variables, &step.replace('\n', " "));
            fs::remove_file(runner.path("out/bzip2")).unwrap();
        }
        shell(&runner, &variables, "ac-agent console cancel ci-7");
        assert_eq!(console.cli(&["jobs", "--json"]).ok().json().as_array().unwrap().len(), 2);
    });
}

#[test]
fn a_confined_job_has_its_inputs_and_reaches_no_other_jobs() {
    on_each("", |world, backend| {
        world.console.set_secret("API_TOKEN", KEY, &[]).ok();
        world.console.write("sub/sent", "sent");
        let flags = "--id j --repo app --ref main --permission workspace_write --cwd sub --file sub \
                     --env MY_KEY=plain --secret API_TOKEN --artifact sub/out --download saved";
        let script = format!(
            "set -e; test $API_TOKEN = {KEY}; echo $(cat sent ../file) $MY_KEY > out; git add out; git commit -qm job
            ! ls {0}/blobs/* {0}/mirrors/* 2> /dev/null",
            world.agent.state().display()
        );
        world.sh_with(flags, &script).ok();
        assert_eq!(read(world.console.path("saved/sub/out")), "sent1 plain\n");
        assert_eq!(world.job("j")["sandbox"], backend);
        assert_eq!(owner(&world.agent, "cd repos/app; git log --oneline --all | wc -l"), "1\n");

        // No home carries a secret to another job, or another job's settings to a secret.
        let confined = |flags: &str, script: &str| {
            world
                .sh_with(&format!("--repo app --permission workspace_write {flags}"), script)
                .ok()
                .out()
        };
        for place in ["", "--ref main"] {
            confined(place, "touch ~/planted");
            let flags = format!("{place} --secret API_TOKEN");
            confined(&flags, "test ! -e ~/planted && echo $API_TOKEN > ~/kept");
            confined(place, "test -e ~/planted && test ! -e ~/kept");
        }

        // One of the owner's filters runs in the sandbox, where a job's files could control it.
        owner(
            &world.agent,
            &format!(
                "git config --global filter.demo.clean 'sh filter.sh'; cd repos/app
            echo 'touch {}; cat' > filter.sh; git add filter.sh; git commit -qm filter",
                world.agent.path("escaped").display()
            ),
        );
        confined("--worktree", "echo 'new filter=demo' > .gitattributes; echo 1 > new");
        assert!(!world.agent.path("escaped").exists());

        // The sandbox hides it from the job, so the agent must not hand it over.
        world.agent.write("repos/app/private/key", "the owner's");
        owner(&world.agent, "ln -s private/key repos/app/link");
        let hidden = world.agent.path("repos/app/private");
        world.agent.run(&["policy", "set", "hidden", hidden.to_str().unwrap()]).ok();
        world.sh_with("--id k --repo app --permission read_only --artifact **", "true").ok();
        let list = world.console.cli(&["artifacts", "k", "--json"]).ok().json();
        assert_eq!(
            json!(Vec::from_iter(list["entries"].as_array().unwrap().iter().map(|it| &it["path"]))),
            json!(["file", "filter.sh"])
        );
    });
}
