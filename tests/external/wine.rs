//! The Windows build under Wine, against the Linux console. `scripts/cross wine` prepares both.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{Mutex, MutexGuard, PoisonError},
};

use serde_json::{Value, json};

use crate::support::{
    Console, Home, Process, Ran, assert_has, copy_with_version, counted, files, is_alive, kill,
    read, wait_for, wait_until,
};

const CROSS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/cross");
const PROXY_SECRET: &str = "a-secret-for-the-proxy";

/// A prefix has one server, which belongs to the home of the test that started it.
static PREFIX: Mutex<()> = Mutex::new(());

/// A paired and connected agent called `box`, in the default folders under `%APPDATA%`.
struct Windows {
    daemon: Option<Process>,
    console: Console,
    home: Home,
    _turn: MutexGuard<'static, ()>,
}

impl Windows {
    fn new() -> Self {
        let _turn = PREFIX.lock().unwrap_or_else(PoisonError::into_inner);
        let mut home = Home::new();
        home.set("WINEPREFIX", format!("{CROSS}/wine"));
        home.set("WINEDEBUG", "-all");
        home.set("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe=");
        home.set("LC_ALL", "C.UTF-8");
        let mut windows = Self { daemon: None, console: Console::new(&[]), home, _turn };
        for folder in ["Roaming", "Local"] {
            let _ = fs::remove_dir_all(app_data(folder));
        }
        // A server that stays spares each command a boot.
        windows.home.start(windows.home.program("wineserver").arg("--persistent")).finish().ok();

        let token = windows.console.cli(&["enrol"]).ok().0.stdout;
        let headers = windows.home.write("headers", format!("X-Access: {PROXY_SECRET}\r\n"));
        let mut pair = windows.agent(&["pair", "--console", &windows.console.url()]);
        pair.args(["--token-stdin", "--name", "box", "--header-file", &dos(headers)]);
        pair.args(["--allow", "agent.exec.command", "--max-permission", "full_access"]);
        let mut pairing = windows.home.start(pair.stdin(Stdio::piped()));
        pairing.type_in(&token);
        pairing.finish().ok();
        windows.start();
        windows
    }

    fn agent(&self, args: &[&str]) -> Command {
        let mut command = self.home.program("wine");
        command.arg(format!("{CROSS}/x86_64-pc-windows-gnu/debug/ac-agent.exe")).args(args);
        command
    }

    fn cli(&self, args: &[&str]) -> Ran {
        self.home.start(&mut self.agent(args)).finish()
    }

    fn start(&mut self) {
        let daemon = self.home.start(&mut self.agent(&["serve"]));
        daemon.await_err("connected");
        self.daemon = Some(daemon);
    }

    fn set_variable(&self, key: &str, name: &str, value: &str) {
        let mut reg = self.home.program("wine");
        reg.args(["reg", "add", key, "/f", "/t", "REG_EXPAND_SZ", "/v", name, "/d", value]);
        self.home.start(&mut reg).finish().ok();
    }

    fn attach(&self, id: &str, command: &[&str]) -> Process {
        self.console.spawn(&[&["console", "run", "box", "--id", id, "--"], command].concat())
    }

    fn job(&self, id: &str) -> Value {
        self.console.cli(&["job", id, "--json"]).ok().json()
    }

    /// The Linux processes behind the Windows ones that have this argument.
    fn processes(&self, argument: &str) -> Vec<u32> {
        let has_it = |pid: &u32| {
            read(format!("/proc/{pid}/cmdline")).split(['\0', ' ']).any(|it| it == argument)
        };
        self.home.processes().into_iter().filter(has_it).collect()
    }

    /// Starts a job that waits, with an orphan. Gives it, its two processes and its supervisor.
    fn start_tree(&self) -> (Process, [u32; 3]) {
        let run = self.attach("tree", &["actor", "orphan", "say", "ready", "hold", "forever"]);
        run.await_out("ready");
        let find = |argument| wait_for(argument, || self.processes(argument).pop());
        (run, ["forever", "orphaned", "supervise"].map(find))
    }
}

impl Drop for Windows {
    fn drop(&mut self) {
        self.daemon = None;
        for flag in ["--kill", "--wait"] {
            let _ = self.home.program("wineserver").arg(flag).status();
        }
    }
}

/// The agent's folder in `Roaming` or `Local`.
fn app_data(kind: &str) -> PathBuf {
    let users = fs::read_dir(format!("{CROSS}/wine/drive_c/users"));
    let mut users = users.expect("run `scripts/cross wine` first").flatten();
    let user = users.find(|user| user.file_name() != "Public").unwrap();
    user.path().join("AppData").join(kind).join("ac-agent")
}

/// A Linux path as Wine's programs see it.
fn dos(path: impl AsRef<Path>) -> String {
    format!("Z:{}", path.as_ref().display()).replace('/', r"\")
}

#[test]
fn it_pairs_keeps_its_secrets_and_runs_a_job() {
    let windows = Windows::new();
    assert_eq!(windows.console.machines()[0]["os"], "windows");
    assert_has(read(app_data("Roaming").join("agent.toml")), "agent.exec.command");
    let credential = app_data("Local").join("credential.json");
    let stored: Value = serde_json::from_str(&read(&credential)).unwrap();
    for secret in [&stored["token"], &stored["access"]["headers"][0][1]] {
        let sealed = hex::decode(secret.as_str().unwrap().strip_prefix("dpapi:").unwrap()).unwrap();
        let sealed = String::from_utf8_lossy(&sealed);
        assert!(!sealed.contains(PROXY_SECRET) && !sealed.contains("acm_"));
    }
    for path in files(&app_data("Local")) {
        let bytes = fs::read(&path).unwrap_or_default();
        assert!(!String::from_utf8_lossy(&bytes).contains(PROXY_SECRET), "{}", path.display());
    }
    // Wine turns an access list into a mode, in which the group always counts as the user.
    for path in [credential, app_data("Local")] {
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o007, 0);
    }

    let run = windows.attach("j", &["actor", "say", "hi there", "warn", "careful", "exit", "3"]);
    assert_eq!(run.finish().fails(3, "careful\n").out(), "hi there\n");
    windows.attach("missing", &["no-such-program"]).finish().fails(127, "PATH");
    assert_eq!(windows.cli(&["status"]).ok().json()["link"]["state"], "connected");
    assert_eq!(windows.cli(&["jobs", "logs", "j"]).out(), "hi there\n");

    let mut damaged = stored;
    damaged["token"] = "dpapi:00".into();
    fs::write(app_data("Local").join("credential.json"), damaged.to_string()).unwrap();
    windows.cli(&["unpair"]).fails(1, "run `ac-agent pair` again");
}

#[test]
fn a_job_streams_and_outlives_a_killed_daemon_with_a_whole_log() {
    let mut windows = Windows::new();
    let [first, second] = ["first", "second"].map(|name| dos(windows.home.path(name)));
    let steps = ["actor", "say", "began", "hold", &first, "count", "200000", "hold", &second];
    let run = windows.attach("j", &[&steps[..], &["say", "ended", "exit", "7"]].concat());
    run.await_out("began\n");
    let program = windows.processes("began");
    assert_eq!(program.len(), 1);

    windows.daemon = None;
    windows.console.await_online(false);
    windows.home.release("first");
    let stored = || files(&app_data("Local")).iter().any(|it| has_bytes(it, b"200000\n"));
    wait_until("the output to be stored with no daemon", stored);
    windows.start();
    run.await_out("\n200000\n");
    assert_eq!(windows.processes("began"), program);
    windows.home.release("second");
    assert!(run.finish().code(7).out() == format!("began\n{}ended\n", counted(200_000)));
}

fn has_bytes(file: &Path, wanted: &[u8]) -> bool {
    fs::read(file).unwrap_or_default().windows(wanted.len()).any(|it| it == wanted)
}

#[test]
fn a_cancel_ends_the_whole_tree() {
    let windows = Windows::new();
    let (run, processes) = windows.start_tree();
    windows.console.cli(&["cancel", "tree"]).ok();
    run.finish().code(130);
    assert_eq!(windows.job("tree")["status"], "cancelled");
    wait_until("the tree to be gone", || !processes.into_iter().any(is_alive));
}

#[test]
fn what_a_program_leaves_behind_is_ended_and_its_exit_code_stands() {
    let windows = Windows::new();
    windows.attach("j", &["actor", "orphan", "exit", "5"]).finish().code(5);
    wait_until("the orphan to be gone", || windows.processes("orphaned").is_empty());
}

#[test]
fn a_killed_supervisor_leaves_no_process_and_its_job_is_interrupted() {
    let windows = Windows::new();
    let (run, processes @ [.., supervisor]) = windows.start_tree();
    kill(supervisor);
    assert_eq!(run.finish().code(125).out(), "ready\n");
    let job = windows.job("tree");
    assert_eq!((&job["status"], &job["exitCode"]), (&json!("interrupted"), &Value::Null));
    wait_until("the tree to be gone", || !processes.into_iter().any(is_alive));
}

#[test]
fn programs_installed_later_are_found_and_only_a_command_job_runs_a_shim() {
    let windows = Windows::new();
    let shim = "@echo off\r\nactor say %1 exit 4\r\n";
    let tools = windows.home.path("late tools");
    windows.home.write("late tools/claude.cmd", shim);
    // As npm does, for Git Bash. It is no program here.
    windows.home.write("late tools/claude", "#!/bin/sh\n");
    fs::copy(format!("{CROSS}/wine/drive_c/windows/system32/actor.exe"), tools.join("node.exe"))
        .unwrap();
    windows.set_variable(r"HKCU\Environment", "LATE", &dos(&tools));
    windows.set_variable(r"HKCU\Environment", "Path", "%LATE%");

    let report = windows.console.cli(&["call", "box", "preflight.run", "{}"]).json();
    assert_eq!(report["searchPath"], "registry");
    let row =
        |cmd| report["rows"].as_array().unwrap().iter().find(|row| row["cmd"] == cmd).unwrap();
    assert_eq!(row("node")["path"], dos(tools.join("node.exe")));
    assert_eq!(row("node")["version"], "v1.0");
    wait_until("the probe's helper to be gone", || windows.processes("helper").is_empty());
    assert_eq!(row("claude")["status"], "broken");
    assert_has(row("claude")["detail"].as_str().unwrap(), "shim");

    let ran = windows.attach("shim", &["claude", "two words"]).finish();
    assert_eq!(ran.code(4).out(), "two words\n");
    windows.attach("unsafe", &["claude", "two\nlines"]).finish().fails(127, "batch file arguments");
}

#[test]
fn the_console_serves_an_agent_on_windows_too() {
    let mut windows = Windows::new();
    windows.daemon = None;
    windows.home.set("AC_CONSOLE_DIR", dos(windows.home.path("console")));
    let up = ["up", "--no-browser", "--unconfined", "allow", "--listen", "127.0.0.1:0"];
    let up = windows.home.start(&mut windows.agent(&up));
    let machine = wait_for("the agent to connect", || {
        let machines = windows.cli(&["console", "machines", "--json"]);
        let machine = serde_json::from_str::<Value>(&machines.out()).ok()?.get(0)?.clone();
        machine["name"].as_str().filter(|_| machine["online"] == true).map(str::to_owned)
    });
    let ran = windows.cli(&["console", "run", &machine, "--", "actor", "count", "1000"]);
    assert_eq!(ran.ok().out(), counted(1000));
    assert!(!up.err().contains("audit log"), "{}", up.err());

    let parts = windows.processes("serve");
    assert_eq!(parts.len(), 2);
    drop(up);
    wait_until("both parts to stop with `up`", || !parts.iter().copied().any(is_alive));
}

#[test]
fn a_job_gets_the_registrys_variables_after_a_refresh() {
    let windows = Windows::new();
    windows.set_variable(r"HKCU\Environment", "AC_TEST_FRESH", "in %SystemDrive%");
    windows.cli(&["env", "--refresh"]).ok();
    assert_has(
        windows.attach("echo", &["cmd", "/c", "echo %AC_TEST_FRESH%"]).finish().ok().out(),
        "in C:",
    );
}

#[test]
fn the_logon_task_names_its_user_by_sid() {
    let windows = Windows::new();
    assert_has(windows.cli(&["install", "--dry-run"]).ok().out(), "<UserId>S-1-5-21-");
}

#[test]
fn the_current_release_runs_the_one_on_trial_and_ends_with_it() {
    const OLD: &str = env!("CARGO_PKG_VERSION");
    let mut windows = Windows::new();
    windows.daemon = None;
    windows.console.await_online(false);
    let state = app_data("Local");
    let write = |name: &str, content: &[u8]| {
        fs::create_dir_all(state.join(name).parent().unwrap()).unwrap();
        fs::write(state.join(name), content).unwrap();
    };
    // What a power cut leaves just after the trial has begun.
    let built = PathBuf::from(format!("{CROSS}/x86_64-pc-windows-gnu/debug/ac-agent.exe"));
    for (pointer, version) in [("current", OLD), ("trial", "9.9.9")] {
        write(
            &format!("releases/{version}_00/ac-agent.exe"),
            &copy_with_version(&built, version, &[]),
        );
        write(&format!("releases/{pointer}"), format!("{version}_00").as_bytes());
    }
    let format = json!({ "version": 1, "oldestReader": 1 });
    write("service.json", json!({ "format": format, "environment": {} }).to_string().as_bytes());
    let upgrade = json!({ "from": OLD, "to": "9.9.9", "phase": "restarting", "startedAt": 0 });
    let record = json!({ "format": format, "upgrade": upgrade, "previous": format!("{OLD}_00"), "starts": 0 });
    write("upgrade/record.json", record.to_string().as_bytes());

    let mut service = windows.home.start(&mut windows.agent(&["serve", "--service"]));
    wait_until("the trial to pass", || read(state.join("releases/current")) == "9.9.9_00");
    assert_eq!(windows.console.machines()[0]["version"], "9.9.9");
    assert!(!service.has_exited());
    kill(windows.processes("--service").into_iter().find(|&pid| pid != service.pid()).unwrap());
    service.finish();
}
