//! A conversation's page: its thread, its approvals and its changes.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};

use super::{
    Browser, HOSTILE, IS_IDLE,
    scripted::{ask, request, say, spend, tool, with_scripted},
    signed_in, times_done,
};
use crate::{
    coding::with_harness,
    support::{World, assert_has, read, wait_until},
};

const MESSAGES: &str = "[...document.querySelectorAll('.said:not(.queued) .words')].map(it => it.textContent).join('|')";
const TYPED: &str = "document.getElementById('message').value";
const IS_AT_END: &str = "document.documentElement.scrollHeight - scrollY - innerHeight < 2";

fn status_is(status: &str) -> String {
    format!("document.getElementById('chat-status')?.textContent == '{status}'")
}

/// Whether the middle of an element is on screen, with nothing over it.
fn is_in_view(selector: &str) -> String {
    format!(
        "(it => {{ const {{ x, y, width, height }} = it.getBoundingClientRect();
            return it.contains(document.elementFromPoint(x + width / 2, y + height / 2)) }})(document.querySelector('{selector}'))"
    )
}

fn command(text: &str) -> Value {
    json!({ "command": text })
}

#[test]
fn an_edit_and_a_command_of_claude_code_are_approved_and_their_diff_read() {
    with_harness("claude", "jobs.probe_runtimes = true", |harness| {
        let mut page = signed_in(&harness.world.console);
        page.press("Machines").see("claude").press("box").press("Run a job here");
        page.choose("Run", "claude").fill("Repository", "app");
        page.tick("In a worktree and branch of its own");
        page.fill("Prompt", "write: notes.txt first line").press("Run");
        let added = "document.querySelector('.ask .added code')?.textContent == 'first line'";
        page.see("It wants to make this change").until(added);
        page.press("Usage").press("1 job is waiting for an answer").until(added).audit("approvals");
        page.press("Allow")
            .point_away()
            .press("Conversations")
            .press("write: notes.txt first line");
        page.see("Changed 1 file");

        let edit = json!({ "file_path": "notes.txt", "old_string": "first", "new_string": "only" });
        page.fill("Message", &format!("tool: Edit {edit}")).press("Send");
        page.until("document.querySelector('.ask .diff')?.innerText == 'first\\nonly'");
        page.tab_to("Allow")
            .key("Enter")
            .until("document.querySelectorAll('.changed').length == 2");
        page.fill("Message", "run: touch unwanted").press("Send").see("It wants to run this");
        page.tab_to("Give a reason").key("Enter").fill("The reason for a denial", "not that");
        page.key("Control+Enter").see("Denied: ").until(&status_is("done"));
        page.choose("Permission for the next turn", "read_only");
        page.fill("Message", "say: only reading").press("Send");
        page.until(
            "[...document.querySelectorAll('.facts')].at(3)?.textContent.includes('Read only')",
        );
        page.until(&status_is("done")).press("Changes").see("only line");
        assert_eq!(read(harness.in_app("file")), "1\n");
        page.press("Conversations").see("4 turns").audit("conversations");
        page.press("Usage").see("claude").audit("usage");
        page.press("Machines").press("box").press("Context pressure");
        page.until("!!document.querySelector('#report h3')").audit("scan");
    });
}

#[test]
fn a_thread_has_every_turn_and_command_with_readable_tool_calls() {
    with_scripted(|machine, page| {
        let source = "pub fn delay(attempt: u32) -> Duration {\n    BASE * 2u32.pow(attempt)\n}";
        let capped = source.replace("BASE * 2u32.pow(attempt)", "let factor = 2u32.saturating_pow(attempt);\n    BASE.saturating_mul(factor).min(MAX_DELAY)");
        let failure = "test retry::long_outage ... FAILED\nattempt to multiply with overflow\n";
        machine.start("fix", "Uploads crash after a long outage. Find out why, and fix it.", &[
            say("I'll run the tests first, and then read the retry code."),
            tool("1", "Bash", json!({ "command": "cargo test retry", "run_in_background": false }), failure),
            tool("2", "Read", json!({ "file_path": "src/retry.rs" }), &format!("{source}\n").repeat(40)),
            say("The delay doubles with **no upper limit**, so `2u32.pow(attempt)` overflows on the 32nd try."),
            spend(2900),
            ask("Edit", json!({ "file_path": "src/retry.rs", "old_string": source, "new_string": capped })),
            format!("mkdir src; echo '{capped}' > src/retry.rs"),
            tool("3", "mcp__tracker__add_note", json!({ "issueId": 7, "note": { "text": HOSTILE } }), ""),
            say("## Fixed\n\n- The delay is capped at `MAX_DELAY`.\n- All 14 tests pass.\n\n| Try | Delay |\n|-|-|\n| 1 | 2 s |\n| 40 | 5 min |"),
        ]);
        page.open("job?id=fix").see("Allow").see("let factor").audit("conversation-approval");
        page.press("Allow").point_away().see("All 14 tests pass.").until(&status_is("done"));
        page.press("cargo test retry").see("attempt to multiply").see("Run in background");
        // A large call is not in the page until it is unfolded.
        let large = "!!document.querySelector('.stored .result')";
        assert_eq!(page.read(large), false);
        page.key("Tab").key("Tab").key("Enter").until(large);
        page.press("tracker: add note").see("Note › Text").see(HOSTILE);
        assert_eq!(page.read("/[{]\"|_/.test(document.querySelector('.fields').innerText)"), false);

        page.press("Run a command").fill("A command to run in its folder", "seq 30; touch extra");
        page.double_click("Run").see("exit code 0").see("All 30 lines").press("Run a command");
        machine.script(&[say("It is in the changelog now."), spend(400)]);
        page.fill("Message", "Update the changelog")
            .double_click("Send")
            .see("in the changelog now");
        page.until(&status_is("done")).audit("conversation");
        assert_eq!(times_done(&machine.world.console, "jobs.start"), 3);
        assert_has(
            page.read("document.getElementById('cost').textContent").to_string(),
            "~$0.0495",
        );
        page.point_away().press("All 30 lines").see("It belongs to").press("a conversation");
        page.until(&is_in_view(".ran"));
    });
}

#[test]
fn messages_are_sent_during_and_after_a_turn_and_no_typed_text_is_lost() {
    with_scripted(|machine, page| {
        machine.start("j", "start", &[say("working"), "hold go".into()]);
        page.resize(390).open("conversation?id=j").see("working").read("window.stayed = true");
        page.until(&is_in_view("#message")).press("Send").see("Type a message first.");
        // The second is typed and sent while the first is still on its way.
        page.hold_replies("/act/").fill("Message", "one").key("Control+Enter");
        // With a mouse, Enter alone sends.
        page.read("!!(window.matchMedia = () => ({ matches: false }))");
        page.type_text("two").key("Enter").release();
        page.until(&format!("{MESSAGES} == 'start|one|two' && {TYPED} == '' && {IS_IDLE}"));

        page.fill("Message", "three");
        machine.world.agent.release("go");
        page.until(&status_is("done")).until(&format!("{TYPED} == 'three' && window.stayed"));
        machine.script(&[say("again"), "await_answer".into()]);
        page.reload().until(&format!("{TYPED} == 'three'")).read("window.stayed = true");
        // By the second press the turn runs, and the box would send a follow-up.
        page.lose_reply().press("Send").see("The console did not answer").see("again");
        page.press("Send").until(&format!("{MESSAGES} == 'start|one|two|three'"));
        page.until(&format!("{TYPED} == '' && window.stayed"));

        machine.world.agent.kill();
        machine.world.console.await_online(false);
        page.fill("Message", "four").press("Send").see("Waiting for box");
        page.reload().see("Waiting for box").until(&format!("{TYPED} == ''"));
        machine.world.agent.start();
        page.until(&format!("{MESSAGES} == 'start|one|two|three|four'"));
        page.double_click("Cancel").until(&status_is("cancelled"));
        assert_eq!(times_done(&machine.world.console, "jobs.start"), 2);
    });
}

#[test]
fn a_second_tap_on_allow_does_not_allow_the_other_request() {
    with_scripted(|machine, page| {
        let tap_twice = |page: &mut Browser| {
            page.until("document.querySelectorAll('.ask form .primary').length == 2").tap("Allow");
            // The user's own pause, in which the first request goes.
            sleep(Duration::from_millis(1500));
            page.tap_again().until(IS_IDLE);
        };
        machine.start("a", "first", &[ask("Bash", command("echo a"))]);
        machine.start("b", "second", &[ask("Bash", command("rm b"))]);
        tap_twice(page.resize(390).open(""));
        machine.world.await_status("a", "done");
        assert_eq!(times_done(&machine.world.console, "jobs.answer"), 1);

        let both = [
            request("Bash", command("echo c")),
            ask("Bash", command("rm d")),
            "await_answer".into(),
        ];
        machine.start("c", "third", &both);
        tap_twice(page.open("job?id=c"));
        page.see("Allowed: Bash echo c");
        assert_eq!(times_done(&machine.world.console, "jobs.answer"), 2);
    });
}

#[test]
fn an_answer_waits_for_an_offline_machine_and_counts_once_from_two_tabs() {
    with_scripted(|machine, page| {
        machine.start("j", "go", &[ask("Bash", command("echo 1")), ask("Bash", command("echo 2"))]);
        page.tab(1).open("job?id=j").see("Allow").hold_replies("job\\?id=j");
        machine.world.agent.kill();
        machine.world.console.await_online(false);
        page.tab(0).open("job?id=j").press("Allow").see("waiting for the machine");
        page.reload().see("asked to allow").audit("answer-waits");
        assert_eq!(page.read("document.querySelector('.ask button')"), json!(null));
        page.tab(1).press("Deny").release().see("answered already");
        machine.world.agent.start();
        page.tab(0).see("Allowed: Bash echo 1").see("echo 2");
        assert_eq!(machine.answers()[0]["behavior"], "allow");
        assert_eq!(times_done(&machine.world.console, "jobs.answer"), 1);

        machine.world.agent.run(&["policy", "set", "max_permission", "read_only"]).ok();
        page.press("Allow").until("!!document.querySelector('.ask output.bad')");
        page.reload().see("tried to allow").press("Activity").see("tried to allow a request");
        assert_eq!(page.read("document.getElementById('activity').innerText.includes('{')"), false);
    });
}

#[test]
fn an_approval_can_be_allowed_however_much_follows_it() {
    with_scripted(|machine, page| {
        let flood = format!("for n in $(seq 300); do {} done", say(&"word ".repeat(2000)));
        let end = tool("1", "Bash", command("the last call"), "");
        let script = [request("Bash", command("echo early")), flood, end, "await_answer".into()];
        machine.start("j", "go", &script);
        page.open("job?id=j").see("the last call").open("").press("Allow");
        machine.world.await_status("j", "done");
        assert!(machine.world.console.stored_logs() > 5 << 19);
        assert_eq!(machine.answers()[0]["behavior"], "allow");
    });
}

#[test]
fn a_question_is_reached_from_its_notice_on_a_phone_and_takes_no_empty_answer() {
    with_scripted(|machine, page| {
        let options = json!([{ "label": "Postgres", "description": "As in production" }, { "label": "SQLite" }]);
        let which = json!({ "questions": [{ "question": "Which database?", "options": options }] });
        let why = json!({ "questions": [{ "question": "Why?" }] });
        page.open("usage").read("Object.defineProperty(document, 'hidden', { value: true }) && 1");
        let long = say(&"A long answer.\n\n".repeat(80));
        machine.start(
            "j",
            "go",
            &[long, ask("AskUserQuestion", why), ask("AskUserQuestion", which)],
        );
        page.until("document.title.startsWith('(1)')");

        let console = &machine.world.console;
        page.press("Sign out owner").see("enter your token").resize(390);
        page.open("job?id=j").sign_in(&console.token());
        page.until(&is_in_view(".ask .primary")).until(&is_in_view("#message"));
        page.fill("Your answer", " ").press("Answer").see("Type an answer, or decline.");
        console
            .cli(&["answer", "j", "--allow", "--text", " "])
            .fails(1, "needs an answer in words");
        page.fill("Your answer", "Speed").press("Answer").point_away().see("Which database?");
        page.audit("question").press("SQLite").until(&status_is("done"));
        let answers = Vec::from_iter(
            machine.answers().iter().map(|it| it["updatedInput"]["answers"].clone()),
        );
        assert_eq!(answers, [json!({ "Why?": "Speed" }), json!({ "Which database?": "SQLite" })]);
    });
}

#[test]
fn every_changed_file_can_be_read_offline_and_a_comment_on_a_line_is_the_next_prompt() {
    with_scripted(|machine, page| {
        let files = "seq 6000 > big; echo crème > 'café ü.txt'; printf 'a\\nb\\nc\\n' > last; echo new > file";
        machine.start("j", "Add the files", &[files.into(), "hold go".into()]);
        page.open("conversation?id=j").press("Changes").see("No changes yet.").audit("no-changes");
        machine.world.agent.release("go");
        page.see("crème");
        machine.next_turn("j", "k", "One more", &["echo later > more".into()]);
        for stored in ["j/diff", "k/diff", "k/diff?scope=turn"] {
            let get =
                || machine.world.console.operator().send("GET", &format!("jobs/{stored}"), "");
            wait_until("the patch", || get().unwrap().status == 200);
        }
        machine.world.agent.kill();
        machine.world.console.await_online(false);

        let list =
            "[...document.querySelectorAll('.file-list li')].map(it => it.textContent).join()";
        let all = format!("{list} == 'big+6,000 −0,café ü.txt+1 −0,file+1 −1,last+3 −0,more+1 −0'");
        page.reload().until(&all).audit("changes");
        page.choose("Which changes", "k").until(&format!("{list} == 'more+1 −0'"));
        page.reload()
            .until(&format!("{list} == 'more+1 −0'"))
            .choose("Which changes", "")
            .until(&all);
        page.press("big").point_away().until(
            "document.querySelector('#file-1 .stored:empty')?.scrollIntoView(), !!document.querySelector('[aria-label$=\" 6000\"]')",
        );
        page.read("document.getElementById('file-1').open = false");

        machine.world.agent.start();
        page.double_click("Comment on line 1").type_text("Why French?");
        page.tap("Comment on line 3").type_text("Drop this.");
        page.read("document.querySelector('#file-4 summary').focus()");
        page.key("Tab").key("ArrowDown").key("Enter").type_text("Keep this.").key("Control+Enter");
        let prompt = "In café ü.txt, line 1:\n> crème\nWhy French?\n\nIn last, line 3:\n> c\nDrop this.\n\nIn last, line 2:\n> b\nKeep this.";
        page.until(&format!("{MESSAGES}.endsWith({})", json!(prompt))).until(&status_is("done"));
    });
}

#[test]
fn a_pull_requests_link_outlasts_a_reload_and_its_failure_is_a_sentence() {
    with_scripted(|machine, page| {
        let World { agent, console } = &machine.world;
        let link =
            "document.querySelector('#pull-request a')?.href == 'https://forge.invalid/pull/7'";
        machine.start("j", "Add a file", &["echo 1 > one".into()]);
        agent.fake("gh", "echo the forge is down >&2; exit 1");
        page.open("job?id=j").press("Changed 1 file +1 −0 Review").press("all changes");
        page.press("Open a pull request").see("the forge is down");
        page.press("Activity").see("tried to push").see("the forge is down").back();
        agent.fake("gh", "echo https://forge.invalid/pull/7");
        page.double_click("Open a pull request").until(link).reload().until(link);
        page.press("Messages").until(link).until(&is_in_view("#pull-request a"));
        assert_eq!(times_done(console, "jobs.publish"), 2);

        console
            .cli(&[
                "run",
                "box",
                "--repo",
                "app",
                "--worktree",
                "--id",
                "own",
                "--",
                "touch",
                "two",
            ])
            .ok();
        page.open("job?id=own").press("Open a pull request").until(link).reload().until(link);
        page.see("Update the pull request").see("no lines of text").audit("command-changes");
    });
}

#[test]
fn a_long_thread_opens_at_its_end_follows_it_and_keeps_the_readers_place() {
    with_scripted(|machine, page| {
        let step = |n: u32| {
            say(&format!("Step {n}.")) + &tool(&n.to_string(), "Bash", command("true"), "ok")
        };
        let steps = |range: std::ops::Range<u32>| range.map(step).collect::<String>();
        machine.start("j", "The first turn", &[say("The first answer")]);
        machine.world.await_status("j", "done");
        let hold = |name| format!("hold {name}");
        let script =
            [steps(0..1700), hold("a"), steps(1700..1710), hold("b"), steps(1710..1790), hold("c")];
        machine.next_turn("j", "k", "The long turn", &script);
        page.open("conversation?id=j").see("Step 1699.").reload().until(IS_AT_END);
        let bytes = page.read("fetch(location.href).then(it => it.text()).then(it => it.length)");
        assert!(bytes.as_u64().unwrap() < 60_000, "{bytes}");
        machine.world.agent.release("a");
        page.see("Step 1709.").until(IS_AT_END);

        page.read("scrollTo(0, 300)");
        page.see("Jump to the latest").until("location.hash != ''");
        let place = "document.querySelector(location.hash).getBoundingClientRect().top";
        let before = page.read(place);
        machine.world.agent.release("b");
        assert_eq!(page.see("Step 1789.").read(place), before);
        page.reload().until(&format!("{place} > 0 && {place} < 200"));
        page.press("Jump to the latest").until(IS_AT_END).until("location.search == '?id=j'");

        page.point_away().until("!document.body.textContent.includes('Step 1700.')");
        page.press("Earlier messages").see("Step 1729.").reload().see("Step 1670.");
        page.keyboard_only().press("Later messages").see("Step 1730.").back().see("Step 1670.");
        page.open("job?id=j").until(&is_in_view("#turn-j .said")).see("Later messages");
        page.press("Jump to the latest").see("Step 1789.").press("Earlier messages");
        page.see("Later messages");
        machine.world.agent.release("c");
    });
}
