//! The log viewer.

use super::{LOG_TEXT, signed_in};
use crate::{
    rerun,
    support::{World, counted, wait_until},
};

#[test]
fn a_log_stays_whole_while_the_console_restarts_and_the_machine_is_away() {
    rerun::offline(|| {
        let mut world = World::new();
        let mut page = signed_in(&world.console);
        world.detach(
            "j",
            "seq 1 100; hold go; seq 101 300; touch $HOME/said; hold end; seq 301 350",
        );
        page.open("job?id=j").until("!!document.getElementById('L100')");
        world.agent.kill();
        page.see("still running there, output will follow").audit("disconnected");
        world.console.kill();
        page.until("!document.getElementById('outage').hidden");
        world.agent.release("go");
        wait_until("more output", || world.agent.path("said").exists());
        world.console.start();
        world.agent.start();
        world.agent.release("end");
        page.see("exit code 0").until("!!document.getElementById('L350')");
        assert_eq!(page.read(LOG_TEXT), counted(350));
    });
}

#[test]
fn a_long_log_is_searched_and_linked_to_with_few_of_its_lines_in_the_page() {
    rerun::offline(|| {
        let world = World::new();
        let mut page = signed_in(&world.console);
        world.attach(&["--id", "j"], "seq 1 50000").finish().ok();
        page.open("job?id=j").until("!!document.getElementById('L50000')");
        page.fill("Search the log", "31415").key("Enter").see("1 of 1");
        page.until(
            "document.querySelector('.marked')?.id == 'L31415' && location.hash == '#L31415'",
        );
        page.open("jobs")
            .open("job?id=j#L777")
            .until("document.querySelector('.marked')?.id == 'L777'");
        page.until("document.querySelector('.lines').scrollTop += 3000, !!document.getElementById('L4000')");
        assert!(
            page.read("document.querySelectorAll('.lines [id^=L]').length").as_u64() <= Some(1000)
        );
        page.press("Follow").until("!!document.getElementById('L50000')");
    });
}
