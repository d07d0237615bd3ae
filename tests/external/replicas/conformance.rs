//! The end-to-end tests of all that the console stores, once more on replicas.
//!
//! `cargo test` runs them on SQLite and a folder. Here each test's machines connect to one replica while
//! its commands go to another.

use std::{fs, process::Command};

use super::services::Services;
use crate::{rerun, support::Ran};

const SUITE: [&str; 6] =
    ["fleet::", "inputs::", "pages::", "console_api::", "channels::", "idempotency::"];
/// These open the embedded console's own files, or measure its one process.
const EMBEDDED_ONLY: [&str; 0] = [];

#[test]
fn the_tests_of_the_embedded_storage_pass_on_replicas() {
    rerun::offline(|| {
        let built = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/target/debug/deps"))
            .unwrap()
            .flatten();
        let built = built.filter(|it| {
            it.file_name().to_string_lossy().starts_with("e2e-") && it.path().extension().is_none()
        });
        let mut tests = Command::new(
            built.max_by_key(|it| it.metadata().unwrap().modified().unwrap()).unwrap().path(),
        );
        let services = Services::start();
        tests
            .env("AC_TEST_DATABASE", &services.server)
            .env("AC_TEST_CREDENTIALS", &services.credentials);
        tests.args(SUITE).args(EMBEDDED_ONLY.iter().flat_map(|name| ["--skip", name]));
        let ran = Ran(tests.output().unwrap());
        let passed = ran.out().matches("... ok").count();
        assert!(ran.0.status.success() && passed > 100, "{}", ran.out());
    });
}
