//! The main job outside the checkout: from a release archive, and from `cargo install`.

use std::{
    env::consts::{ARCH, OS},
    fs,
    path::PathBuf,
    process::Command,
};

use crate::support::{Home, Ran, assert_has, binary, counted, read, serve_folder};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// An ordinary user starts this program's console and agent with their default settings, and runs a
/// job through a kill of the agent.
fn main_job(program: PathBuf) {
    let mut user = Home::new();
    fs::copy(program, user.path("installed")).unwrap();
    let launcher = r#"exec setpriv --reuid=61234 --regid=61234 --clear-groups \
        env -u AC_AGENT_SANDBOX PATH=/usr/bin:/bin "$HOME/installed" "$@""#;
    user.fake("ac-agent", launcher);
    user.binary = user.path("bin/ac-agent");
    user.write("notes", "made up");
    crate::sandbox::owner(&user, "git init -q repos/app; chown -R 61234:61234 .");

    let console = user.spawn(&["console", "serve", "--listen", "127.0.0.1:0", "--json"]);
    let url = console.first_json_line()["url"].as_str().unwrap().to_owned();
    let pair = ["pair", "--console", &url, "--name", "box", "--allow", "agent.exec.command"];
    let token = user.run(&["console", "enrol"]).ok().0.stdout;
    user.run_with_input(&[&pair[..], &["--token-stdin"]].concat(), &token).ok();
    let agent = user.spawn(&["serve"]);
    let script =
        "id -u; cat ~/notes 2> /dev/null; until [ -e go ]; do sleep 0.02; done; seq 1000; exit 3";
    let job = user.spawn(&["console", "run", "box", "--repo", "app", "--", "sh", "-c", script]);
    job.await_out("61234\n");
    drop(agent);
    let _agent = user.spawn(&["serve"]);
    user.release("repos/app/go");
    assert_eq!(job.finish().code(3).out(), format!("61234\n{}", counted(1000)));
}

#[test]
fn the_release_script_makes_what_install_sh_verifies_and_upgrade_accepts() {
    let (maker, user) = (Home::new(), Home::new());
    let run = |home: &Home, program: &str, args: &[&str]| {
        home.start(home.program(program).args(args)).finish()
    };
    run(&maker, "minisign", &["-G", "-W", "-s", "key", "-p", "key.pub"]).ok();
    run(&maker, "strip", &[binary().to_str().unwrap(), "-o", "built"]).ok();
    let (url, build) = (serve_folder(maker.path("out")), format!("{OS}-{ARCH}=./built"));
    let flags = [
        "--secret-key",
        "key",
        "--public-key",
        "key.pub",
        "--source",
        &url,
        "--out",
        "out",
        &build,
    ];
    run(&maker, &format!("{ROOT}/scripts/release"), &flags).ok();

    let install = || run(&user, "sh", &["-c", &format!("curl -fsSL {url}/stable/install.sh | sh")]);
    let archive = maker.path(&format!("out/v4.0.0/ac-agent-4.0.0-{OS}-{ARCH}.tar.gz"));
    let whole = fs::read(&archive).unwrap();
    fs::write(&archive, &whole[..whole.len() - 1]).unwrap();
    install().fails(1, "cut short or altered");
    assert!(!user.path(".local").exists());
    fs::write(&archive, whole).unwrap();
    assert_eq!(install().ok().err(), "");

    let program = user.path(".local/bin/ac-agent");
    assert_eq!(
        run(&user, program.to_str().unwrap(), &["upgrade"]).ok().out(),
        "4.0.0 is up to date.\n"
    );
    assert_has(read(user.path(".local/share/man/man1/ac-agent.1")), "doctor");
    assert_has(read(user.path(".local/share/man/man1/ac-agent-console-run.1")), "detach");
    let complete = r#". .local/share/bash-completion/completions/ac-agent
        COMP_WORDS=(ac-agent stop --can) COMP_CWORD=2; _ac__agent ac-agent --can stop; echo "${COMPREPLY[@]}""#;
    assert_eq!(run(&user, "bash", &["-c", complete]).ok().out(), "--cancel-jobs\n");
    main_job(program);
}

#[test]
fn cargo_installs_it_from_a_git_url() {
    let home = Home::new();
    let commit = r#"git init --quiet clone && git -C "$0" ls-files -z | tar -C "$0" --null -T - -cf - | tar -C clone -xf - &&
        cd clone && git add . && git -c user.name=test -c user.email=test@example.com commit --quiet -m all"#;
    home.start(home.program("sh").args(["-c", commit, ROOT])).finish().ok();
    // Unoptimised, which takes a third of the time. It needs the real home, for the registry,
    // and reuses the dependencies that are built already.
    let mut install = Command::new(env!("CARGO"));
    install.env("CARGO_BUILD_BUILD_DIR", format!("{ROOT}/target"));
    install
        .args(["install", "--locked", "--debug", "ac-agent", "--git"])
        .arg(format!("file://{}", home.path("clone").display()));
    install
        .arg("--root")
        .arg(home.path("root"))
        .arg("--target-dir")
        .arg(format!("{ROOT}/target/installed"));
    Ran(install.current_dir(home.path("")).output().unwrap()).ok();
    main_job(home.path("root/bin/ac-agent"));
}
