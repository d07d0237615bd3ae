//! The console's webhooks and ntfy topics.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::mpsc,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use ring::hmac;
use serde_json::Value;

use super::{ApiClient, cli};
use crate::support::{Agent, Console, WAIT_TIMEOUT, World, assert_has, wait_until};

const SECRET: &str = "made-up-secret-of-some-length";

pub struct Receiver {
    pub url: String,
    deliveries: mpsc::Receiver<Delivery>,
}

struct Delivery {
    headers: HashMap<String, String>,
    body: String,
}

impl Receiver {
    /// Answers with these statuses, and then with 200.
    pub fn new(statuses: &'static [u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/private-topic", listener.local_addr().unwrap());
        let (sender, deliveries) = mpsc::channel();
        std::thread::spawn(move || {
            for (number, client) in listener.incoming().flatten().enumerate() {
                let mut reader = BufReader::new(client);
                let head = (&mut reader).lines().map_while(Result::ok);
                let headers: HashMap<String, String> = head
                    .take_while(|line| !line.is_empty())
                    .filter_map(|line| line.split_once(": ").map(|(a, b)| (a.into(), b.into())))
                    .collect();
                let Some(length) = headers.get("content-length") else { continue };
                let mut body = String::new();
                let _ = (&mut reader).take(length.parse().unwrap()).read_to_string(&mut body);
                let status = statuses.get(number).unwrap_or(&200);
                let _ =
                    write!(reader.get_mut(), "HTTP/1.1 {status} So\r\ncontent-length: 0\r\n\r\n");
                let _ = sender.send(Delivery { headers, body });
            }
        });
        Self { url, deliveries }
    }

    /// `flags` end with the one that takes the URL.
    fn subscribe(&self, console: &Console, flags: &str) {
        let words = format!("console notify add it --secret-stdin {flags} {}", self.url);
        let input = format!("{SECRET}\n");
        console.run_with_input(&Vec::from_iter(words.split(' ')), input.as_bytes()).ok();
    }

    /// The body of the next webhook.
    pub fn next_json(&self) -> Value {
        serde_json::from_str(&self.next().body).unwrap()
    }

    fn next(&self) -> Delivery {
        self.deliveries.recv_timeout(WAIT_TIMEOUT).unwrap()
    }
}

impl Delivery {
    fn verified(&self) -> Value {
        let Self { headers, body } = self;
        let signed = format!("{}.{}.{body}", headers["webhook-id"], headers["webhook-timestamp"]);
        let tag =
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()), signed.as_bytes());
        assert_eq!(headers["webhook-signature"], format!("v1,{}", STANDARD.encode(tag)));
        serde_json::from_str(body).unwrap()
    }
}

#[test]
fn a_webhook_gets_its_events_signed_with_a_link_and_again_after_a_failure() {
    let (world, receiver) = (World::new(), Receiver::new(&[500]));
    receiver.subscribe(&world.console, "--events job.failed --webhook");
    world.sh("true").ok();
    cli(&world.console, "run box --id j -- false hunter2222").code(1);
    let (first, second) = (receiver.next(), receiver.next());
    let body = first.verified();
    assert_eq!([&body["type"], &body["job"], &body["machine"]], ["job.failed", "j", "box"]);
    assert_eq!(body["exitCode"], 1);
    assert!(!first.body.contains("hunter2222"));
    assert_eq!(second.verified(), body);
    assert_eq!(second.headers["webhook-id"], first.headers["webhook-id"]);
    let page = body["url"].as_str().unwrap();
    assert_eq!(page, format!("{}/job?id=j", world.console.address["url"].as_str().unwrap()));
    let cookie = ApiClient::owner(&world.console).sign_in().cookie;
    assert_eq!(crate::http::send("GET", page, &[("cookie", &cookie)], "").status, 200);
}

#[test]
fn a_webhook_takes_a_standard_secret_and_has_a_line_for_slack_and_discord() {
    let console = Console::new(&[]);
    let receiver = Receiver::new(&[]);
    let padded = format!("whsec_{}", STANDARD.encode(SECRET));
    for (name, secret) in [("padded", &*padded), ("unpadded", padded.trim_end_matches('='))] {
        let add = ["console", "notify", "add", name, "--secret-stdin", "--webhook", &receiver.url];
        console.run_with_input(&add, secret.as_bytes()).ok();
        console.cli(&["notify", "test", name]).ok();
        let body = receiver.next().verified();
        assert_has(body["text"].as_str().unwrap(), "A test from the ac-agent console");
        assert_eq!(body["content"], body["text"]);
    }
}

#[test]
fn an_ntfy_topic_gets_a_title_and_a_link_which_prefers_the_public_url() {
    let (world, receiver) = (World::new(), Receiver::new(&[]));
    receiver.subscribe(&world.console, "--ntfy");
    cli(&world.console, "run box --id j -- true").ok();
    let Delivery { headers, body } = receiver.next();
    assert_eq!([&headers["title"], &headers["priority"]], ["Job j: done", "default"]);
    assert_eq!(headers["authorization"], format!("Bearer {SECRET}"));
    assert_eq!(body, format!("box\n{}", headers["click"]));
    assert!(headers["click"].ends_with("/job?id=j"));

    let public = Console::new(&["--public-url", "https://console.example/fleet"]);
    receiver.subscribe(&public, "--ntfy");
    cli(&public, "notify test it").ok();
    assert_eq!(receiver.next().headers["click"], "https://console.example/fleet/");
}

/// Starts the job `j`, which asks for an approval.
fn start_asking(console: &Console, script: &str) -> Agent {
    let mut agent = Agent::new("runtimes.fake.command = ['fake']\njobs.login_environment = false");
    agent.fake("fake", crate::support::ACP_AGENT);
    agent.home.set("PATH", format!("{}:/usr/bin:/bin", agent.path("bin").display()));
    agent.enrol(console, &console.url(), &[]).ok();
    agent.start();
    let run = "run box --detach --id j --runtime fake --permission workspace_write --prompt";
    console.cli(&Vec::from_iter(run.split(' ').chain([script]))).ok();
    agent
}

#[test]
fn an_approval_that_is_answered_while_its_notice_is_retried_is_not_told() {
    let (console, receiver) = (Console::new(&[]), Receiver::new(&[503; 2]));
    receiver.subscribe(&console, "--ntfy");
    let agent = start_asking(&console, "do: ask to-write; hold go");
    // The third attempt is ten seconds away.
    for _ in 0..2 {
        assert_eq!(receiver.next().headers["title"], "Job j needs approval");
    }
    cli(&console, "answer j --allow").ok();
    wait_until("the notice to go", || console.query("SELECT count(*) FROM notices") == "0");
    agent.release("go");
    assert_eq!(receiver.next().headers["title"], "Job j: done");
}

#[test]
fn a_waiting_approval_is_told_at_once_and_shown_on_every_page() {
    let (console, receiver) = (Console::new(&[]), Receiver::new(&[]));
    receiver.subscribe(&console, "--ntfy");
    let _agent = start_asking(&console, "do: ask to-write");
    let Delivery { headers, body } = receiver.next();
    assert_eq!([&headers["title"], &headers["priority"]], ["Job j needs approval", "high"]);
    assert_has(body, "to-write");
    let browser = ApiClient::owner(&console).sign_in();
    assert_has(browser.get("").text(), "to-write");
    for page in ["machines", "jobs", "usage", "job?id=j"] {
        assert_has(browser.get(page).text(), "1 job is waiting for an answer");
    }
    cli(&console, "answer j --allow").ok();
    assert_eq!(receiver.next().headers["title"], "Job j: done");
    assert!(!browser.get("usage").text().contains("waiting for an answer"));
}

#[test]
fn a_notice_that_is_not_delivered_survives_a_restart() {
    let (mut world, receiver) = (World::new(), Receiver::new(&[503; 5]));
    receiver.subscribe(&world.console, "--webhook");
    world.sh("true").ok();
    let id = receiver.next().headers["webhook-id"].clone();
    world.console.kill();
    world.console.start();
    assert_eq!(receiver.next().headers["webhook-id"], id);
    wait_until("the failure to be listed", || {
        cli(&world.console, "notify list").ok().out().contains("it answered 503")
    });
}

#[test]
fn a_notifier_is_checked_tested_and_removed_and_its_secrets_are_not_shown() {
    let (console, receiver) = (Console::new(&[]), Receiver::new(&[403]));
    let add = |flags: &str| cli(&console, &format!("notify add it {flags}"));
    add(&format!("--ntfy {}", receiver.url.replace("http", "ftp"))).fails(1, "URL is https");
    add(&format!("--events job.finished --ntfy {}", receiver.url)).fails(1, "the events are");
    receiver.subscribe(&console, "--webhook");
    add(&format!("--ntfy {}", receiver.url)).fails(1, "already");
    cli(&console, "notify test it").fails(1, "it answered 403");
    assert_eq!(receiver.next().verified()["type"], "test");
    let list = || cli(&console, "notify list --json").ok();
    assert_eq!(list().json()[0]["lastError"], "it answered 403");
    cli(&console, "notify test it").ok();
    assert!(list().json()[0]["lastError"].is_null());
    let browser = ApiClient::owner(&console).sign_in();
    for shown in [list().out(), browser.get("settings").text(), browser.get("activity").text()] {
        assert!(!shown.contains(SECRET) && !shown.contains("private-topic"));
    }
    cli(&console, "notify remove it").ok();
    cli(&console, "notify test it").fails(1, "there is no notifier it");
}
