//! Every task, by keyboard alone. The logs' and conversations' own tests have their special keys.

use serde_json::json;

use super::{
    Browser, IS_IDLE, join, machine,
    scripted::{ask, say, spend, tool, with_scripted},
    signed_in, times_done,
};
use crate::{
    rerun,
    support::{Agent, Console, Origin, World, wait_until},
};

#[test]
fn a_machine_is_paired_used_and_removed_by_keyboard() {
    rerun::offline(|| {
        let (console, mut agent) = (Console::new(&[]), Agent::new(""));
        let (pairing, code) = agent.ask_to_pair(&console.url(), &[]);
        let mut page = Browser::new(&console.url());
        page.open("").tab_to("Token").type_text(&console.token()).key("Enter");
        page.tab_to("Pairing code").type_text(&code).key("Enter");
        page.tab_to("Run any command").key("Space").tab_to("Approve").key("Enter").see("Approved.");
        pairing.finish().ok();
        agent.start();

        page.see("1 of 1 online").tab_to("box").key("Enter").tab_to("Change access").key("Enter");
        page.tab_to("Run any command: This console").key("Space").see("Saved for box.");
        page.tab_to("New job")
            .key("Enter")
            .tab_to("Command")
            .type_text("sleep 600")
            .key("Control+Enter");
        page.see("running").tab_to("Cancel").key("Enter").key("Enter").see("Run again");
        assert_eq!(page.read("document.activeElement.className"), "actions");
        assert_eq!(times_done(&console, "jobs.start"), 1);

        page.tab_to("box")
            .key("Enter")
            .tab_to("Labels")
            .type_text("gpu")
            .key("Enter")
            .see("Saved.");
        wait_until("the label", || machine(&console, "box")["labels"][0] == "gpu");
        for action in ["Revoke this machine", "Remove this machine"] {
            page.tab_to(action).key("Enter").until("!!document.querySelector('dialog[open]')");
            page.key("Tab").key("Enter");
        }
        page.see("Add your first machine");
    });
}

#[test]
fn a_machine_and_its_access_are_managed_by_keyboard() {
    rerun::offline(|| {
        let world = World::with("policy.allow = ['agent.exec.command', 'agent.tools.schedule']");
        let console = &world.console;
        Origin::new(&world.agent).clone_as("app");
        let mut page = signed_in(console);
        page.keyboard_only().open("machine?id=box").press("Skip to the content").key("Tab");
        assert_eq!(page.read("document.activeElement.textContent"), "Drain");
        let forbidden = page.read("document.querySelector('#forbidden summary').textContent");
        page.press(forbidden.as_str().unwrap()).see("policy allow agent.update").key("Enter");
        page.see("None yet. A schedule").see("no local changes").audit("machine-new");
        page.press("Drain").see("takes no more").press("Take jobs again").see("takes jobs again");
        page.press("Fetch").see("Fetched app.").press("Pull").see("Pulled app.");

        page.press("Add a schedule").fill("Name", "Nightly").fill("Command", "true");
        page.fill("Every (minutes)", "600").audit("add-schedule").press("Add").see("is added");
        page.press("Run now").see("Started Nightly.").press("Pause").see("Paused Nightly.");
        page.press("Resume").see("Resumed Nightly.").confirm("Remove").see("Removed Nightly.");
        page.press("Installed programs").until("!!document.querySelector('#report h3')");
        page.audit("installed-programs");
        page.fill("Upgrade to version", "9.0.0").key("Enter");
        page.until("!!document.querySelector('#manage .bad, #manage .error')");
        page.fill("Name", "crate").key("Enter").see("Saved.");
        page.press("Revoke this machine").see("Revoke crate?").key("Escape");
        page.until("document.activeElement.textContent == 'Revoke this machine'");

        page.press("Change access").fill("Plugin's name", "ci").key("Enter");
        page.tick("Run any command: ci").see("Saved for crate.").audit("access-plugin");
        assert_eq!(machine(console, "crate")["grants"]["ci"], json!(["agent.exec.command"]));

        let applicant = Agent::new("machine = 'laptop'");
        let (pairing, code) = applicant.ask_to_pair(&console.url(), &[]);
        page.press("Machines").press("Add a machine").press("Copy");
        page.until("!!document.querySelector('#toast.shown')");
        page.fill("Pairing code", &code).key("Enter");
        page.choose("Pair it as", machine(console, "crate")["id"].as_str().unwrap());
        page.see("It takes over the name").audit("pairing-again").press("Deny").see("Denied.");
        pairing.finish().fails(1, "denied");
    });
}

#[test]
fn settings_and_agents_are_managed_by_keyboard() {
    rerun::offline(|| {
        let world = World::new();
        let console = &world.console;
        let skill =
            "---\nname: lint\ndescription: Runs the linters, and fixes what they find\n---\n";
        Origin::new(&world.agent).clone_as("app");
        world.agent.write("repos/app/.agents/skills/lint/SKILL.md", skill);
        let mut page = signed_in(console);
        page.keyboard_only().press("Settings").audit("settings-new");
        page.fill("Name", "ci").choose("Role", "viewer").fill("Lasts, in days", "90");
        page.press("Make a token").see("This is the token ci.").see("in 90 days").until(IS_IDLE);
        // The console has no page there, so the delivery fails.
        page.fill("Name", "team-chat").choose("Kind", "webhook");
        page.fill("URL", &format!("{}/hook", console.url())).fill("Events", "approval, job.failed");
        page.press("Add")
            .see("Added.")
            .press("Test")
            .until("!!document.querySelector('#toast.bad')");
        page.audit("settings-full").press("Dismiss");
        page.until("!document.querySelector('#toast.shown')");
        page.confirm("Remove").see("Removed team-chat.").press("Make an enrolment token");
        page.until("document.querySelectorAll('main .secret').length == 2");
        page.confirm("Revoke all enrolment tokens").see("All enrolment tokens are revoked.");
        page.confirm("Revoke").see("Revoked ci.");

        page.press("Agents").fill("Name", "reviewer").fill("Coding agent", "claude");
        page.choose("Permission", "read_only").fill("System prompt", "Review for correctness.");
        page.press("Limits and variables")
            .fill("Daily budget in dollars", "5")
            .press("Save")
            .see("Saved.");
        page.press("Edit").see("Edit reviewer").fill("Model", "opus").key("Enter").see("Saved.");
        page.press("Leave it as it is").press("Skills").press("Bind").see("Unbind");
        page.press("Its system prompt").audit("agent-skills");
        page.press("Unbind").see("Nothing is bound").fill("A skill by name", "app/lint");
        page.key("Enter").see("Unbind").confirm("Remove").see("No agent is saved yet.");

        page.tab(1).open("").press("Sign out owner").see("enter your token");
        page.tab(0).press("Sign in again").sign_in(&console.token());
    });
}

#[test]
fn jobs_are_started_found_and_read_by_keyboard() {
    rerun::offline(|| {
        let world = World::new();
        let console = &world.console;
        let _runner = join(console, "build-01", "");
        drop(join(console, "annas-laptop", ""));
        for (name, label) in [("box", "linux"), ("build-01", "linux"), ("build-01", "gpu")] {
            console.cli(&["label", name, label]).ok();
        }
        wait_until("the laptop to leave", || machine(console, "annas-laptop")["online"] == false);
        let script = r"echo '--- Fetch'; seq 3; echo '--- Build'; printf '%05000d\n' 0; echo '+++ Test'; seq 99; exit 1";
        world.attach(&["--id", "j"], script).finish().code(1);
        let mut page = signed_in(console);
        page.keyboard_only().press("Machines").audit("machines-full").press("gpu");
        page.until("document.querySelectorAll('#machines tbody tr').length == 1");
        page.fill("Search", "none").key("Enter").see("No machine matches.");

        page.press("New job").choose("Machine", "*").fill("Labels", "linux");
        page.tick("On every one that matches").see("2 machines").fill("Command", "true");
        page.press("Limits").fill("Timeout in minutes", "5").audit("new-run").press("Run");
        page.see("Ran on 2 of 2").press("2 done").until("location.search.includes('status=done')");
        page.press("build-01").see("It printed nothing.").audit("empty-log");

        page.press("Jobs").choose("Status", "failed").press("Filter");
        page.until("document.querySelectorAll('#jobs tbody tr').length == 1").open("job?id=j");
        page.press("Top").press("Fetch 3 lines").until("!!document.getElementById('L2')");
        page.press("Expand all").press("Show 1,000 more characters");
        page.until("!document.querySelector('.cut')").press("Collapse all");
        page.until("!document.getElementById('L2')").fill("Search the log", "9");
        page.press("Next match").see("1 of 19").press("Previous match").see("19 of 19");
        page.press("End").until("location.hash == ''").tab_to("Download");
        page.tab_to("Lines of output").key("n").see("1 of 19").key("/");
        assert_eq!(page.read("document.activeElement.type"), "search");
        page.press("Run again").until("!location.search.includes('id=j&')").see("exit code 1");

        for _ in 0..50 {
            console.operator().send("POST", "enrolments/revoke", "{}").unwrap();
        }
        page.press("Activity").press("Next page").press("First page");
        page.fill("Who", "nobody").choose("Kind", "jobs").press("Filter").see("Nothing matches.");
        page.audit("no-activity");
    });
}

#[test]
fn a_conversation_is_answered_steered_and_published_by_keyboard() {
    with_scripted(|machine, page| {
        let plan = "## Plan\n\n1. Cap the delay.\n2. Add a test, as in [the guide].\n\n[the guide]: https://docs.invalid/tests";
        let options = json!([{ "label": "5 minutes" }, { "label": "1 hour" }]);
        let info = json!({ "status": "allowed", "rateLimitType": "five_hour", "utilization": 0.62, "resetsAt": 4_000_000_000_u64 });
        let limit = json!({ "type": "rate_limit_event", "rate_limit_info": info });
        let question = |text: &str| {
            let questions = json!({ "questions": [{ "question": text, "options": options }] });
            ask("AskUserQuestion", questions)
        };
        machine.start(
            "j",
            "Cap the retry delay",
            &[
                tool("1", "Bash", json!({ "command": "cargo test" }), "14 passed"),
                ask("ExitPlanMode", json!({ "plan": plan })),
                ask("Bash", json!({ "command": "git push --force" })),
                question("How long at most?"),
                question("And at least?"),
                question("And for downloads?"),
                "echo 'const MAX_DELAY: u64 = 300;' > retry.rs".into(),
                spend(900),
                format!("echo '{limit}'"),
                say("The delay is capped."),
            ],
        );
        page.keyboard_only().open("").see("[the guide]: https").audit("home-waiting");
        assert_eq!(page.read("document.getElementById('unfinished')"), json!(null));
        page.press("Jobs").press("1 job is waiting for an answer").press("Cap the retry delay");
        page.press("cargo test").see("14 passed").press("Its exact text").see("## Plan");
        page.audit("plan")
            .press("Allow")
            .until("document.querySelector('.ask > pre')?.textContent == 'git push --force'");
        page.press("Deny").see("How long");
        page.press("needs an answer").see("Coding agent").audit("choices");
        page.press("1 hour").see("And at least?").fill("Your answer", "2 s").press("Answer");
        page.see("And for downloads?").press("Decline").see("The delay is capped.");
        let allowed = Vec::from_iter(machine.answers().iter().map(|it| it["behavior"] == "allow"));
        assert_eq!(allowed, [true, false, true, true, false]);

        page.press("Changed 1 file +1 −0 Review").see("MAX_DELAY").choose("Which changes", "");
        page.fill("Title", "Cap the delay").tick("Draft").press("Open a pull request");
        page.see("Pushed.").press("Home").see("Pull request").audit("home-finished").back();
        page.press("retry.rs").press("Comment on line 1").type_text("Why 300?");
        machine.script(&[say(&"It is five minutes.\n\n".repeat(40)), "await_answer".into()]);
        page.choose("Permission for the next turn", "read_only").press("Send").see("five minutes");
        page.press("Run a command").fill("A command to run in its folder", "ls").key("Enter");
        page.press("Take back").see("cancelled").tab_to("Message").read("scrollTo(0, 0)");
        // Tabbing through the thread would scroll to its end, where there is no such button.
        page.see("Jump to the latest").key("Shift+Tab").press("Jump to the latest").press("Cancel");
        page.until("document.getElementById('chat-status').textContent == 'cancelled'");

        page.press("Usage").see("Provider limits").audit("usage-limits");
        page.press("7 days").until("location.search == '?days=7'").press("Tokens");
        page.choose("Machine", "box").press("Filter").press("Clear");
        page.until("location.search == '?chart=tokens&days=7'");
    });
}
