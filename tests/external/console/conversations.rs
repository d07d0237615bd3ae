//! A conversation's page.

use super::signed_in;
use crate::{coding::with_harness, support::read};

#[test]
fn a_tool_call_of_claude_code_is_approved_and_its_diff_read() {
    with_harness("claude", "jobs.probe_runtimes = true", |harness| {
        let mut page = signed_in(&harness.world.console);
        page.press("Machines")
            .see("claude")
            .press("box")
            .see("no local changes")
            .press("Installed programs");
        page.until("!!document.querySelector('#report table')").audit("machine");
        page.press("Run a job here").choose("Run", "claude").fill("Repository", "app");
        page.tick("In a worktree and branch of its own");
        page.fill("Prompt", "run: echo 2 >> file; echo changed").press("Run");
        page.see("It wants to run this").audit("approval");
        page.press("Usage").press("1 job is waiting for an answer").audit("approvals");
        page.press("Allow").see("Nothing is waiting for your answer");

        let job = harness.cli(&["jobs", "--json"]).ok().json()[0]["id"].take();
        page.open(&format!("job?id={}", job.as_str().unwrap())).see("done: changed");
        page.until("document.querySelector('#changes [data-panel]')?.textContent.includes('+2')");
        page.see("Open a pull request").audit("conversation");
        assert_eq!(read(harness.in_app("file")), "1\n");
        page.fill("Follow-up", "say: once more").press("Continue").see("continues");
        page.until("document.querySelector('.prose')?.textContent.includes('once more')")
            .see("Run again");
        page.fill("Follow-up", "run: touch unwanted").press("Continue").see("It wants to run this");
        page.until("document.querySelector('.ask details:last-of-type').open = true");
        page.fill("The reason for a denial", "not that")
            .key("Control+Enter")
            .see("Denied: ")
            .see("Run again");
        page.fill("Run a command in its folder", "echo 3 > three; cat file").press("Run there");
        page.see("In this turn alone: 1 file").audit("command-in-conversation");
        page.press("Conversations").see("3 turns").audit("conversations");
        page.press("run: echo 2 >> file; echo changed").see("The conversation has gone on");
        page.choose("Permission for the next turn", "read_only");
        page.fill("Follow-up", "say: only reading")
            .press("Continue")
            .see("Read only")
            .see("Run again");
        page.audit("whole-conversation");
        page.press("Usage").see("claude").audit("usage");
        page.press("Machines").press("box").press("Context pressure");
        page.until("!!document.querySelector('#report h3')").audit("scan");
    });
}
