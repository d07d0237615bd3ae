//! Impatient input: double-clicks, slow and lost replies, two tabs, and machines that go away.

use serde_json::json;

use super::{machine, signed_in, times_done};
use crate::{
    rerun,
    support::{Console, World, wait_until},
};

const IS_WORKING: &str = "!!document.querySelector('.working')";
const FORM_TOKEN: &str = "document.querySelector('[name=form_token]').value";
const IS_IDLE: &str = "!document.querySelector('.working')";

#[test]
fn a_double_click_acts_once_and_shows_its_result() {
    rerun::offline(|| {
        let world = World::new();
        let console = &world.console;
        let mut page = signed_in(console);
        world.detach("j", "hold never");
        page.open("job?id=j").see("running").double_click("Cancel").see("cancelled");
        // The pointer still rests there, and Run again has not taken Cancel's place.
        page.until("document.querySelector('.actions [data-gone]')?.textContent == 'Cancel'");
        page.point_away()
            .double_click("Run again")
            .until("location.search != '?id=j'")
            .see("running");
        assert_eq!(["jobs.start", "jobs.cancel"].map(|it| times_done(console, it)), [2, 1]);
        world.agent.release("never");

        page.open("machine?id=box").double_click("Drain").see("takes no more").see("draining");
        assert_eq!(times_done(console, "machine.drain"), 1);

        page.double_click("Toolchain").until("!!document.querySelector('#report h3')");
        page.reload().until("!!document.querySelector('#report h3')");
        assert_eq!(times_done(console, "scan.toolchain-inventory"), 1);

        page.open("settings")
            .fill("Name", "ci")
            .double_click("Make a token")
            .see("shown only once");
        page.until(IS_IDLE).press("Make a token").see("Fill this in.");
        let secret = page.read("document.querySelector('.secret code').textContent");
        page.press("Sign out owner").sign_in(secret.as_str().unwrap()).see("Sign out ci");
    });
}

#[test]
fn a_slow_reply_shows_at_once_and_a_lost_one_is_fetched_again() {
    rerun::offline(|| {
        let world = World::new();
        let console = &world.console;
        let mut page = signed_in(console);
        page.open("settings").lose_reply().fill("Name", "ci").press("Make a token");
        page.see("The console did not answer").press("Make a token").see("shown only once");
        assert_eq!(times_done(console, "token.added"), 1);

        // Another tab signs in anew, and the next name is typed before the last is answered.
        let form_token = page.until(IS_IDLE).read(FORM_TOKEN);
        page.tab(1).open("").press("Sign out owner").sign_in(&console.token());
        page.tab(0).until(&format!("{FORM_TOKEN} != {form_token}")).hold_replies("/act/");
        page.fill("Name", "bot").press("Make a token").until(IS_WORKING).fill("Name", "next");
        page.release().see("This is the token bot.").until(IS_IDLE);
        assert_eq!(page.read("document.querySelector('[name=name]').value"), "next");

        page.open("new").hold_replies("/act/").fill("Command", "echo once").press("Run");
        page.until(IS_WORKING);
        wait_until("the job", || times_done(console, "jobs.start") == 1);
        page.press("Run").key("Enter").release().see("exit code 0");
        assert_eq!(times_done(console, "jobs.start"), 1);
    });
}

#[test]
fn a_form_from_an_older_page_changes_only_what_was_edited_or_is_refused() {
    rerun::offline(|| {
        let world = World::new();
        let console = &world.console;
        console.cli(&["label", "box", "old"]).ok();
        let mut page = signed_in(console);
        page.open("machine?id=box").fill("Name", "crate").fill("Labels", "old, mine");
        console.cli(&["label", "box", "theirs"]).ok();
        page.see("theirs").press("Save").see("Saved.");
        assert_eq!(machine(console, "crate")["labels"], json!(["mine", "old", "theirs"]));

        page.until(IS_IDLE).fill("Name", "first-tab");
        page.tab(1).open("machine?id=crate").fill("Name", "second-tab").press("Save").see("Saved.");
        page.tab(0).press("Save").see("renamed, revoked or shared meanwhile");
        assert_eq!(page.read("document.querySelector('#manage [name=name]').value"), "first-tab");
        assert_eq!(console.machines()[0]["name"], "second-tab");

        page.open("machine?id=second-tab").hold_replies(r"/machine\?");
        page.tab(1).press("Drain").see("draining");
        page.tab(0).press("Drain").release().see("someone drained the machine");
        assert_eq!(times_done(console, "machine.drain"), 1);
    });
}

#[test]
fn editing_one_setting_of_an_agent_keeps_the_rest() {
    rerun::offline(|| {
        let console = Console::new(&[]);
        let flags = "agent add rev --runtime claude --max-cost 0.125 --max-running 2 --env TEAM=web --system-prompt";
        console.cli(&Vec::from_iter(flags.split(' ').chain(["Be brief.\nCite lines."]))).ok();
        let shown = || console.cli(&["agent", "show", "rev", "--json"]).ok().json();
        let mut expected = shown();
        let mut page = signed_in(&console);
        page.press("Agents").press("Edit").fill("Model", "opus").audit("edit-agent");
        page.press("Save").see("Saved.");
        expected["model"] = json!("opus");
        assert_eq!(shown(), expected);

        page.until(IS_IDLE).fill("Model", "haiku");
        console.cli(&["agent", "add", "rev", "--runtime", "codex", "--replace"]).ok();
        page.see("codex").press("Save").see("someone changed this agent");
        assert_eq!(shown()["model"], json!(null));
    });
}

#[test]
fn what_waits_for_a_machine_or_was_refused_outlasts_a_reload() {
    rerun::offline(|| {
        let mut world = World::new();
        let mut page = signed_in(&world.console);
        world.detach("stubborn", "trap '' TERM; echo ready; hold end");
        world.detach("away", "hold end");
        page.open("job?id=stubborn").until("!!document.getElementById('L1')").press("Cancel");
        page.see("It was told to stop").reload().see("It was told to stop");

        page.open("job?id=away").see("running");
        world.agent.kill();
        page.see("disconnected").press("Cancel").see("It will stop when box hears");
        page.reload().see("It will stop when box hears").audit("cancelling");
        page.press("box").see("this will be shown when it connects").press("Drain");
        page.see("The machine is offline. This will be done").reload().see("asked to drain");
        page.audit("machine-offline");

        world.agent.start();
        page.see("draining")
            .see("There is no checkout")
            .until("!document.getElementById('pending')");
        world.await_status("away", "cancelled");
        world.agent.run(&["drain"]).ok();
        page.press("Take jobs again").see("only they can undo that");
        page.reload().see("tried to let").see("only they can undo that");
        page.press("Activity")
            .choose("Kind", "failed")
            .press("Filter")
            .see("only they can undo that");
        assert_eq!(page.read("document.querySelectorAll('#activity li').length"), 1);
        world.agent.release("end");
    });
}

#[test]
fn a_live_update_leaves_the_pointer_the_focus_the_selection_and_typed_text_alone() {
    rerun::offline(|| {
        let world = World::new();
        let mut page = signed_in(&world.console);
        world.attach(&["--id", "first"], "true").finish().ok();
        world.attach(&["--id", "second"], "false").finish().code(1);
        let place = "document.querySelector('#row-first a').getBoundingClientRect().top";
        page.open("jobs").fill("Search", "half typed");
        page.read("getSelection().selectAllChildren(document.querySelector('#row-second .sub'))");
        page.read("document.querySelector('#row-first a').ariaLabel = 'the first job'");
        let before = page.point_at("the first job").read(place);
        let focus = page.read("document.activeElement.outerHTML");
        for id in ["third", "fourth"] {
            world.detach(id, "true");
        }
        page.until("!!document.getElementById('row-fourth')");
        let moved = page.read(place).as_f64().unwrap() - before.as_f64().unwrap();
        assert!(moved.abs() < 1.0, "the link under the pointer moved by {moved}");
        assert_eq!(page.read("document.activeElement.outerHTML"), focus);
        assert_eq!(page.read("String(getSelection())"), "by owner");
        assert_eq!(page.read("document.querySelector('[name=q]').value"), "half typed");
    });
}
