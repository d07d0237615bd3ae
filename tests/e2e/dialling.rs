//! TLS, proxies and URLs, which pairing and the socket must treat alike.

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::support::{Agent, Console, Home, Relay, Verdict, World, assert_has, read, wait_until};

/// Pairs with these flags, and runs a job over the socket.
fn pair_and_run(console: Console, mut agent: Agent, url: &str, flags: &[&str]) -> World {
    agent.enrol(&console, url, flags).ok();
    agent.start();
    let world = World { agent, console };
    assert_eq!(world.sh("echo through").ok().out(), "through\n");
    world
}

fn authority() -> (CertificateParams, KeyPair) {
    let mut params = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.distinguished_name.push(DnType::CommonName, "A made-up authority");
    (params, KeyPair::generate().unwrap())
}

fn console_with(certificate: &str, key: &KeyPair) -> Console {
    let files = Home::new();
    Console::new(&[
        "--tls-cert",
        &files.write("cert", certificate),
        "--tls-key",
        &files.write("key", key.serialize_pem()),
    ])
}

/// A console under a private authority, and that authority's PEM.
fn console_under_authority(expired: bool) -> (Console, String) {
    let ((params, authority_key), key) = (authority(), KeyPair::generate().unwrap());
    let pem = params.self_signed(&authority_key).unwrap().pem();
    let mut leaf = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    if expired {
        leaf.not_after = rcgen::date_time_ymd(2001, 1, 1);
    }
    (
        console_with(
            &leaf.signed_by(&key, &Issuer::new(params, authority_key)).unwrap().pem(),
            &key,
        ),
        pem,
    )
}

fn pin_of(console: &Console) -> String {
    console.address["fingerprint"].as_str().unwrap().into()
}

#[test]
fn a_self_signed_certificate_marked_as_an_authority_needs_a_pin_and_says_so() {
    let (params, key) = authority();
    let pem = params.self_signed(&key).unwrap().pem();
    let (console, agent) = (console_with(&pem, &key), Agent::new(""));
    let (url, pin) = (console.url(), pin_of(&console));
    agent.enrol(&console, &url, &[]).fails(1, &format!("--pin {pin}"));
    agent
        .enrol(&console, &url, &["--ca", &agent.write("ca", pem)])
        .fails(1, &format!("--pin {pin}"));
    agent.enrol(&console, &url, &["--pin", &"0".repeat(64)]).fails(1, "not the pinned one");
    pair_and_run(console, agent, &url, &["--pin", &pin.to_lowercase()]);
}

#[test]
fn the_consoles_own_certificate_is_kept_and_a_changed_one_is_refused() {
    let (console, agent) = (Console::new(&["--self-signed"]), Agent::new(""));
    let (url, pin) = (console.url(), pin_of(&console));
    agent.enrol(&console, &url, &["--ca", console.path("data/cert.pem").to_str().unwrap()]).ok();
    let mut world = pair_and_run(console, agent, &url, &["--pin", &pin]);
    world.console.kill();
    world.console.start();
    world.sh("true").ok();
    world.console.kill();
    std::fs::remove_file(world.console.path("data/cert.pem")).unwrap();
    world.console.start();
    world.agent.await_link_error("not the pinned one");
}

#[test]
fn plain_http_to_a_console_with_tls_points_to_the_scheme() {
    let (console, agent) = (Console::new(&["--self-signed"]), Agent::new(""));
    let url = console.url().replace("https:", "http:");
    agent.enrol(&console, &url, &[]).fails(1, "start its URL with https://");
}

#[test]
fn a_private_authority_is_trusted_by_flag_and_its_file_is_not_needed_again() {
    let ((console, pem), mut agent) = (console_under_authority(false), Agent::new(""));
    agent.enrol(&console, &console.url(), &[]).fails(1, "--ca FILE");
    agent
        .enrol(&console, &console.url(), &["--ca", &agent.write("ca", "hello")])
        .fails(1, "no PEM certificate");
    let saved_on_windows = agent.write("ca", format!("\u{feff}{}", pem.replace('\n', "\r\n")));
    agent.enrol(&console, &console.url(), &["--ca", &saved_on_windows]).ok();
    std::fs::remove_file(saved_on_windows).unwrap();
    agent.start();
    World { agent, console }.sh("true").ok();
}

#[test]
fn a_private_authority_is_trusted_by_ssl_cert_file() {
    let ((console, pem), mut agent) = (console_under_authority(false), Agent::new(""));
    let (url, file) = (console.url(), agent.write("ca", pem));
    agent.home.set("SSL_CERT_FILE", file);
    pair_and_run(console, agent, &url, &[]);
}

#[test]
fn a_certificate_outside_its_dates_points_to_the_clock() {
    let ((console, pem), agent) = (console_under_authority(true), Agent::new(""));
    agent
        .enrol(&console, &console.url(), &["--ca", &agent.write("ca", pem)])
        .fails(1, "this machine's clock");
}

#[test]
fn a_renewed_certificate_is_served_without_a_restart_once_its_key_is_there_too() {
    let files = Home::new();
    let [old, new] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let certificate = files.write("cert", old.cert.pem());
    let key = files.write("key", old.signing_key.serialize_pem());
    let console = Console::new(&["--tls-cert", &certificate, "--tls-key", &key]);
    let url = console.url();
    let old_pin = pin_of(&console);
    let world = pair_and_run(console, Agent::new(""), &url, &["--pin", &old_pin]);
    let console = &world.console;

    files.write("cert", new.cert.pem());
    wait_until("a complaint", || console.log().contains("the certificate in use stays"));
    Agent::new("machine = 'old'").enrol(console, &url, &["--pin", &old_pin]).ok();

    files.write("key", new.signing_key.serialize_pem());
    wait_until("the renewal", || console.log().contains("serving the renewed certificate"));
    let new_pin = hex::encode(Sha256::digest(new.cert.der()));
    Agent::new("machine = 'new'").enrol(console, &url, &["--pin", &new_pin]).ok();
    assert_eq!(world.sh("echo still").ok().out(), "still\n");
}

#[test]
fn a_connect_proxy_with_a_password_serves_pairing_and_the_socket_until_no_proxy() {
    let (console, mut agent, proxy) =
        (Console::new(&["--self-signed"]), Agent::new(""), Relay::new());
    let (url, pin, target) = (console.url(), pin_of(&console), console.relay.address);
    proxy.point_at(Some(target));
    proxy.guard(move |head| {
        match head.starts_with(&format!("CONNECT {target} "))
            && head.contains("Basic dXNlcjpzM2NyM3RA")
        {
            true => Verdict::Tunnel,
            false => Verdict::Answer("407 Proxy Authentication Required".into()),
        }
    });
    agent.home.set("HTTPS_PROXY", format!("http://user:s3cr3t%40@{}", proxy.address));
    let mut world = pair_and_run(console, agent, &url, &["--pin", &pin]);
    assert_eq!(proxy.connections(), world.console.relay.connections());

    world.agent.home.set("HTTPS_PROXY", format!("http://user:s3cr3t-old@{}", proxy.address));
    let refused = world.agent.enrol(&world.console, &url, &["--pin", &pin]).fails(1, "407");
    world.agent.restart();
    let link = world.agent.await_link_error("check the user and password in HTTPS_PROXY");
    for text in [refused.err(), link.to_string(), world.agent.log()] {
        assert!(!text.contains("s3cr3t"), "{text}");
    }

    world.agent.kill();
    world.agent.home.set("NO_PROXY", "example.com, 127.0.0.1");
    let proxied = proxy.connections();
    pair_and_run(world.console, world.agent, &url, &["--pin", &pin]);
    assert_eq!(proxy.connections(), proxied);
}

#[test]
fn no_proxy_may_name_a_port() {
    let console = Console::new(&["--self-signed"]);
    let proxy = Relay::new();
    proxy.guard(|_| Verdict::Answer("403 Forbidden".into()));
    proxy.point_at(Some(console.relay.address));
    let port = console.relay.address.port();
    for (list, host, is_direct) in [
        (format!("127.0.0.1:{port}"), "127.0.0.1", true),
        ("localhost:443".into(), "localhost", false),
    ] {
        let mut agent = Agent::new("");
        agent.home.set("HTTPS_PROXY", format!("http://{}", proxy.address));
        agent.home.set("NO_PROXY", &list);
        let url = format!("https://{host}:{port}");
        let pairing = agent.enrol(&console, &url, &["--pin", &pin_of(&console)]);
        if is_direct {
            pairing.ok()
        } else {
            pairing.fails(1, "the proxy")
        };
    }
}

#[test]
fn plain_http_never_goes_to_a_proxy_or_off_loopback() {
    let (console, mut agent, proxy) = (Console::new(&[]), Agent::new(""), Relay::new());
    proxy.guard(|_| Verdict::Answer("500 The credential came here".into()));
    for name in ["HTTP_PROXY", "ALL_PROXY"] {
        agent.home.set(name, format!("http://{}", proxy.address));
    }
    agent.run(&["pair", "--console", "http://console.invalid"]).fails(2, "loopback only");
    Home::new().run(&["console", "serve", "--listen", "0.0.0.0:0"]).fails(1, "--self-signed");
    let url = console.url();
    pair_and_run(console, agent, &url, &[]);
}

#[test]
fn an_access_proxy_is_named_and_then_passed_with_its_headers() {
    let (console, agent) = (Console::new(&[]), Agent::new(""));
    let url = console.url();
    console.relay.guard(|head| match head.contains("cf-access-client-secret: s3cr3t\r\n") {
        true => Verdict::Pass,
        false => Verdict::Answer(
            "302 Found\r\nLocation: https://login.invalid/access?state=private".into(),
        ),
    });
    let refused =
        agent.enrol(&console, &url, &[]).fails(1, "a login page at https://login.invalid/access;");
    assert_has(refused.err(), "--header-file");
    let headers = agent.write(
        "headers",
        "\u{feff}CF-Access-Client-Id: a.access\r\n\r\nCF-Access-Client-Secret: s3cr3t\r\n",
    );
    let world = pair_and_run(console, agent, &url, &["--header-file", &headers]);
    assert!(!format!("{}{}", world.agent.log(), world.agent.link()).contains("s3cr3t"));
}

#[test]
fn a_console_url_may_have_a_trailing_slash_and_a_path_prefix() {
    for typed in ["/tools/ac", "/tools/ac/"] {
        let relay = Relay::new();
        let base = format!("http://{}", relay.address);
        relay.guard(|head| {
            if head.contains(" /tools/ac/") {
                Verdict::Pass
            } else {
                Verdict::Answer("404 Not Found".into())
            }
        });
        let (console, agent) = (
            Console::behind(relay, &["--public-url", &format!("{base}/tools/ac")]),
            Agent::new(""),
        );
        let (pairing, code) = agent.ask_to_pair(&format!("{base}{typed}"), &[]);
        assert_eq!(
            pairing.first_json_line()["verificationUrl"],
            format!("{base}/tools/ac/device?user_code={code}")
        );
        pair_and_run(console, agent, &format!("{base}{typed}"), &[]);
    }
}

#[test]
fn console_commands_reach_a_remote_console_through_variables() {
    let (console, mut laptop) = (Console::new(&["--self-signed"]), Home::new());
    let machines = |laptop: &Home| laptop.run(&["console", "machines", "--json"]);
    machines(&laptop).fails(1, "no console is serving");
    laptop.set("AC_CONSOLE_URL", console.url());
    machines(&laptop).fails(1, "AC_CONSOLE_TOKEN");
    laptop.set("AC_CONSOLE_TOKEN", "wrong");
    machines(&laptop).fails(1, "AC_CONSOLE_PIN");
    laptop.set("AC_CONSOLE_PIN", pin_of(&console));
    machines(&laptop).fails(1, "token is missing, wrong");
    laptop.set("AC_CONSOLE_TOKEN", read(console.path("data/operator-token")));
    assert_eq!(machines(&laptop).ok().json(), json!([]));
}
