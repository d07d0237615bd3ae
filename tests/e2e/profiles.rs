use serde_json::json;

use crate::support::{Console, World, assert_has, read};

#[test]
fn two_consoles_each_have_their_own_agent_and_port_and_one_can_be_removed() {
    let (world, second) = (World::new(), Console::new(&[]));
    let terms =
        ["--name", "other", "--allow", "agent.exec.command", "--max-permission", "full_access"];
    world.agent.enrol(&second, &second.url(), &[&["--profile", "Work"], &terms[..]].concat()).ok();
    world.agent.enrol(&second, &second.url(), &["--profile", "spare"]).ok();
    let work = world.agent.spawn(&["--profile", "work", "serve"]);
    second.cli(&["run", "other", "--id", "theirs", "--", "true"]).ok();
    world.sh("true").ok();
    assert_eq!(world.agent.run(&["jobs", "--profile", "work", "--json"]).json()[0]["id"], "theirs");
    world.agent.run(&["jobs", "show", "theirs"]).fails(1, "no such job");

    let port = |name: &str| {
        let text = read(world.agent.path(&format!(".config/ac-agent/profiles/{name}/agent.toml")));
        text.lines().find_map(|line| line.strip_prefix("port = ")?.parse::<u16>().ok()).unwrap()
    };
    assert!(port("work") != port("spare") && port("work") > 8790);
    let listed = world.agent.run(&["profile", "list", "--json"]).ok().json();
    let rows: Vec<_> = listed
        .as_array()
        .unwrap()
        .iter()
        .map(|it| json!([it["name"], it["running"], it["console"]]))
        .collect();
    let expected = json!([
        ["default", true, world.console.url()],
        ["spare", false, second.url()],
        ["work", true, second.url()]
    ]);
    assert_eq!(json!(rows), expected);
    assert_eq!(
        world.agent.run(&["profile", "show", "work"]).ok().json()["link"]["machineName"],
        "other"
    );

    world.agent.run(&["profile", "remove", "work", "--yes"]).fails(1, "stop that first");
    second.cli(&["run", "other", "--detach", "--id", "left", "--", "sleep", "600"]).ok();
    crate::support::wait_until("the job", || {
        second.cli(&["job", "left", "--json"]).json()["status"] == "running"
    });
    drop(work);
    world.agent.run(&["profile", "remove", "work"]).fails(1, "--yes");
    assert_has(
        world.agent.run(&["profile", "remove", "work", "--yes"]).ok().out(),
        "Job left was cancelled",
    );
    world.agent.await_no_job_processes();
    assert!(
        second.machines().iter().all(|machine| machine["revoked"] == (machine["name"] == "other"))
    );
    assert!(!world.agent.state().join("profiles/work").exists());
    world.agent.run(&["profile", "show", "work"]).fails(1, "there is no profile work");
    world.agent.run(&["--profile", "../up", "status"]).fails(2, "not a profile's name");
    world.sh("true").ok();
}
