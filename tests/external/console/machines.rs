//! The pages of machines, their access and runs on many of them.

use serde_json::json;

use super::{join, machine, signed_in, times_done};
use crate::{
    rerun,
    support::{Console, Origin, World, wait_until},
};

const PULL: &str = "Fetch and pull its repositories";

fn holds(console: &Console, name: &str, capability: &str) -> bool {
    machine(console, name)["grants"]["console"].as_array().unwrap().contains(&json!(capability))
}

#[test]
fn the_machine_in_the_address_and_the_heading_is_the_one_that_is_changed() {
    rerun::offline(|| {
        let mut world = World::new();
        let _other = join(&world.console, "other", "");
        let mut page = signed_in(&world.console);
        page.tab(1)
            .open("new")
            .until("location.search.includes('machine=')")
            .fill("Command", "true");
        page.tab(0).open("grants").press("box").press("Change access").see("Access to box");
        page.open("grants?machine=other").see("Access to other").back().see("Access to box");
        world.agent.kill();
        page.see("offline").tick(&format!("{PULL}: This console")).see("Saved for box.");
        assert_eq!(
            ["box", "other"].map(|it| holds(&world.console, it, "agent.git.pull")),
            [false, true]
        );

        page.tab(1).press("Run").see("box is disconnected").see("Submitted");
        assert_eq!(
            page.read("document.querySelector('#facts').innerText.includes('Started')"),
            false
        );
    });
}

#[test]
fn a_machine_is_revoked_with_a_warning_paired_again_as_ticked_and_removed() {
    rerun::offline(|| {
        let world = World::new();
        let console = &world.console;
        let mut page = signed_in(console);
        world.detach("j", "hold end");
        page.open("machine?id=box").see("1 of").press("Revoke this machine");
        page.see("It has 1 running job").audit("revoke").press("Go back");
        page.confirm("Revoke this machine").see("Revoked box.").see("unknown, machine revoked");

        let (pairing, code) = world.agent.ask_to_pair(&console.url(), &[]);
        page.open(&format!("device?user_code={code}")).see("It takes over the name").tick(PULL);
        page.double_click("Approve").see("Approved.");
        pairing.finish().ok();
        assert_eq!(
            ["agent.git.pull", "agent.git.read"].map(|it| holds(console, "box", it)),
            [false, true]
        );

        page.press("box").confirm("Revoke this machine").see("Revoked box.").point_away();
        page.audit("machine-revoked").confirm("Remove this machine").see("Add your first machine");
        page.open("job?id=j").see("interrupted").see("box (removed)");
        assert_eq!(
            page.read("document.querySelector('main').innerText.includes('Run again')"),
            false
        );
        world.agent.release("end");

        let (pairing, code) = world.agent.ask_to_pair(&console.url(), &[]);
        page.open(&format!("device?user_code={code}")).press("Deny").see("Denied.");
        pairing.finish().fails(1, "denied");
    });
}

#[test]
fn a_run_on_every_machine_asks_first_and_shows_each_result() {
    rerun::offline(|| {
        let world = World::new();
        let console = &world.console;
        let _strict = join(console, "strict", "policy.allow = []");
        drop(join(console, "laptop", ""));
        wait_until("the laptop to leave", || machine(console, "laptop")["online"] == false);
        let script = (1..=16).map(|line| format!("echo line {line}\n")).collect::<String>();
        let mut page = signed_in(console);
        page.press("New job").fill("Command", &script).choose("Machine", "*");
        page.tick("On every one that matches").until("location.search.includes('all=')").reload();
        page.see("3 machines").press("Run").see("Run it on 3 machines?").press("Go back");
        assert_eq!(times_done(console, "jobs.start"), 0);

        page.confirm("Run").see("Ran on 1 of 3 machines").see("Exit code 0").see("It is offline.");
        page.see("Its owner does not allow “Run any command”.").audit("run").press("box");
        let shown = page
            .see("a run on many machines")
            .read("document.querySelector('.whole-command').textContent");
        assert_eq!(shown, script.trim());
        page.audit("long-command");
        world.sh("echo 'cannot find crate' >&2; exit 101").code(101);
        page.press("Home").see("Failed").see("Finished commands").audit("home");

        page.open("new?machine=*&all=on&run=-").fill("Command", "true").hold_replies(r"/new\?");
        console.cli(&["revoke", "box"]).ok();
        page.confirm("Run").release().see("the number of machines has changed");
        page.confirm("Run").see("strict: Its owner does not allow “Run any command”.");
    });
}

#[test]
fn a_machines_page_has_its_repositories_worktrees_and_schedules() {
    rerun::offline(|| {
        let world = World::with("policy.allow = ['agent.exec.command', 'agent.tools.schedule']");
        let origin = Origin::new(&world.agent);
        origin.clone_as("app");
        world.attach(&["--repo", "app", "--worktree"], "echo new > file").finish().ok();
        origin.commit();
        let mut page = signed_in(&world.console);
        page.open("machine?id=box").see("it may be behind").press("Fetch").see("1 behind");
        page.see("Last fetched just now").press("Pull").see("It has the new commits now.");
        page.until("!document.querySelector('#repositories').innerText.includes('behind')");

        page.press("Add a schedule").fill("Name", "Nightly").fill("Command", "make");
        page.fill("Or by cron", "at night")
            .press("Add")
            .until("!!document.querySelector('#schedules .bad')");
        page.fill("Or by cron", "0 3 * * *")
            .press("Add")
            .press("Pause")
            .see("paused")
            .point_away()
            .see("Resume");
        page.press("Run now").until("!!document.querySelector('#schedules .badge.bad')");
        page.see("uncommitted changes").audit("machine-full");
    });
}
