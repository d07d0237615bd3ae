//! `publish/mirror`: writing, its limits, and PDFs with a script in the browser's place.

use std::{
    fs::{self, File},
    os::unix::fs::{MetadataExt, symlink},
    thread,
    time::SystemTime,
};

use serde_json::{Value, json};

use crate::support::{
    Agent, Answer, Legacy, Transport, counted, files, on_every_transport, publication, read,
    wait_until,
};

pub fn prepare(agent: &mut Agent) {
    agent.configure("publish_dir = '~/mirror'");
}

/// A browser that fetches the page and prints a blank PDF. git is the HTTP client that is at hand.
pub fn fake_browser(agent: &Agent, first: &str) {
    let print = r#"
        for arg; do case $arg in --print-to-pdf=*) pdf=${arg#*=};; esac; done
        git ls-remote "$arg?" 2> /dev/null
        echo '%PDF %%EOF' > "$pdf""#;
    agent.fake("chromium", &format!("{first}{print}"));
}

pub fn publish(
    legacy: &Legacy,
    files: &[(&str, &str)],
    wanted: &[&str],
    options: &[&str],
) -> Answer {
    legacy.call("publish.mirror", publication(files, wanted, options))
}

/// The files below a folder of the mirror.
pub fn mirrored(legacy: &Legacy, tree: &str) -> Vec<String> {
    let root = legacy.world.agent.path("mirror").join(tree);
    let name = |path: &std::path::PathBuf| path.strip_prefix(&root).unwrap().display().to_string();
    let mut names: Vec<_> = files(&root).iter().map(name).collect();
    names.sort();
    names
}

fn counts(tally: &Value, names: [&str; 3]) -> [u64; 3] {
    names.map(|name| tally[name].as_u64().unwrap())
}

#[test]
fn changed_reports_are_replaced_whole_and_unchanged_ones_are_not_touched() {
    on_every_transport(prepare, |legacy| {
        let agent = &legacy.world.agent;
        let first = publish(legacy, &[("a.html", "one"), ("x/é b.html", "two")], &[], &[]).ok();
        let expected = json!({
            "ok": true, "dest": agent.path("mirror"),
            "html": { "written": 2, "unchanged": 0, "failed": 0, "pruned": 0, "veto": null },
            "pdf": { "rendered": 0, "upToDate": 0, "failed": 0, "pruned": 0, "veto": null, "browser": null },
        });
        assert_eq!(first, expected);

        let stamp = || {
            let file = agent.path("mirror/html/a.html").metadata().unwrap();
            (file.ino(), file.modified().unwrap())
        };
        let (before, reader) = (stamp(), File::open(agent.path("mirror/html/x/é b.html")).unwrap());
        agent.write("mirror/html/folder.html/in-the-way", "");
        let files = [("folder.html", "no"), ("a.html", "one"), ("x/é b.html", "TWO")];
        let second = publish(legacy, &files, &[], &[]).ok();
        assert_eq!(counts(&second["html"], ["written", "unchanged", "failed"]), [1, 1, 1]);
        assert_eq!(stamp(), before);
        assert_eq!(read(agent.path("mirror/html/x/é b.html")), "TWO");
        assert_eq!(std::io::read_to_string(reader).unwrap(), "two");
        assert_eq!(mirrored(legacy, "html"), ["a.html", "folder.html/in-the-way", "x/é b.html"]);
    });
}

#[test]
fn bad_input_is_refused_before_anything_is_written() {
    on_every_transport(prepare, |legacy| {
        publish(legacy, &[("good.html", ""), ("../a.html", "")], &[], &[])
            .refused_saying(400, "href");
        publish(legacy, &[("a.html", ""); 1001], &[], &[]).refused_saying(400, "at most 1000");
        assert!(!legacy.world.agent.path("mirror").exists());

        legacy.world.agent.configure("");
        publish(legacy, &[], &[], &[]).refused(409, "publish target not configured");
        legacy.world.agent.run(&["publish-adopt"]).fails(1, "publish target not configured");
    });
}

#[test]
fn no_link_leads_out_of_the_mirror() {
    on_every_transport(prepare, |legacy| {
        let agent = &legacy.world.agent;
        agent.write("outside/a.html", "private");
        publish(legacy, &[("dir/a.html", "mine")], &[], &[]).ok();
        fs::remove_dir_all(agent.path("mirror/html/dir")).unwrap();
        symlink("../../outside", agent.path("mirror/html/dir")).unwrap();
        let draft = format!("b.html.tmp-{}", agent.process.as_ref().unwrap().pid());
        for link in ["a.html", "c.html", &draft] {
            symlink(agent.path("outside/a.html"), agent.path("mirror/html").join(link)).unwrap();
        }
        fake_browser(agent, "");

        let files = [("dir/new.html", "x"), ("a.html", "x"), ("b.html", "x")];
        let done = publish(legacy, &files, &["a.html", "b.html", "c.html"], &["pdf", "prune"]).ok();
        assert_eq!(counts(&done["html"], ["written", "failed", "pruned"]), [2, 1, 0]);
        assert_eq!(mirrored(legacy, "pdf"), ["a.html.pdf", "b.html.pdf"]);

        fs::remove_dir_all(agent.path("mirror/html")).unwrap();
        symlink("../outside", agent.path("mirror/html")).unwrap();
        publish(legacy, &[("a.html", "x")], &[], &[]).refused_saying(502, "cannot open");
        assert_eq!(crate::support::files(&agent.path("outside")), [agent.path("outside/a.html")]);
        assert_eq!(read(agent.path("outside/a.html")), "private");
    });
}

#[test]
fn a_pdf_is_printed_when_it_is_missing_or_older_than_its_report() {
    on_every_transport(prepare, |legacy| {
        let agent = &legacy.world.agent;
        let wanted = ["a.html", "index.html", "x/b.html", "x/index.html"];
        let print = |files: &[(&str, &str)]| {
            let tally = publish(legacy, files, &wanted, &["pdf"]).ok()["pdf"].take();
            (counts(&tally, ["rendered", "upToDate", "failed"]), tally["browser"].clone())
        };
        assert_eq!(print(&wanted.map(|href| (href, "first"))), ([0, 0, 0], Value::Null));
        assert_eq!(mirrored(legacy, "html"), wanted);

        fake_browser(agent, "");
        assert_eq!(print(&[]), ([2, 0, 0], json!(agent.path("bin/chromium"))));
        assert_eq!(mirrored(legacy, "pdf"), ["a.html.pdf", "x/b.html.pdf"]);
        assert_eq!(print(&[("a.html", "first")]).0, [0, 2, 0]);
        assert_eq!(print(&[("a.html", "second")]).0, [1, 1, 0]);

        let pdf = agent.path("mirror/pdf/a.html.pdf");
        File::open(&pdf).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
        fake_browser(agent, "echo no display >&2; exit 1");
        assert_eq!(print(&[]).0, [0, 1, 1]);
        assert!(agent.log().contains("no display") && read(&pdf).starts_with("%PDF"));
        fake_browser(agent, "");
        assert_eq!(print(&[]).0, [1, 1, 0]);
    });
}

#[test]
fn one_publish_runs_at_a_time() {
    on_every_transport(prepare, |legacy| {
        let (legacy, agent) = (&*legacy, &legacy.world.agent);
        fake_browser(agent, r#"touch "$HOME/printing"; hold go"#);
        thread::scope(|scope| {
            let first = scope.spawn(|| publish(legacy, &[("a.html", "")], &["a.html"], &["pdf"]));
            wait_until("the browser", || agent.path("printing").exists());
            publish(legacy, &[], &[], &[]).refused(409, "publish already running");
            agent.run(&["publish-adopt"]).fails(1, "publish already running");
            agent.release("go");
            assert_eq!(first.join().unwrap().ok()["pdf"]["rendered"], 1);
        });
        publish(legacy, &[], &[], &[]).ok();
    });
}

#[test]
fn a_body_past_the_limit_is_refused() {
    on_every_transport(prepare, |legacy| {
        let too_large = if legacy.transport == Transport::Socket {
            legacy.call("publish.mirror", json!({ "wanted": ["x".repeat(66 << 20)] }))
        } else {
            let length = ((66 << 20) + 1).to_string();
            let (headers, start) = ([("content-length", &*length)], vec![b' '; 128 << 10]);
            legacy.as_plugin("POST /v1/publish/mirror", &headers, &start).into()
        };
        too_large.refused(413, "request body too large");
    });
}

#[test]
fn the_largest_publish_shares_the_link_with_a_job_and_with_heartbeats() {
    let reports: Vec<_> =
        (0..4).map(|n| (format!("{n}.html"), format!("<p>{n}</p>").repeat(12 << 17))).collect();
    let reports: Vec<_> = reports.iter().map(|(href, content)| (&**href, &**content)).collect();
    assert_eq!(reports.iter().map(|(_, content)| content.len()).sum::<usize>(), 48 << 20);
    for transport in [Transport::Socket, Transport::Relay] {
        let legacy = Legacy::new(transport, |agent| {
            agent.configure("publish_dir = '~/mirror'\nlink.heartbeat = '700ms'");
        });
        let (agent, connections) = (&legacy.world.agent, legacy.world.console.relay.connections());
        let count = r#"n=0; until [ -e "$HOME/stop" ]; do echo $((n += 1)); sleep 0.02; done"#;
        let job = legacy.world.attach(&[], count);
        job.await_out("1\n");
        let before = job.out().len();

        assert_eq!(publish(&legacy, &reports, &[], &[]).ok()["html"]["written"], 4);
        assert!(job.out().len() > before);
        agent.release("stop");
        let output = job.finish().ok().out();
        assert_eq!(output, counted(output.lines().count()));
        for (href, content) in &reports {
            assert!(read(agent.path("mirror/html").join(href)) == *content, "{href}");
        }
        assert_eq!(legacy.world.console.relay.connections(), connections, "{}", agent.log());
    }
}
