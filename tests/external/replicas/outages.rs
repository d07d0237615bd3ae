//! What goes on while one of the two services is down.

use super::{await_job, await_ready, join, readiness, replica, run, services::Services, sql};
use crate::{
    rerun,
    support::{assert_has, http, wait_until},
};

#[test]
fn jobs_go_on_and_users_are_told_while_a_service_is_down_and_all_catches_up() {
    rerun::offline(|| {
        let mut services = Services::start();
        let storage = services.new_storage();
        let (a, b) = (replica(&storage), replica(&storage));
        let agent = join(&a, "box", "");
        let numbers = |count: u32| String::from_iter((1..=count).map(|it| format!("{it}\n")));
        run(&b, "box --id earlier", "seq 100000").ok();
        let c = replica(&storage);

        run(&b, "box --id during-sql --detach", "hold first; seq 200000; : > ~/first-done; exit 3")
            .ok();
        let follower = b.spawn(&["console", "logs", "during-sql", "--follow"]);
        await_job(&b, "during-sql", "running");
        services.stop_postgres();
        agent.release("first");
        wait_until("the job to end", || agent.path("first-done").exists());
        wait_until("it to say that it is not ready", || readiness(&b) == Some(503));
        b.cli(&["jobs"]).fails(1, "the console's database is unavailable; jobs go on");
        let page = http::SignInForm::at(&b.url()).submit(&[("token", &b.token())], &[]);
        assert_eq!(page.status, 503);
        assert_has(page.text(), "database is unavailable");
        services.start_postgres();
        assert_eq!(follower.finish().code(3).out(), numbers(200_000));
        [&a, &b, &c].into_iter().for_each(await_ready);

        services.stop_s3();
        assert_eq!(run(&b, "box", "echo small").ok().out(), "small\n");
        run(
            &b,
            "box --id during-s3 --detach --artifact made",
            "seq 3000000 | tee made; : > ~/second-done",
        )
        .ok();
        wait_until("the job to end", || agent.path("second-done").exists());
        assert!(
            c.operator().send("GET", "jobs/earlier/log", "").is_err(),
            "a log is cut off, and given no gap"
        );
        assert_has(c.log(), "object store is unavailable");
        assert_ne!(b.operator().get("jobs/during-s3").json()["status"], "done");
        services.start_s3();
        assert_eq!(await_job(&c, "during-s3", "done")["gaps"], 0);
        assert!(c.cli(&["logs", "during-s3"]).ok().out() == numbers(3_000_000));
        c.cli(&["artifacts", "during-s3", "--download", "out"]).ok();
        assert!(crate::support::read(c.path("out/made")) == numbers(3_000_000));
        assert_eq!(
            sql(&storage, "SELECT sum(length) < 64000 FROM parts WHERE object IS NULL"),
            "t"
        );
    });
}

#[test]
fn retention_deletes_the_objects_of_old_logs_and_files() {
    rerun::offline(|| {
        let services = Services::start();
        let (mut storage, home) = (services.new_storage(), crate::support::Home::new());
        storage[3] = format!("file://{}", home.path("objects").display());
        storage.extend(["--keep-logs", "5s", "--max-logs", "8MiB"].map(Into::into));
        let (a, b) = (replica(&storage), replica(&storage));
        let _agent = join(&b, "box", "");
        let objects = || {
            ["logs", "blobs"].map(|it| crate::support::files(&home.path("objects").join(it)).len())
        };
        run(&b, "box --id j --artifact made", "seq 100000 | tee made").ok();
        assert!(objects().iter().all(|it| *it > 0));
        wait_until("the objects to go", || objects() == [0, 0]);
        assert_has(a.cli(&["logs", "j"]).code(125).err(), "retention has removed this log");
        assert_eq!(
            sql(&storage, "SELECT ended_log_bytes, (SELECT count(*) FROM parts) FROM storage"),
            "0|0"
        );
    });
}

#[test]
fn a_file_whose_object_is_gone_is_stored_again_and_the_leader_keeps_to_another_replicas_retention()
{
    rerun::offline(|| {
        let services = Services::start();
        let (mut storage, home) = (services.new_storage(), crate::support::Home::new());
        storage[3] = format!("file://{}", home.path("objects").display());
        let keeping =
            |age: &str| replica(&[&storage[..], &["--keep-logs".into(), age.into()]].concat());
        let leader = keeping("100s");
        let _agent = join(&leader, "box", "");
        run(&leader, "box --artifact made", "seq 100000 > made").ok();
        std::fs::remove_dir_all(home.path("objects/blobs")).unwrap();
        run(&leader, "box --id j --artifact made", "seq 100000 | tee made").ok();
        leader.cli(&["artifacts", "j", "--download", "out"]).ok();

        let other = keeping("1s");
        wait_until("the log to go", || other.operator().get("jobs/j").json()["logExpired"] == true);
    });
}
