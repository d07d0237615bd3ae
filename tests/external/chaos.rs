//! Every kind of fault at once. The long run is this test too.

use crate::{
    rerun,
    support::chaos::{self, Fault},
};

#[test]
fn the_promises_hold_through_upgrades_and_full_disks_too() {
    let faults = [&Fault::LIGHT[..], &Fault::HEAVY].concat();
    rerun::under(&["unshare", "--mount"], || chaos::run("namespaces", &faults, 40));
}

#[test]
fn a_gigabyte_goes_each_way_through_a_job_whatever_is_cut_or_killed() {
    chaos::echo_through_faults(1024, 15);
}
