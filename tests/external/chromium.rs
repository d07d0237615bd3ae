//! PDFs from a real Chromium. Their text is compressed, but their links can be read as they are.

use std::{fs, io::ErrorKind, net::TcpListener, os::unix::fs::symlink};

use serde_json::json;

use crate::support::{Legacy, Transport, assert_has, publication};

const CHROMIUM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/chromium/bin/chromium");

fn machine() -> Legacy {
    assert!(fs::exists(CHROMIUM).unwrap(), "{CHROMIUM} is missing; use tests/external/run");
    Legacy::new(Transport::Socket, |agent| {
        agent.configure("publish_dir = '~/mirror'");
        symlink(CHROMIUM, agent.path("bin/chromium")).unwrap();
    })
}

/// Publishes a report, and gives the names of the links in its PDF.
fn print(legacy: &Legacy, html: &str) -> Vec<String> {
    let input = publication(&[("x/a #1.html", html)], &["x/a #1.html"], &["pdf"]);
    let tally = legacy.call("publish.mirror", input).ok()["pdf"].take();
    let agent = &legacy.world.agent;
    assert_eq!((&tally["rendered"], &tally["failed"]), (&json!(1), &json!(0)), "{}", agent.log());
    let pdf = fs::read(agent.path("mirror/pdf/x/a #1.html.pdf")).unwrap();
    assert!(pdf.starts_with(b"%PDF-"));
    let pdf = String::from_utf8_lossy(&pdf);
    let links = pdf.split("/URI (https://link.invalid/").skip(1);
    links.map(|rest| rest.split_once(')').unwrap().0.into()).collect()
}

fn link(name: &str) -> String {
    format!("<p><a href='https://link.invalid/{name}'>{name}</a></p>")
}

#[test]
fn a_report_is_printed_as_utf8_with_what_its_scripts_draw() {
    let legacy = machine();
    let draw = format!("document.body.innerHTML += {}", json!(link("drawn")));
    let html = format!("{}<script>setTimeout(() => {draw}, 2000)</script>", link("é"));
    assert_eq!(print(&legacy, &html), ["%C3%A9", "drawn"]);
    legacy.world.agent.await_no_job_processes();
}

#[test]
fn a_report_can_print_neither_a_local_file_nor_a_local_service() {
    let legacy = machine();
    let file = format!("file://{}", legacy.world.agent.write("private.html", link("private")));
    let service = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = service.local_addr().unwrap();
    for url in [file, format!("http://{address}/"), format!("http://localhost:{}/", address.port())]
    {
        let framing = format!("<iframe src='{url}'></iframe><object data='{url}'></object>");
        let fetching = format!(
            "<script>fetch('{url}').then(it => it.text()).then(it => document.body.innerHTML += it)</script>"
        );
        let leaving = format!("<meta http-equiv=refresh content='0;{url}'>");
        assert_eq!(
            print(&legacy, &[link("own"), framing, fetching, leaving].concat()),
            ["own"],
            "{url}"
        );
    }
    service.set_nonblocking(true).unwrap();
    assert_eq!(service.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_report_that_never_finishes_fails_alone_and_leaves_no_browser() {
    let legacy = machine();
    let files = [("a.html", "<script>for (;;);</script>"), ("b.html", "fine")];
    let done =
        legacy.call("publish.mirror", publication(&files, &["a.html", "b.html"], &["pdf"])).ok();
    assert_eq!((&done["pdf"]["rendered"], &done["pdf"]["failed"]), (&json!(1), &json!(1)));
    assert_has(legacy.world.agent.log(), "did not finish within 1m");
    legacy.world.agent.await_no_job_processes();
}
