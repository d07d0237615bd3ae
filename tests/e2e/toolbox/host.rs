//! Tools on the host. Services and packages meet only stand-ins here; `tests/external` has the rest.

use std::{
    fs,
    io::ErrorKind,
    net::{TcpListener, UdpSocket},
    os::unix::{fs::symlink, process::ExitStatusExt},
};

use serde_json::{Value, json};

use crate::support::{World, assert_has, pid_in, read};

const ALLOW: &str = "policy.allow = ['agent.exec.command', 'agent.tools.shell', \
    'agent.tools.system', 'agent.tools.http', 'agent.tools.logs', 'agent.tools.services', \
    'agent.tools.packages', 'agent.tools.security', 'agent.tools.ops']";

/// Leaves the tools no programs but the test's own, and no paths but `~/work`.
fn confine(world: &World, settings: &str) {
    let [bin, work] = ["bin", "work"].map(|name| world.agent.path(name));
    let lines = format!("{ALLOW}\nenv.PATH = {bin:?}\npolicy.paths = [{work:?}]\n{settings}");
    world.agent.configure(&lines);
}

#[track_caller]
fn refuses(world: &World, verb: &str, input: Value, code: &str, saying: &str) {
    let answer = world.call_tool(verb, input.clone());
    assert_eq!(answer["code"], code, "{input}: {answer}");
    assert_has(answer["error"].as_str().unwrap(), saying);
}

#[track_caller]
fn find(list: &Value, is_wanted: impl Fn(&Value) -> bool) -> Value {
    let found = list.as_array().and_then(|all| all.iter().find(|it| is_wanted(it)));
    found.unwrap_or_else(|| panic!("it is not in {list}")).clone()
}

#[test]
fn a_process_is_listed_and_signalled_unless_the_agent_needs_it() {
    let world = World::with(ALLOW);
    let sleeper = world.agent.home.start(world.agent.program("sleep").arg("600"));
    let pid = sleeper.pid();
    let listed =
        find(&world.call_tool("process_list", json!({}))["processes"], |it| it["pid"] == pid);
    assert_eq!(listed["command"], "sleep 600");
    assert_eq!(listed["parent"], std::process::id());

    refuses(&world, "kill_process", json!({ "pid": pid, "signal": "-9" }), "invalid", "SIGTERM");
    refuses(&world, "kill_process", json!({ "pid": pid, "force": true }), "invalid", "force");

    world.detach("held", "echo $PPID >$HOME/supervisor; hold go");
    let (agent, supervisor) =
        (world.agent.process.as_ref().unwrap().pid(), pid_in(world.agent.path("supervisor")));
    refuses(&world, "kill_process", json!({ "pid": agent }), "policy", "it is the agent");
    refuses(&world, "kill_process", json!({ "pid": supervisor }), "policy", "supervisor");
    let threads = fs::read_dir(format!("/proc/{agent}/task")).unwrap().flatten();
    let mut threads = threads.map(|it| it.file_name().to_str().unwrap().parse::<u32>().unwrap());
    let thread = threads.find(|&id| id != agent).unwrap();
    refuses(&world, "kill_process", json!({ "pid": thread }), "not_found", "thread");
    world.agent.release("go");
    world.await_status("held", "done");

    assert_eq!(world.call_tool("kill_process", json!({ "pid": pid }))["signal"], "SIGTERM");
    assert_eq!(sleeper.finish().0.status.signal(), Some(15));
}

#[test]
fn the_machine_is_described_and_its_secrets_are_not() {
    let world = World::with(ALLOW);
    let long = "x".repeat(495) + "a-secret-across-the-cut";
    let settings = format!(
        "env.PLAIN = 'seen'\nenv.MY_PASSWORD = 'abc'\nenv.DB = 'db://me:pw@host'\n\
         env.LONG = '{long}{long}'\nmask.values = ['a-secret-across-the-cut']"
    );
    confine(&world, &settings);

    let info = world.call_tool("system_info", json!({}));
    assert_eq!(info["kernel"], read("/proc/sys/kernel/osrelease").trim());
    assert!(info["cpus"].as_u64() > Some(0) && info["memoryBytes"].as_u64() > Some(1 << 20));
    let interfaces = &world.call_tool("network_interfaces", json!({}))["interfaces"];
    find(&find(interfaces, |it| it["name"] == "lo")["addresses"], |it| it == "127.0.0.1/8");

    let file = world.agent.write("work/file", "");
    let size = rustix::fs::statvfs(&file).map(|it| it.f_blocks * it.f_frsize).unwrap();
    assert_eq!(
        world.call_tool("disk_usage", json!({ "path": file }))["disks"][0]["totalBytes"],
        size
    );
    find(&world.call_tool("disk_usage", json!({}))["disks"], |it| {
        it["totalBytes"].as_u64() > Some(0)
    });
    refuses(&world, "disk_usage", json!({ "path": world.agent.path("bin") }), "policy", "outside");

    let (tcp, udp) = (TcpListener::bind("127.0.0.1:0"), UdpSocket::bind("127.0.0.1:0"));
    let (tcp, udp) = (tcp.unwrap(), udp.unwrap());
    let ports = &world.call_tool("port_scan_local", json!({}))["ports"];
    for (protocol, bound) in [("tcp", tcp.local_addr()), ("udp", udp.local_addr())] {
        let port = bound.unwrap().port();
        let found = find(ports, |it| it["protocol"] == protocol && it["port"] == port);
        assert_eq!((&found["address"], &found["exposed"]), (&json!("127.0.0.1"), &json!(false)));
        assert!(found["pid"].is_number() && found["process"].is_string(), "{found}");
    }

    let variables = &world.call_tool("environment_inspect", json!({}))["variables"];
    assert_eq!(variables["PLAIN"], "seen");
    assert_eq!(variables["MY_PASSWORD"], "***");
    assert_eq!(variables["DB"], "db://me:***@host");
    assert_eq!(variables["LONG"], "x".repeat(495) + "***xx…");
}

#[test]
fn the_http_tools_do_not_connect_to_this_machine() {
    let world = World::with(ALLOW);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let url = json!({ "url": format!("http://127.0.0.1:{port}/") });
    let calls = [
        ("http_request", url.clone()),
        ("web_fetch", url),
        ("port_check", json!({ "host": "127.0.0.1", "port": port })),
    ];
    for (settings, saying) in [("", "public internet"), ("policy.network = false", "is off")] {
        confine(&world, settings);
        for (verb, input) in calls.clone() {
            refuses(&world, verb, input, "policy", saying);
        }
    }
    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_refused_name_or_change_starts_no_program() {
    let world = World::with(ALLOW);
    confine(&world, "");
    for program in ["systemctl", "journalctl", "apt-get", "npm"] {
        world.agent.fake(program, r#"echo "$*" >>$HOME/ran"#);
    }
    for unit in ["--all", "-Hhost", "a*", "a b", "/a", ""] {
        refuses(&world, "service_status", json!({ "unit": unit }), "invalid", "name");
        refuses(&world, "journal", json!({ "unit": unit }), "invalid", "name");
    }
    for unit in ["sshd", "ac-agent-work.service", "reboot.target"] {
        let order = json!({ "unit": unit, "action": "restart" });
        refuses(&world, "service_action", order, "policy", "protected");
    }
    for (name, kind) in [("-y", "auto"), ("demo-", "system"), ("./demo", "npm")] {
        refuses(
            &world,
            "package_install",
            json!({ "name": name, "kind": kind }),
            "invalid",
            "name",
        );
    }
    refuses(&world, "package_remove", json!({ "name": "openssh-server" }), "policy", "protected");

    confine(&world, "policy.max_permission = 'read_only'");
    let sleeper = world.agent.home.start(world.agent.program("sleep").arg("600"));
    for (verb, input) in [
        ("service_action", json!({ "unit": "demo", "action": "start" })),
        ("package_install", json!({ "name": "demo" })),
        ("package_remove", json!({ "name": "demo" })),
        ("kill_process", json!({ "pid": sleeper.pid() })),
    ] {
        refuses(&world, verb, input, "policy", "read_only");
    }
    assert_eq!(read(world.agent.path("ran")), "");

    assert_eq!(world.call_tool("journal", json!({ "unit": "demo", "lines": 9999 }))["ok"], true);
    assert_has(read(world.agent.path("ran")), "--unit=demo --user-unit=demo --lines=500");
}

#[test]
fn nginx_sites_are_shown_without_their_credentials() {
    let world = World::with(ALLOW);
    confine(&world, "");
    let agent = &world.agent;
    let main = agent.write("nginx/nginx.conf", "events {}\n");
    agent.fake("nginx", &format!("echo 'nginx version: nginx/1.2 --conf-path={main}' >&2"));
    let site = "server {\n listen 80; # listen 81;\n server_name a.example b.example;\n \
        proxy_set_header Authorization \"Basic aGk=\";\n}\n";
    agent.write("nginx/conf.d/shop.conf", site);
    agent.write("nginx/conf.d/htpasswd", "me:hash");
    agent.write("nginx/sites-available/old", "");
    symlink(agent.write(".ssh/id", "key"), agent.path("nginx/conf.d/link.conf")).unwrap();

    let all = world.call_tool("nginx_inspect", json!({}));
    assert_eq!((&all["text"], &all["version"]), (&json!("events {}\n"), &json!("1.2")));
    let names = ["a.example", "b.example"];
    assert_eq!(
        find(&all["sites"], |it| it["name"] == "shop.conf"),
        json!({ "name": "shop.conf", "enabled": true, "serverNames": names, "listen": ["80"] })
    );
    assert_eq!(find(&all["sites"], |it| it["name"] == "old")["enabled"], false);
    let shop = world.call_tool("nginx_inspect", json!({ "site": "shop" }));
    assert_eq!(shop["text"], site.replace("\"Basic aGk=\"", "***"));
    refuses(&world, "nginx_inspect", json!({ "site": "../nginx.conf" }), "invalid", "no path");
    refuses(&world, "nginx_inspect", json!({ "site": "htpasswd" }), "not_found", "no site");
    refuses(&world, "nginx_inspect", json!({ "site": "link" }), "policy", "denied");
}

#[test]
fn a_host_tool_says_what_it_left_out() {
    let world = World::with(ALLOW);
    confine(&world, "");
    let agent = &world.agent;
    agent.fake("journalctl", "echo entry");
    let entries = world.call_tool("journal", json!({ "unit": "app", "lines": 501 }));
    assert_eq!(entries["notice"], "`lines` is capped at 500");

    let main = agent.write("nginx/nginx.conf", "");
    agent.fake("nginx", &format!("echo 'nginx/1.2 --conf-path={main}' >&2"));
    for number in 0..501 {
        agent.write(&format!("nginx/conf.d/{number}.conf"), "");
    }
    assert_eq!(world.call_tool("nginx_inspect", json!({}))["total"], 501);
}
