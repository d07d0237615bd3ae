//! Other programs and their sockets, and how a command starts and ends.

use std::{
    net::{TcpListener, UdpSocket},
    os::unix::net::{UnixDatagram, UnixListener},
};

use crate::{
    machine::{Works::*, on_each, python},
    support::{assert_has, signal},
};

#[test]
fn other_processes_are_out_of_reach_and_its_own_are_not() {
    on_each("", |machine| {
        machine.home.set("DEPLOY_TOKEN", "made-up-secret");
        let bystander = machine.start(machine.program("sleep").arg("600"));
        let other = bystander.pid();
        machine.check("workspace_write", &[
            (Never, &format!("kill -CONT {other}")),
            (Never, "test -n \"$DEPLOY_TOKEN\""),
            (NeverOnLinux, &format!("cat /proc/{other}/environ")),
            (NeverOnLinux, &format!("cat /proc/{other}/root$OWNER/.gitconfig")),
            (NeverOnLinux, &format!("prlimit --pid {other} --core=0")),
            (NeverOnLinux, &format!("renice -n 19 -p {other}")),
            (NeverOnLinux, "grep -sa made-up-secret /proc/[0-9]*/environ | grep -qa secret"),
            (NeverOnLinux, &format!("grep sleep /proc/{other}/cmdline")),
            (NeverOnLinux, &format!("grep sleep /proc/self/../{other}/task/{other}/comm")),
            (NeverOnLinux, &format!("cd /proc/{other}; grep sleep status")),
            (NeverOnLinux, &format!("ln -sfn /proc/{other} link; grep sleep link/cmdline")),
            (NeverOnLinux, &python(&format!(r#"import os; open("/proc/self/fd/%d" % os.open("/proc/{other}/cmdline", os.O_PATH))"#))),
            (OnLinux, "grep grep /proc/self/cmdline /proc/thread-self/comm; grep -c . /proc/meminfo /proc/mounts /proc/net/dev"),
            (OnLinux, "sleep 600 & cd /proc/$!; until grep sleep cmdline; do :; done; grep -c . maps; kill $!"),
            (WithNamespaces, "unshare --user --map-current-user unshare --user --map-current-user true"),
            // As psutil finds a process's children.
            (OnLinux, &python(r#"import glob
for path in glob.glob("/proc/[0-9]*/stat"):
    try: open(path).read()
    except (FileNotFoundError, ProcessLookupError): pass"#)),
            (OnLinux, "mkfifo pipe; echo a > pipe & grep a pipe; rm pipe; echo a | grep a /dev/stdin; grep 1 /dev/fd/3 3< file"),
            (Always, "sleep 600 & renice -n 19 -p $!; kill $!"),
            (Always, &python("import os, subprocess as s; p = s.Popen([\"sleep\", \"600\"], start_new_session=True); os.killpg(p.pid, 9)")),
        ]);
    });
}

#[test]
fn the_owners_servers_are_out_of_reach_and_its_own_are_not() {
    on_each("", |machine| {
        let (tcp, udp) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), UdpSocket::bind("127.0.0.1:0").unwrap());
        let [port, udp_port] = [tcp.local_addr(), udp.local_addr()].map(|it| it.unwrap().port());
        let _sockets = (
            ["bus", "app/server"].map(|path| UnixListener::bind(machine.path(path)).unwrap()),
            UnixDatagram::bind(machine.path("log")).unwrap(),
        );
        let rule = |code: &str| python(&format!("import os; from socket import *; {code}"));
        let own = |family: &str, address: &str| {
            rule(&format!(
                "s = socket({family}); s.bind({address}); s.listen(); socket({family}).connect(s.getsockname()); s.accept()"
            ))
        };
        // As C's `SUN_LEN` counts it.
        let with_no_zero = rule(
            r#"import ctypes; name = os.urandom(4).hex(); s = socket(AF_UNIX); s.bind(name); s.listen(); c = socket(AF_UNIX); assert ctypes.CDLL(None).connect(c.fileno(), b"\1\0" + name.encode() + b"x", 10) == 0"#,
        );
        let over_tcp = rule(&format!(r#"create_connection(("127.0.0.1", {port}))"#));
        let ran = machine.check("workspace_write", &[
            (Never, &over_tcp),
            (Never, &rule(&format!(r#"create_connection(("0.0.0.0", {port}))"#))),
            (Never, &rule(r#"socket(AF_UNIX).connect(os.environ["OWNER"] + "/bus")"#)),
            (Never, &rule(r#"socket(AF_UNIX).connect("server")"#)),
            (Never, &rule(r#"socketpair(type=SOCK_DGRAM)[0].sendto(b"x", os.environ["OWNER"] + "/log")"#)),
            (OnLinux, &own("AF_INET", r#"("127.0.0.1", 0)"#)),
            (Always, &rule(r#"s = socket(); s.bind(("", 0)); port = s.getsockname()[1]; s.close(); create_server(("", port))"#)),
            (OnLinux, &own("AF_UNIX", "os.urandom(4).hex()")),
            (OnLinux, &with_no_zero),
            (OnLinux, &own("AF_UNIX", r#""\0" + os.urandom(4).hex()"#)),
        ]);
        if machine.backend != "seatbelt" {
            assert_has(ran.err(), &format!("policy set local_network --add localhost:{port}`"));
        }
        // A sender cannot tell whether a datagram has arrived.
        let send = |text| {
            rule(&format!(
                r#"socket(type=SOCK_DGRAM).sendto(b"{text}", ("127.0.0.1", {udp_port}))"#
            ))
        };
        machine.job(&send("job"));
        machine.owner(&send("control"));
        let mut first = [0; 7];
        udp.recv(&mut first).unwrap();
        assert_eq!(&first, b"control");

        machine.policy(&format!("local_network = ['localhost:{port}']"));
        machine.job(&over_tcp).ok();
        machine.check(
            "read_only",
            &[(Never, &over_tcp), (OnLinux, &own("AF_INET", r#"("127.0.0.1", 0)"#))],
        );
    });
}

#[test]
fn a_server_that_the_owner_starts_after_the_job_is_out_of_reach() {
    on_each("", |machine| {
        let connect = python(
            r#"import socket; socket.create_connection(("127.0.0.1", int(open("port").read())))"#,
        );
        let script = format!("echo up; until [ -e go ]; do sleep 0.05; done; {connect}");
        let process = machine.start(&mut machine.job_command("workspace_write", &script));
        process.await_out("up");
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        machine.owner(&format!("echo {} > port; touch go", server.local_addr().unwrap().port()));
        process.finish().code(1);
        machine.owner(&script);
    });
}

#[test]
fn a_command_keeps_its_input_its_exit_code_and_its_signals() {
    on_each("", |machine| {
        let mut command = machine.job_command("read_only", "cat; exit 3");
        let mut process = machine.start(command.stdin(std::process::Stdio::piped()));
        process.type_in(b"typed");
        assert_eq!(process.finish().code(3).out(), "typed");
        machine.job("kill -KILL $$").code(137);
        machine
            .run(&["sandbox", "--permission", "read_only", "--", "no-such-program"])
            .fails(127, "no-such-program");
        machine.run(&["sandbox", "--", "true"]).fails(125, "the whole home folder");

        let waits = "trap 'exit 7' TERM; echo up; sleep 600 & wait";
        let process = machine.start(&mut machine.job_command("read_only", waits));
        process.await_out("up");
        if machine.backend != "seatbelt" {
            signal(process.pid(), rustix::process::Signal::TERM);
            process.finish().code(7);
        }
    });
}

#[test]
#[cfg(target_os = "linux")]
fn no_process_and_no_folder_is_left_however_it_ends() {
    use crate::support::wait_until;
    on_each("", |machine| {
        let detach = "setsid sleep 600 < /dev/null > /dev/null 2>&1 &";
        let is_running = |machine: &crate::machine::Machine| {
            let mark = format!("OWNER={}", machine.path("").canonicalize().unwrap().display());
            let mut processes = std::fs::read_dir("/proc").unwrap().flatten();
            processes.any(|it| crate::support::read(it.path().join("environ")).contains(&mark))
        };
        machine.job(detach).ok();
        assert!(!is_running(machine));

        let script = format!("{detach} git commit --allow-empty -qm two; echo up; wait");
        let process = machine.start(&mut machine.job_command("workspace_write", &script));
        process.await_out("up");
        assert!(is_running(machine));
        drop(process);
        wait_until("its processes to end", || !is_running(machine));
        wait_until("the next command to finish its session", || {
            machine.job("true").ok();
            machine.owner("ls -A ~/.local/state/ac-agent/sessions").is_empty()
        });
        assert_eq!(machine.owner("git log -1 --format=%s"), "two\n");
    });
}
