//! The console's pages in a real browser, and the console behind nginx and under systemd.

mod browser;
mod deployed;

use serde_json::json;

use self::browser::Browser;
use crate::{
    coding::with_harness,
    rerun,
    support::{Agent, Console, World, assert_has, counted, read, wait_until},
};

const HOSTILE: &str = "<img src=x onerror=alert(1)>";
const LOG_TEXT: &str = "[...document.querySelectorAll('.lines [id^=L] > span')].map(it => it.textContent + '\\n').join('')";

fn signed_in(console: &Console) -> Browser {
    let mut page = Browser::new(&console.url());
    page.open("").sign_in(&console.token());
    page
}

#[test]
fn a_machine_is_paired_granted_and_given_a_command_in_the_browser() {
    rerun::offline(|| {
        let (console, mut agent) = (Console::new(&[]), Agent::new(""));
        let mut page = Browser::new(&console.url());
        page.open("").audit("sign-in").sign_in(&console.token());
        page.see(&format!("ac-agent install --console {}", console.url())).audit("no-machines");

        let (pairing, code) = agent.ask_to_pair(&console.url(), &[]);
        page.fill("Pairing code", &code).key("Enter").tick("agent.exec.command").audit("pairing");
        page.fill("Labels", "linux, gpu").press("Approve").press("See the machines");
        pairing.finish().ok();
        agent.start();
        page.see("1 of 1 online").see("gpu").audit("machines");

        let script = "echo started; until [ -e $HOME/go ]; do sleep 0.05; done; \
                      printf '\\033[31mred\\033[0m\\n1%%\\r100%%\\n'";
        page.press("New job").fill("Command", script).audit("new-job").press("Run");
        page.until(
            "document.querySelector('#new-job output').textContent.includes('agent.exec.command')",
        );
        page.press("Grants").see("ac-agent policy allow").audit("grants");
        page.tick("agent.exec.command for console");
        wait_until("the grant", || {
            console.machines()[0]["grants"].to_string().contains("agent.exec.command")
        });

        page.press("New job").fill("Command", script).press("Run");
        page.until(&format!("{LOG_TEXT} == 'started\\n'"));
        agent.write("go", "");
        page.see("exit code 0").until(&format!("{LOG_TEXT} == 'started\\nred\\n100%\\n'"));
        assert_eq!(page.read("document.querySelector('.lines .fg1').textContent"), "red");
        let first = page.audit("job").read("location.href");
        page.press("Run again").until(&format!("location.href != {first}")).see("exit code 0");
        page.press("Jobs").until("document.querySelectorAll('#jobs tbody tr').length == 3");
        page.audit("jobs").press("Activity").see("agent.exec.command").audit("activity");

        page.press("Settings").fill("Name", "guest").choose("Role", "viewer").press("Make a token");
        page.see("This is shown once").audit("settings");
        let token = page.read("document.querySelector('output code').textContent");
        page.press("Sign out owner").sign_in(token.as_str().unwrap()).see("1 of 1 online");
        assert_eq!(
            page.read("document.querySelector('a[href=new], a[href=settings]')"),
            json!(null)
        );
    });
}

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

#[test]
fn a_tool_call_of_claude_code_is_approved_and_its_diff_read() {
    with_harness("claude", "jobs.probe_runtimes = true", |harness| {
        let mut page = signed_in(&harness.world.console);
        page.see("claude").press("box").see("clean").press("Pull").press("Preflight");
        page.until("!!document.querySelector('#report table')").audit("machine");
        page.press("Run a job here").choose("Run", "claude").fill("Repository", "app");
        page.tick("In a worktree and branch of its own");
        page.fill("Prompt", "run: echo 2 >> file; echo changed").press("Run");
        page.see("It wants to run this").audit("approval");
        page.press("Usage").press("1 job is waiting for an answer").audit("approvals");
        page.press("Allow").see("Nothing is waiting");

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
            .see("read_only")
            .see("Run again");
        page.audit("whole-conversation");
        page.press("Usage").see("claude").audit("usage");
        page.press("Machines").press("box").press("Context pressure");
        page.until("!!document.querySelector('#report h3')").audit("scan");
    });
}

#[test]
fn an_agent_is_saved_given_a_skill_and_run_in_the_browser() {
    with_harness("claude", "jobs.probe_runtimes = true", |harness| {
        let skill = format!("---\nname: lint\ndescription: Finds {HOSTILE}\n---\n");
        harness.world.agent.write("repos/app/.agents/skills/lint/SKILL.md", skill);
        let mut page = signed_in(&harness.world.console);
        page.see("claude").press("Agents").see("None yet.").audit("no-agents");
        page.fill("Name", "Reviewer").fill("Runtime", "claude").fill("System prompt", HOSTILE);
        page.press("Save").see("Saved.").press("Skills").see("Nothing is bound on box");
        page.see(&format!("Finds {HOSTILE}")).press("Bind").see("Unbind");
        page.until("!!document.querySelector('#skill-list .badge')").audit("agents");
        let shown = || harness.cli(&["agent", "show", "reviewer", "--json"]).ok().json();
        assert_eq!(shown()["machines"][0]["skills"], json!([{ "repo": "app", "name": "lint" }]));
        page.press("Unbind").see("Nothing is bound on box");
        page.fill("A skill by name", "app/gone").press("Bind by name");
        page.see("Bound, but not on the machine: app/gone");

        page.press("New job").choose("Agent", "reviewer").fill("Prompt", "say: looks good");
        page.audit("new-agent-job").press("Run").see("Run again").audit("agent-job");
        let job = harness.cli(&["jobs", "--json"]).ok().json()[0].take();
        assert_eq!(
            [&job["agent"], &job["permission"], &job["status"]],
            ["reviewer", "read_only", "done"]
        );
        page.press("reviewer").press("Remove").see("None yet.");
    });
}

#[test]
fn hostile_markup_in_names_logs_and_markdown_is_shown_as_text() {
    with_harness("claude", "", |harness| {
        let (console, other) =
            (&harness.world.console, Agent::new(&format!("machine = '{HOSTILE}'")));
        let mut page = signed_in(console);
        let mut check = |name: &str, path: &str, place: &str| {
            page.open(path).until(&format!(
                "document.querySelector('{place}').innerText.includes('{HOSTILE}')"
            ));
            let planted =
                "document.querySelectorAll('main :is(img, script, [href^=javascript])').length";
            assert_eq!(page.read(planted), 0, "in {name}");
            page.audit(name).read("document.querySelector('main').innerHTML")
        };
        let (pairing, code) = other.ask_to_pair(&console.url(), &[]);
        check("hostile-pairing", &format!("device?user_code={code}"), "main");
        console.cli(&["approve", &code]).ok();
        pairing.finish().ok();
        check("hostile-machines", "", "main");

        harness.world.attach(&["--id", "log"], &format!("echo '{HOSTILE}'")).finish().ok();
        check("hostile-log", "job?id=log", ".lines");
        check("hostile-jobs", "jobs", "#jobs");
        let answer = format!(
            "say: **bold** {HOSTILE} <script>alert(2)</script> [a](javascript:alert(3)) ![b](http://other.invalid/b.png)"
        );
        harness.run("talk", "", &answer).ok();
        assert_has(
            check("hostile-markdown", "job?id=talk", ".prose").to_string(),
            "<strong>bold</strong>",
        );
    });
}

#[test]
fn a_sign_in_link_waits_for_its_button_unless_up_opened_it() {
    rerun::offline(|| {
        let console = Console::new(&[]);
        console.cli(&["token", "add", "guest", "--role", "viewer"]).ok();
        let link = |flags: &[&str]| {
            let printed = console.cli(&[&["login"], flags].concat()).ok().out();
            printed.trim().rsplit_once('/').unwrap().1.to_owned()
        };
        let mut page = Browser::new(&console.url());
        page.open(&link(&[])).see("signs you in as owner").audit("sign-in-link");
        page.press("Sign in").press("Sign out owner").see("enter your token");
        page.open(&format!("{}#now", link(&["--as", "guest"]))).audit("guest-link");
        page.see("signs you in as guest").press("Sign in").see("Sign out guest");
        page.open(&format!("{}#now", link(&[]))).see("Sign out owner").audit("signed-in");
    });
}
