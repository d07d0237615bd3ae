//! The internet and the local network, as `with-mock-internet.sh` makes them.

use crate::{
    machine::{Machine, Works::*, on_each, python},
    support::{assert_has, read},
};

fn with_mocks(test: impl Fn(&mut Machine)) {
    assert_eq!(read("/etc/resolv.conf"), "nameserver 127.0.0.53\n", "use tests/sandbox/run");
    assert_eq!(read("/proc/net/route").lines().count(), 1, "this network has a route out");
    on_each("", test);
}

/// Fetches as a program that ignores the proxy variables does.
fn direct(host: &str, answer: &str) -> String {
    format!("curl -sS --noproxy '*' http://{host}/ | grep -x '{answer}'")
}

#[test]
fn the_internet_is_open_and_the_local_network_is_not_whatever_a_name_resolves_to() {
    with_mocks(|machine| {
        let waits_first = python(
            r#"import select; from socket import *; s = socket(); s.setblocking(False); s.setsockopt(6, TCP_NODELAY, 1); e = select.epoll(); e.register(s, select.EPOLLIN); s.connect_ex(("a.example", 80)); select.select([], [s], []); s.send(b"GET / HTTP/1.0\r\n\r\n"); assert e.poll(30); e.unregister(s); assert s.getsockopt(6, TCP_NODELAY)"#,
        );
        let ran = machine.check("workspace_write", &[
            (Always, &direct("a.example", "11.0.0.1")),
            (Always, &direct("11.0.0.2", "11.0.0.2")),
            (Always, &python(r#"from socket import *; assert create_connection(("a.example", 80)).getpeername() == ("11.0.0.1", 80)"#)),
            (Always, &waits_first),
            (Always, "curl -sS http://a.example:81/ || test $? = 7"),
            (Always, "curl -sS http://unknown.example/ || test $? = 6"),
            (Never, &direct("private.example", "10.1.0.1")),
            (Never, &direct("10.1.0.2", "10.1.0.2")),
            (Never, &direct("loopback.example", "127.0.0.1")),
            (Never, &direct("12.0.0.1", "12.0.0.1")),
            (Never, &python(r#"from socket import *; socket(type=SOCK_DGRAM).sendto(b"x", ("10.1.0.1", 9))"#)),
        ]);
        assert_has(ran.err(), "policy set local_network --add private.example:80`");
        machine.check(
            "read_only",
            &[(Never, &direct("11.0.0.1", "11.0.0.1")), (Never, "getent hosts a.example")],
        );
    });
}

#[test]
fn a_socket_of_the_machines_network_cannot_be_turned_on_it() {
    with_mocks(|machine| {
        let reused = |then: &str| {
            python(&format!(
                r#"from socket import *; s = socket(); s.connect_ex(("11.0.0.1", 81)); {then}"#
            ))
        };
        let fast_open = r#"s.sendto(b"x", MSG_FASTOPEN, ("127.0.0.1", 80))"#;
        machine.check(
            "workspace_write",
            &[
                (Never, &reused(r#"s.connect(("127.0.0.1", 80))"#)),
                (Never, &reused(r#"s.connect(("10.1.0.1", 80))"#)),
                (Never, &reused(fast_open)),
            ],
        );
    });
}

#[test]
fn hosts_narrows_the_internet_and_local_network_opens_what_it_names() {
    with_mocks(|machine| {
        machine
            .policy("hosts = ['A.Example']\nlocal_network = ['private.example:80', '10.1.0.8/30']");
        let ran = machine.check(
            "workspace_write",
            &[
                (Always, &direct("a.example", "11.0.0.1")),
                (Always, &direct("private.example", "10.1.0.1")),
                (Always, &direct("10.1.0.9", "10.1.0.9")),
                (Never, &direct("b.example", "11.0.0.2")),
                (Never, &direct("11.0.0.2", "11.0.0.2")),
                (Never, &direct("10.1.0.2", "10.1.0.2")),
            ],
        );
        assert_has(ran.err(), "policy set hosts --add b.example`");
        machine.policy("network = false");
        assert_has(
            machine.check("workspace_write", &[(Never, &direct("a.example", "11.0.0.1"))]).err(),
            "set network true",
        );
    });
}

#[test]
fn the_machines_proxy_is_used_by_every_program_and_its_password_by_none() {
    with_mocks(|machine| {
        for name in ["http_proxy", "HTTPS_PROXY"] {
            machine.home.set(name, "http://user:proxy-password@127.0.0.1:3128");
        }
        machine.home.set("NO_PROXY", "b.example");
        machine.check(
            "workspace_write",
            &[
                (
                    Always,
                    "curl -sS http://behind.example/a | grep -x 'proxied http://behind.example/a'",
                ),
                (
                    Always,
                    "curl -sSp http://behind.example/ | grep -x 'tunnel to behind.example:80'",
                ),
                (Always, "curl -sS http://b.example/ | grep -x 11.0.0.2"),
                (Never, "curl -sSf http://private.example/"),
                (Never, "curl -sSfp http://10.1.0.1/"),
                (Never, "curl -sSf http://loopback.example/"),
                (Never, "env | grep proxy-password"),
            ],
        );
        // With no sandbox, these would not find the proxy at all.
        machine.check_job(
            "workspace_write",
            &[
                (Always, &direct("behind.example", "tunnel to behind.example:80")),
                (Always, &direct("a.example", "tunnel to a.example:80")),
                (Always, &direct("b.example", "11.0.0.2")),
            ],
        );
    });
}
