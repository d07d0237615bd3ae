//! What replicas must do only once, and how one takes over from another.

use std::{fs, io::Read, net::TcpListener, process::Stdio, thread};

use rustix::process::Signal;
use serde_json::json;

use super::{
    await_job, await_ready, join, readiness, replica, run,
    services::{S3_PASSWORD, Services},
    sql,
};
use crate::{
    rerun,
    support::{
        Agent, Console, Home, McpClient, assert_has,
        http::{self, SignInForm},
        read,
        shared_storage::DATABASE_PASSWORD,
        signal, wait_until,
    },
};

/// Starts them all at the same moment, on a database that has no tables yet.
fn three(storage: &[String]) -> [Console; 3] {
    thread::scope(|scope| {
        [(); 3].map(|()| scope.spawn(|| replica(storage))).map(|it| it.join().unwrap())
    })
}

/// Does the same on each replica several times, all at once.
fn at_once<T: Send>(
    replicas: &[Console],
    each: usize,
    act: impl Fn(&Console) -> T + Sync,
) -> Vec<T> {
    thread::scope(|scope| {
        let acts = Vec::from_iter(
            replicas.iter().cycle().take(each * replicas.len()).map(|it| scope.spawn(|| act(it))),
        );
        acts.into_iter().map(|it| it.join().unwrap()).collect()
    })
}

#[test]
fn tokens_limits_actions_the_queue_and_notices_count_once_for_all_replicas() {
    rerun::offline(|| {
        let services = Services::start();
        let replicas = three(&services.new_storage());
        let [a, b, c] = &replicas;
        assert_eq!([b.token(), c.token()], [a.token(), a.token()]);

        let enrolment = a.cli(&["enrol"]).ok().out();
        let form = [
            ("client_id", "ac-agent"),
            ("name", "x"),
            ("os", "linux"),
            ("scope", ""),
            ("enrolment_token", enrolment.trim()),
        ];
        let statuses = at_once(&replicas, 3, |it| {
            http::post_form(&format!("{}/oauth/device_authorization", it.url()), "", &form).status
        });
        assert_eq!(statuses.iter().filter(|it| **it == 200).count(), 1, "{statuses:?}");

        let signed_in = SignInForm::at(&a.url()).submit(&[("token", &a.token())], &[]);
        let cookie = signed_in.header("set-cookie").split_once(';').unwrap().0;
        let page = http::send("GET", &b.url(), &[("cookie", cookie)], "").text();
        let form_token =
            page.split_once(r#""form-token" content=""#).unwrap().1.split('"').next().unwrap();
        let headers =
            [("cookie", cookie), ("x-form-token", form_token), ("idempotency-key", "one-press")];
        let secrets = at_once(&replicas, 2, |it| {
            http::send("POST", &format!("{}/act/enrolments", it.url()), &headers, "{}").json()["secret"].take()
        });
        assert!(
            secrets[0].is_string() && secrets.iter().all(|it| *it == secrets[0]),
            "{secrets:?}"
        );

        let guesses = at_once(&replicas, 9, |it| {
            it.operator().send("GET", "pairings/BBBB-BBBB", "").unwrap().status
        });
        let allowed = guesses.iter().filter(|it| **it == 404).count();
        assert!(
            (10..=12).contains(&allowed),
            "the limit is 10, and one more each 6 seconds: {guesses:?}"
        );

        let receiver = TcpListener::bind("127.0.0.1:0").unwrap();
        let hook = format!("http://{}", receiver.local_addr().unwrap());
        a.cli(&["notify", "add", "n", "--webhook", &hook]).ok();
        let agents = [("a", a), ("b", b), ("c", c)]
            .map(|(name, console)| join(console, name, "jobs.max_running = 1"));
        let ids = Vec::from_iter((0..12).map(|number| format!("job-{number:02}")));
        at_once(&replicas, 1, |it| {
            for id in &ids {
                let dispatch = json!({ "id": id, "waitMs": 600_000, "script": format!("echo {id} >> ~/runs"), "job": {} });
                assert_eq!(
                    it.operator().send("POST", "dispatches", &dispatch.to_string()).unwrap().status,
                    200
                );
            }
        });
        let mut notified = Vec::new();
        while notified.len() < ids.len() {
            let (mut stream, mut request) = (receiver.accept().unwrap().0, Vec::new());
            while !request.ends_with(b"}") {
                let mut byte = [0];
                stream.read_exact(&mut byte).unwrap();
                request.extend(byte);
            }
            std::io::Write::write_all(&mut stream, b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
            notified.push(
                String::from_utf8(request).unwrap().split_once(r#""job":""#).unwrap().1[..6]
                    .to_owned(),
            );
        }
        let mut runs = Vec::from_iter(
            agents
                .iter()
                .flat_map(|it| Vec::from_iter(read(it.path("runs")).lines().map(String::from))),
        );
        runs.sort();
        notified.sort();
        assert_eq!([&runs, &notified], [&ids; 2]);
    });
}

#[test]
fn any_replica_serves_a_machine_and_a_draining_one_hands_it_over() {
    rerun::offline(|| {
        let services = Services::start();
        let storage = services.new_storage();
        let [mut a, b, c] = three(&storage);
        let agent =
            join(&a, "box", "policy.allow = ['agent.exec.command', 'agent.tools.filesystem']");
        let note = agent.write("work/note", "MARK".repeat(1000));
        let url = agent.add_token("chat", &["--paths", "work"])["console"]
            .as_str()
            .unwrap()
            .replace(&a.url(), &b.url());
        assert_has(
            McpClient::at(&json!(url)).in_session().call("read_file", json!({ "path": note })).ok(),
            "MARKMARK",
        );

        // A copy of the machine's folder is refused, though it connects to another replica.
        let mut copy = Agent::new("");
        let credential = read(agent.state().join("credential.json")).replace(&a.url(), &c.url());
        copy.write(".local/state/ac-agent/credential.json", credential);
        copy.start();
        copy.await_link_error("is a copy of the other");
        drop(copy);

        let mut typing = c
            .home
            .start(c.command(&["console", "run", "box", "-i", "--", "cat"]).stdin(Stdio::piped()));
        typing.type_line("before");
        typing.await_out("before");
        a.relay.point_at(Some(b.socket_address()));
        let draining = a.process.take().unwrap();
        signal(draining.pid(), Signal::TERM);
        wait_until("it to say that it is not ready", || readiness(&a) == Some(503));
        assert_eq!(a.operator().get("machines").json()[0]["name"], "box");
        draining.finish().ok();
        assert_eq!(sql(&storage, "SELECT count(*) FROM replicas"), "2");
        typing.type_in(b"after\n");
        assert_eq!(typing.finish().ok().out(), "before\nafter\n");

        // As in a rolling upgrade, a later release has added to the schema what this one can ignore.
        sql(&storage, "ALTER TABLE machines ADD later text; UPDATE storage SET version = 2");
        a.start();
        assert_eq!(run(&a, "box", "echo still").ok().out(), "still\n");
        a.kill();
        a.cli(&["serve"]).fails(1, "this folder is a replica's");
        a.cli(&["backup", "copy"]).fails(1, "back up its database and its object store");
        sql(&storage, "UPDATE storage SET oldest_reader = 2");
        a.home
            .start(a.command(&["console", "serve"]).args(&storage))
            .finish()
            .fails(1, "cannot use the database");
    });
}

#[test]
fn a_paused_replica_loses_its_machine_and_its_lead_and_then_writes_nothing_for_it() {
    rerun::offline(|| {
        let services = Services::start();
        let storage = services.new_storage();
        let (a, b) = (replica(&storage), replica(&storage));
        let agent = join(&a, "box", "link.heartbeat = '200ms'");
        run(
            &b,
            "box --id j --detach",
            "echo one; hold second; echo two; : > ~/said; hold third; echo three; exit 3",
        )
        .ok();
        let follower = b.spawn(&["console", "logs", "j", "--follow"]);
        follower.await_out("one");
        assert_has(a.log(), "this replica leads");

        // It has the second line unread in its socket when it wakes, and the first line's position in mind.
        let paused = a.process.as_ref().unwrap().pid();
        a.relay.point_at(Some(b.socket_address()));
        signal(paused, Signal::STOP);
        agent.release("second");
        follower.await_out("two");
        wait_until("the other to lead", || b.log().contains("this replica leads"));
        let state = || {
            sql(
                &storage,
                "SELECT (SELECT string_agg(concat(start, '+', length), ' ' ORDER BY start) FROM parts), last_error, l.* FROM machines, leases AS l",
            )
        };
        let before = state();
        signal(paused, Signal::CONT);
        wait_until("it to find out", || a.log().contains("this replica is ready again"));
        await_ready(&a);
        assert_eq!(state(), before);

        agent.release("third");
        assert_eq!(follower.finish().code(3).out(), "one\ntwo\nthree\n");
        assert_eq!(await_job(&a, "j", "failed")["gaps"], 0);
    });
}

#[test]
fn a_deleted_owners_token_is_replaced_and_a_first_start_that_was_cut_short_is_finished() {
    rerun::offline(|| {
        let services = Services::start();
        let (mut storage, objects) = (services.new_storage(), Home::new());
        storage[3] = format!("file://{}", objects.path("").display());
        let (mut a, mut b) = (replica(&storage), replica(&storage));
        let old = a.token();
        a.kill();
        fs::remove_file(a.path("data/operator-token")).unwrap();
        a.start();
        b.kill();
        b.start();
        assert!(a.token() != old && b.token() == a.token());

        drop((a, b));
        let home = Home::new();
        let run = |verb: &str| {
            let mut command = home.command(&["console", verb]);
            home.start(command.args(&storage[..4]).env("PGPASSWORD", DATABASE_PASSWORD)).finish()
        };
        run("install").fails(1, "the service would not get PGPASSWORD");
        fs::remove_file(objects.path("console.json")).unwrap();
        run("serve").fails(1, "has lost its console.json");
        sql(&storage, "DELETE FROM key_files; DELETE FROM console");
        await_ready(&replica(&storage));
    });
}

#[test]
fn both_services_are_reached_over_tls_and_no_password_is_shown() {
    rerun::offline(|| {
        let services = Services::with_tls();
        let storage = services.new_storage();
        let mut console = replica(&storage);
        console.kill();
        console.home.set("AC_AGENT_LOG", "trace");
        console.start();
        let _agent = join(&console, "box", "");
        assert_eq!(run(&console, "box", "head -c 300000 /dev/zero").ok().out().len(), 300_000);
        let mut shown = console.log()
            + &read(format!("/proc/{}/cmdline", console.process.as_ref().unwrap().pid()));

        let credentials = read(&services.credentials);
        let other = ac_net::Pem::with_new_authority(vec!["127.0.0.1".into()]).unwrap().1;
        let (home, authority) =
            (Home::new(), services.home.path("authority.pem").display().to_string());
        let other = home.write("other.pem", other);
        for (database, credentials, saying) in [
            (storage[1].replace(&authority, &other), credentials.clone(), "certificate"),
            (storage[1].clone(), credentials.replace(&authority, &other), "certificate"),
            (
                storage[1].clone(),
                credentials.replace(DATABASE_PASSWORD, &format!("{DATABASE_PASSWORD}?")),
                "password authentication failed",
            ),
            (
                storage[1].clone(),
                credentials.replace(S3_PASSWORD, &format!("{S3_PASSWORD}?")),
                "SignatureDoesNotMatch",
            ),
            (
                storage[1].replace('@', &format!(":{DATABASE_PASSWORD}@")),
                credentials.clone(),
                "--database has a password",
            ),
            (
                services.new_storage()[1].clone(),
                credentials.clone(),
                "the database is new, and the object store has a console's",
            ),
        ] {
            fs::write(home.path("credentials"), credentials).unwrap();
            let flags = [
                "--database",
                &database,
                "--object-store",
                &storage[3],
                "--credentials-file",
                "credentials",
            ];
            shown +=
                &home.run(&[&["console", "serve"][..], &flags].concat()).fails(1, saying).err();
        }
        assert!(!shown.contains(DATABASE_PASSWORD) && !shown.contains(S3_PASSWORD));
    });
}
