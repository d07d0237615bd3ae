//! A job's inputs and artifacts, secrets, and the queue.

use serde_json::json;

use super::{IS_IDLE, LOG_TEXT, message_by, signed_in};
use crate::{
    rerun,
    support::{Origin, World, assert_has, read},
};

#[test]
fn a_job_is_given_its_inputs_and_its_artifacts_are_downloaded() {
    rerun::offline(|| {
        let world = World::new();
        let origin = Origin::new(&world.agent);
        let commit = origin.git(&origin.clone_as("app"), "rev-parse HEAD");
        let mut page = signed_in(&world.console);
        page.keyboard_only()
            .open("settings")
            .fill("Variable", "TOKEN")
            .fill("Value", "short")
            .press("Set the secret");
        page.until(&format!("{}?.includes('at least 8 bytes')", message_by("[name=value]")));
        page.fill("Value", "open sesame")
            .press("Set the secret")
            .see("set by owner")
            .until(IS_IDLE);
        assert_eq!(page.audit("secrets").read("document.querySelector('[name=value]').value"), "");

        world.console.write("large", "x".repeat(2_500_000));
        world.console.write("ci/deep/empty", "");
        let script = "echo $A $TOKEN $(wc -c < ../large) $(ls deep); echo made > '../a <b>.txt'";
        page.press("New job")
            .fill("Repository", "app")
            .fill("Command", script)
            .press("Inputs and artifacts");
        page.fill("Commit, branch or tag", "trunk").fill("Start in the folder", "ci").tick("TOKEN");
        page.fill("Artifacts", "*.txt\n\n*.xml")
            .fill("Variables", "A")
            .attach("Send files", &world.console.path("large"));
        page.attach("Send a folder", &world.console.path("ci"))
            .press("Run")
            .see("Write each line as NAME=value.");
        page.fill("Variables", "A=a=b\n").audit("new-job-inputs").press("Run").see("exit code 0");
        page.until(&format!("{LOG_TEXT}.endsWith('a=b *** 2500000 empty\\n')")).see(&commit[..12]);
        page.see("matched nothing")
            .press("Inputs")
            .see("A=a=b")
            .press("Times")
            .audit("job-artifacts");

        let time = "getComputedStyle(document.querySelector('#L2 a'), '::after').content";
        page.reload().until(&format!(r#"/^"\d\d:\d\d:\d\d\.\d{{3}}"$/.test({time})"#));
        let link = "document.querySelector('.artifacts li a')";
        assert_eq!(page.read(&format!("{link}.textContent")), "a <b>.txt");
        assert_eq!(page.read(&format!("fetch({link}.href).then(it => it.text())")), "made\n");
        page.press("Activity").see("set the secret TOKEN");
        page.press("Settings").confirm("Remove").see("Removed TOKEN.");
    });
}

#[test]
fn a_waiting_job_says_why_and_links_its_attempts_and_many_are_cancelled_at_once() {
    rerun::offline(|| {
        let world = World::new();
        let console = &world.console;
        let mut page = signed_in(console);
        page.keyboard_only()
            .open("new")
            .choose("Machine", "*")
            .fill("Labels", "gpu")
            .fill("Wait for one, in minutes", "60");
        page.fill("Command", "[ -e ~/tried ] || ! touch ~/tried")
            .press("Inputs and artifacts")
            .fill("Retries", "1");
        page.press("Run")
            .see("No machine has those labels")
            .see("waits for a machine")
            .audit("job-waiting");
        console.cli(&["label", "box", "gpu"]).ok();
        page.see("exit code 1")
            .press("the next attempt")
            .see("exit code 0")
            .see("an attempt that failed");

        for label in ["arm", "arm", "other"] {
            console.cli(&["run", "--label", label, "--wait", "1h", "--detach", "--", "true"]).ok();
        }
        page.open("jobs")
            .fill("Started by label", "arm")
            .press("Filter")
            .see("any with")
            .audit("jobs-waiting");
        page.confirm("Cancel 2 unfinished jobs").see("Cancelled 2 unfinished jobs.");
        let left = console.operator().get("jobs?unfinished=true").json();
        assert_eq!(
            (left.as_array().unwrap().len(), &left[0]["queue"]["labels"]),
            (1, &json!(["other"]))
        );
        assert_has(
            page.press("Activity")
                .see("cancelled a job.")
                .read("document.body.innerText")
                .to_string(),
            "start true.",
        );
    });
}

#[test]
fn a_schedule_takes_the_same_inputs() {
    rerun::offline(|| {
        let world = World::with("policy.allow = ['agent.exec.command', 'agent.tools.schedule']");
        world.console.set_secret("TOKEN", "open sesame", &[]).ok();
        world.console.write("sent", "sent");
        let mut page = signed_in(&world.console);
        page.keyboard_only().open("machine?id=box").press("Add a schedule").fill("Name", "nightly");
        page.fill("Command", "echo $A $TOKEN $(cat sent) > ~/got").fill("Every (minutes)", "600");
        page.press("Inputs and artifacts").fill("Variables", "A=a").tick("TOKEN");
        page.attach("Send files", &world.console.path("sent"))
            .audit("schedule-inputs")
            .press("Add")
            .press("Run now");
        crate::support::wait_until("the job", || {
            read(world.agent.path("got")) == "a open sesame sent\n"
        });
    });
}
