//! Every kind of fault at once. The long run is this test too.

use crate::{
    rerun,
    support::chaos::{self, Fault},
};

#[test]
fn the_promises_hold_through_upgrades_and_full_disks_too() {
    let faults = [&Fault::LIGHT[..], &Fault::HEAVY].concat();
    rerun::under(&["unshare", "--mount"], || chaos::run(&faults, 40));
}
