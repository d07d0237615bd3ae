//! Replicas of the console, on PostgreSQL and S3.

mod chaos;
mod conformance;
mod migration;
mod outages;
mod restores;
mod services;
mod together;

use serde_json::Value;

use crate::{
    console::join,
    support::{Console, http::try_send, shared_storage::psql, wait_for, wait_until},
};

/// A replica with a folder of its own.
fn replica(storage: &[String]) -> Console {
    Console::new(&Vec::from_iter(storage.iter().map(String::as_str)))
}

/// `words` are the arguments of `console run`, and end in a script.
fn run(console: &Console, words: &str, script: &str) -> crate::support::Ran {
    let command = crate::support::Home::shell(script);
    console.cli(&Vec::from_iter(
        ["run"]
            .into_iter()
            .chain(words.split(' '))
            .chain(["--"])
            .chain(command.iter().map(String::as_str)),
    ))
}

fn sql(storage: &[String], statement: &str) -> String {
    psql(&storage[1], statement)
}

fn readiness(console: &Console) -> Option<u16> {
    try_send("GET", &format!("http://{}/ready", console.socket_address()), &[], "")
        .ok()
        .map(|it| it.status)
}

#[track_caller]
fn await_ready(console: &Console) {
    wait_until("the replica to be ready", || readiness(console) == Some(200));
}

#[track_caller]
fn await_job(console: &Console, id: &str, status: &str) -> Value {
    wait_for(&format!("job {id} to be {status}"), || {
        Some(console.operator().send("GET", &format!("jobs/{id}"), "").ok()?.json())
            .filter(|job| job["status"] == status)
    })
}
