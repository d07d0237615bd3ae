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
const EMBEDDED_ONLY: [&str; 10] = [
    "backup",
    "config_file::",
    "a_flipped_byte_a_cut_file_and_a_missing_file",
    "ids_that_are_paths_and_absurd_numbers_reach_no_file",
    "a_log_that_cannot_be_removed",
    "a_console_that_has_lost_its_key",
    "a_value_reaches_its_job_and_nothing_else",
    "a_download_is_checked_and_is_never_a_page",
    "a_session_ends_with_sign_out_or_a_new_token",
    "costs_no_reading_of_its_start",
];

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
        let services = Services::unsynced();
        tests
            .env("AC_TEST_DATABASE", &services.server)
            .env("AC_TEST_CREDENTIALS", &services.credentials);
        tests.args(SUITE).args(EMBEDDED_ONLY.iter().flat_map(|name| ["--skip", name]));
        let ran = Ran(tests.output().unwrap());
        let passed = ran.out().matches("... ok").count();
        assert!(ran.0.status.success() && passed > 100, "{}", ran.out());
    });
}
