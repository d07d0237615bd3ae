//! The console's pages in a real browser, and the console behind nginx and under systemd.

mod actions;
mod browser;
mod conversations;
mod deployed;
mod inputs;
mod keyboard;
mod logs;
mod machines;
mod navigation;
mod scripted;
mod team;
mod terminal;
mod usage;

use serde_json::{Value, json};

use self::browser::Browser;
use crate::{
    coding::with_harness,
    rerun,
    support::{Agent, Console, assert_has, wait_until},
};

const HOSTILE: &str = "<img src=x onerror=alert(1)>";
const IS_IDLE: &str = "!document.querySelector('form[aria-busy]')";
const LOG_TEXT: &str = "[...document.querySelectorAll('.lines [id^=L] > span')].map(it => it.textContent + '\\n').join('')";

fn signed_in(console: &Console) -> Browser {
    let mut page = Browser::new(&console.url());
    page.open("").sign_in(&console.token());
    page
}

/// Pairs a further machine, and connects it.
pub fn join(console: &Console, name: &str, settings: &str) -> Agent {
    let mut agent = Agent::new(&format!("machine = '{name}'\n{settings}"));
    agent.enrol(console, &console.url(), &[]).ok();
    agent.start();
    agent.await_link("connected");
    agent
}

fn machine(console: &Console, name: &str) -> Value {
    console.operator().get(&format!("machines/{name}")).json()
}

/// How often the activity has this action.
fn times_done(console: &Console, what: &str) -> usize {
    let entries = console.operator().get("activity").json();
    entries.as_array().unwrap().iter().filter(|it| it["what"] == what).count()
}

/// An expression for the message that a field is described by.
fn message_by(selector: &str) -> String {
    format!(
        "document.getElementById(document.querySelector('{selector}').getAttribute('aria-describedby'))?.textContent"
    )
}

#[test]
fn a_machine_is_paired_granted_and_given_a_command_in_the_browser() {
    rerun::offline(|| {
        let (console, mut agent) = (Console::new(&[]), Agent::new(""));
        let mut page = Browser::new(&console.url());
        page.open("").audit("sign-in").sign_in(&console.token());
        page.see(&format!("ac-agent install --console {}", console.url())).audit("no-machines");
        page.press("New job").see("There is no machine").audit("new-job-no-machine");
        page.open("device").audit("pairing-code");

        let (pairing, code) = agent.ask_to_pair(&console.url(), &[]);
        page.fill("Pairing code", &code).key("Enter").tick("Run any command").audit("pairing");
        page.fill("Labels", "linux, gpu").press("Approve").see("Approved.");
        pairing.finish().ok();
        agent.start();
        page.see("1 of 1 online").see("gpu").audit("machines");
        for empty in ["Home", "Conversations", "Jobs", "Usage"] {
            page.press(empty).until("!!document.querySelector('.empty a')");
            page.audit(&format!("no-{}", empty.to_lowercase()));
        }

        let script = "echo started; until [ -e $HOME/go ]; do sleep 0.05; done; \
                      printf '\\033[31mred\\033[0m\\n1%%\\r100%%\\n'";
        page.press("New job").fill("Command", script).audit("new-job").press("Run");
        page.see("can tick “Run any command”").audit("job-refused");
        page.press("box").see("turned off in this console");
        page.press("Change access").see("ac-agent policy allow").audit("access");
        page.tick("Run any command: This console");
        wait_until("the grant", || {
            console.machines()[0]["grants"].to_string().contains("agent.exec.command")
        });

        page.press("New job").fill("Command", script).press("Run");
        page.until(&format!("{LOG_TEXT} == 'started\\n'"));
        agent.write("go", "");
        page.see("exit code 0").until(&format!("{LOG_TEXT} == 'started\\nred\\n100%\\n'"));
        assert_eq!(page.read("document.querySelector('.lines [data-fg]').textContent"), "red");
        let first = page.audit("job").read("location.href");
        page.press("Run again").until(&format!("location.href != {first}")).see("exit code 0");
        page.press("Jobs").until("document.querySelectorAll('#jobs tbody tr').length == 3");
        page.audit("jobs").press("Activity").see("allowed “Run any command”").audit("activity");

        page.press("Settings").fill("Name", "guest").choose("Role", "viewer").press("Make a token");
        page.see("It is shown only once").audit("settings");
        let token = page.read("document.querySelector('.secret code').textContent");
        page.press("Sign out owner").sign_in(token.as_str().unwrap()).see("1 of 1 machine online");
        assert_eq!(
            page.read("document.querySelector('a[href=new], a[href=settings]')"),
            json!(null)
        );
        page.open("settings").see("Not allowed").audit("not-allowed");
        page.open("machine?id=box").see("See all access").audit("machine-as-viewer");
    });
}

#[test]
fn an_agent_is_saved_given_a_skill_and_run_in_the_browser() {
    with_harness("claude", "jobs.probe_runtimes = true", |harness| {
        let skill = format!("---\nname: lint\ndescription: Finds {HOSTILE}\n---\n");
        harness.world.agent.write("repos/app/.agents/skills/lint/SKILL.md", skill);
        let mut page = signed_in(&harness.world.console);
        page.press("Machines")
            .see("claude")
            .press("Agents")
            .see("No agent is saved yet.")
            .audit("no-agents");
        page.fill("Name", "Reviewer").fill("Coding agent", "claude").fill("System prompt", HOSTILE);
        page.press("Save").see("Saved.").press("Skills").see("Nothing is bound on box");
        page.see(&format!("Finds {HOSTILE}")).press("Bind").see("Unbind");
        page.until("!!document.querySelector('#skill-list .badge')").audit("agents");
        let shown = || harness.cli(&["agent", "show", "reviewer", "--json"]).ok().json();
        assert_eq!(shown()["machines"][0]["skills"], json!([{ "repo": "app", "name": "lint" }]));
        page.press("Unbind").see("Nothing is bound on box");
        page.fill("A skill by name", "app/gone").press("Bind by name");
        page.see("Bound, but not on the machine: app/gone");

        page.press("New job").choose("Run", "agent/reviewer").fill("Prompt", "say: looks good");
        page.audit("new-agent-job").press("Run").see("Run again").audit("agent-job");
        let job = harness.cli(&["jobs", "--json"]).ok().json()[0].take();
        assert_eq!(
            [&job["agent"], &job["permission"], &job["status"]],
            ["reviewer", "read_only", "done"]
        );
        page.press("reviewer").confirm("Remove").see("No agent is saved yet.");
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
        check("hostile-machines", "machines", "main");

        harness.world.attach(&["--id", "log"], &format!("echo '{HOSTILE}'")).finish().ok();
        check("hostile-log", "job?id=log", ".lines");
        check("hostile-jobs", "jobs", "#jobs");
        check("hostile-activity", "activity", "#activity");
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
