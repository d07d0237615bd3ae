//! A database that is put back to an earlier time.

use std::fs;

use rustix::process::Signal;

use super::{await_job, await_ready, join, replica, run, services::Services, sql};
use crate::{
    rerun,
    support::{Agent, Console, read, shared_storage, signal},
};

/// Has one job wait for a machine, and another for a label. `back_up` comes before both run.
fn run_after_backup(console: &Console, back_up: impl FnOnce()) -> [Agent; 2] {
    let (mut first, second) = (join(console, "first", ""), join(console, "second", ""));
    first.kill();
    crate::support::wait_until("it to be offline", || console.machines()[0]["online"] == false);
    run(console, "first --id named --detach", "echo named >> ~/runs").ok();
    run(console, "--label gpu --wait 1h --id queued --detach", "echo queued >> ~/runs").ok();
    back_up();
    await_ready(console);
    first.start();
    await_job(console, "named", "done");
    console.cli(&["label", "first", "gpu"]).ok();
    await_job(console, "queued", "done");
    [first, second]
}

/// The queue's job would now go to the other machine, which has not run it.
fn assert_nothing_runs_again(console: &Console, [first, second]: &[Agent; 2]) {
    assert_eq!(await_job(console, "queued", "interrupted")["error"]["code"], "outcome_unknown");
    await_ready(console);
    console.cli(&["label", "second", "gpu"]).ok();
    run(console, "--label gpu --wait 1m", "echo new >> ~/runs").ok();
    run(console, "first", "true").ok();
    assert_eq!([first, second].map(|it| read(it.path("runs"))), ["named\nqueued\n", "new\n"]);
}

fn copy_files(services: &Services) {
    let mut backup = services.postgres_program("pg_basebackup");
    services
        .home
        .start(backup.args([
            "-d",
            &services.server,
            "-D",
            "backup",
            "--checkpoint=fast",
            "--no-sync",
        ]))
        .finish()
        .ok();
}

fn put_files_back(services: &mut Services) {
    services.stop_postgres();
    fs::remove_dir_all(services.home.path("database")).unwrap();
    fs::rename(services.home.path("backup"), services.home.path("database")).unwrap();
    services.start_postgres();
}

#[test]
fn a_running_replica_notices_that_the_databases_files_are_older() {
    rerun::offline(|| {
        let mut services = Services::start();
        let console = replica(&services.new_storage());
        let agents = run_after_backup(&console, || copy_files(&services));
        put_files_back(&mut services);
        assert_nothing_runs_again(&console, &agents);
    });
}

#[test]
fn a_new_replica_notices_it_from_the_object_store() {
    rerun::offline(|| {
        let mut services = Services::start();
        let mut console = replica(&services.new_storage());
        let agents = run_after_backup(&console, || copy_files(&services));
        let stopping = console.process.take().unwrap();
        signal(stopping.pid(), Signal::TERM);
        stopping.finish().ok();
        put_files_back(&mut services);
        console.start();
        assert_nothing_runs_again(&console, &agents);
    });
}

#[test]
fn the_manuals_statement_covers_an_object_store_that_was_put_back_too() {
    rerun::offline(|| {
        let mut services = Services::start();
        let (mut storage, objects) = (services.new_storage(), crate::support::Home::new());
        storage[3] = format!("file://{}", objects.path("").display());
        let mut console = replica(&storage);
        let agents = run_after_backup(&console, || copy_files(&services));
        console.kill();
        put_files_back(&mut services);
        fs::write(objects.path("generation"), "0").unwrap();
        let manual = include_str!("../../../docs/replicas.md");
        sql(&storage, manual.split_once("```sql").unwrap().1.split_once("```").unwrap().0);
        console.start();
        assert_nothing_runs_again(&console, &agents);
    });
}

#[test]
fn a_dump_is_noticed_with_no_other_sign_and_a_restart_is_not_taken_for_one() {
    rerun::offline(|| {
        let mut services = Services::start();
        let storage = services.new_storage();
        let mut console = replica(&storage);
        let agents = run_after_backup(&console, || {
            services.stop_postgres();
            services.start_postgres();
            let mut dump = services.postgres_program("pg_dump");
            services.home.start(dump.args(["-d", &storage[1], "-Fc", "-f", "dump"])).finish().ok();
        });
        console.kill();
        sql(&storage, "CREATE DATABASE restored");
        let restored = shared_storage::with_name(&services.server, "restored");
        let mut restore = services.postgres_program("pg_restore");
        services
            .home
            .start(restore.args(["-d", &restored, "--exit-on-error", "dump"]))
            .finish()
            .ok();
        shared_storage::psql(&restored, "UPDATE storage SET generation = generation + 1000000");
        console.flags[1] = restored;
        console.start();
        assert_nothing_runs_again(&console, &agents);
    });
}
