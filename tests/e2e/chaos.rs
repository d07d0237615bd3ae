//! The faults that anyone can make. `tests/external` adds the sandbox, upgrades and full disks.

use crate::support::chaos::{self, Fault};

#[test]
fn no_job_runs_twice_no_byte_is_lost_every_result_is_right_and_no_process_is_left() {
    chaos::run("none", &Fault::LIGHT, 40);
}
