use serde_json::{Value, json};

use super::{client, machine};
use crate::support::{McpClient, assert_has, counted, is_alive, pid_in, wait_until};

/// The toolbox, with each tool's parameters. `?` marks those that may be left out.
const TOOLBOX: &str = "list_directory path; read_file path offset? limit?; \
    write_file path content mkdir?; edit_file path old_text new_text all?; delete_path path; \
    search_code path pattern include? max_results?; file_info path; \
    run_command command cwd? timeout_ms?; process_list; kill_process pid signal?; system_info; \
    disk_usage path?; network_interfaces; http_request url method? headers? body?; \
    port_check host port timeout_ms?; web_fetch url max_bytes?; git repo_path args; \
    sqlite_query db_path sql; sqlite_schema db_path; tail_logs path lines?; \
    search_logs path pattern context? max_results?; journal unit lines?; service_status unit; \
    service_action unit action; package_list filter? limit?; package_install name kind?; \
    package_remove name kind?; schedule_command command run_at? every_seconds?; \
    list_scheduled_tasks; cancel_scheduled_task id; secret_scan path max_files?; port_scan_local; \
    analyze_project path; project_health_check path; create_task_plan goal steps; \
    task_status id done_steps?; workspace_snapshot files; rollback_changes id; environment_inspect; \
    nginx_inspect site?; list_allowed_paths; allow_path path; deny_path path; shell_enabled";

const CHANGING: &str = "write_file edit_file delete_path run_command kill_process git sqlite_query \
    allow_path deny_path package_install package_remove service_action schedule_command \
    cancel_scheduled_task workspace_snapshot rollback_changes";

fn signature(tool: &Value) -> Vec<String> {
    let schema = &tool["inputSchema"];
    let is_required =
        |name: &str| schema["required"].as_array().is_some_and(|it| it.contains(&json!(name)));
    let names = schema["properties"].as_object().unwrap().keys();
    names.map(|name| format!("{name}{}", if is_required(name) { "" } else { "?" })).collect()
}

#[test]
fn the_toolbox_is_off_until_allowed_and_then_has_every_tool() {
    let world = crate::support::World::new();
    let (all, _) = client(&world, "all", &["--shell"]);
    let (reader, _) = client(&world, "reader", &["--shell", "--read-only"]);
    let declared: Vec<Vec<_>> = TOOLBOX.split("; ").map(|it| it.split(' ').collect()).collect();
    assert_eq!(declared.len(), 44);
    let tools = all.tools();
    assert!(!declared.iter().any(|words| tools.iter().any(|tool| tool["name"] == words[0])));
    assert!(all.has_tool("repos_status") && all.has_tool("jobs_start"));

    let groups = "filesystem shell system http git sqlite policy logs services packages schedule \
                  security project planning ops";
    let groups: Vec<_> = groups.split(' ').map(|group| format!("agent.tools.{group}")).collect();
    let groups: Vec<_> = groups.iter().map(String::as_str).collect();
    world.agent.run(&[&["policy", "allow"], &groups[..]].concat()).ok();
    let tools = all.tools();
    for words in declared {
        let tool = tools.iter().find(|tool| tool["name"] == words[0]).expect(words[0]);
        assert_eq!(signature(tool), words[1..], "{tool}");
    }
    for tool in &tools {
        let (name, schema) = (tool["name"].as_str().unwrap(), &tool["inputSchema"]);
        assert!(name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'), "{name}");
        assert_eq!(
            (&schema["type"], &schema["additionalProperties"]),
            (&json!("object"), &json!(false)),
            "{name}"
        );
        assert!(!tool["description"].as_str().unwrap().is_empty());
        all.call(name, json!({ "host_name": "ghost" })).fails("unknown field `host_name`");
    }
    let hints = |name| &tools.iter().find(|tool| tool["name"] == name).unwrap()["annotations"];
    for name in CHANGING.split(' ') {
        assert_eq!(hints(name)["readOnlyHint"], false, "{name}");
    }
    assert_eq!(hints("read_file")["readOnlyHint"], true);
    assert_eq!(hints("delete_path")["destructiveHint"], true);
    for name in ["write_file", "run_command", "git", "deny_path", "rollback_changes"] {
        reader.call(name, json!({})).fails("read-only");
    }

    let nested = json!({ "runtime": "claude", "prompt": "x", "budget": { "dollars": 1 } });
    all.call("jobs_start", nested).fails("dollars`");
    let later = json!({ "when": { "daily": "09:00" }, "body": { "command": ["true"], "permision": "read_only" } });
    all.call("schedules_add", later).fails("unknown field `permision`");
    all.call("jobs_cancel", json!({ "id": "made-up" })).fails("no such job");
    let mut unknown = all.request("tools/call", json!({ "name": "no_such_tool" }));
    assert_eq!(unknown.events.message()["error"]["code"], -32602);
}

#[test]
fn a_job_is_started_awaited_read_and_cancelled_by_its_token_alone() {
    let mut world = machine("");
    let [(mine, issued), (other, _)] = ["mine", "other"].map(|it| client(&world, it, &["--shell"]));
    let start = |script: &str| {
        mine.call("jobs_start", json!({ "command": ["sh", "-c", script] })).fields()["job"]["id"]
            .take()
    };
    let id =
        start("until [ -e $HOME/go ]; do sleep 0.05; done; seq 50000; yes 汉字 | head -n 50000");
    let waited = mine.call("jobs_wait", json!({ "id": id, "timeoutMs": 10 })).fields();
    assert!(waited["job"]["endedAt"].is_null());
    for tool in ["jobs_get", "jobs_wait", "jobs_read"] {
        other.call(tool, json!({ "id": id })).fails("no such job");
    }
    assert_eq!(world.call("jobs.list", json!({}))["jobs"], json!([]));

    world.agent.restart();
    world.agent.await_link("connected");
    world.agent.write("go", "");
    let relayed = McpClient::at(&issued["console"]);
    assert_eq!(relayed.call("jobs_wait", json!({ "id": id })).fields()["job"]["status"], "done");
    let (mut output, mut page) = (String::new(), json!({ "nextOffset": 0 }));
    while page["eof"] != true {
        let read = relayed.call("jobs_read", json!({ "id": id, "offset": page["nextOffset"] }));
        page = read.fields();
        output.push_str(read.text.strip_suffix(&page.to_string()).unwrap());
    }
    // A page that ends inside a line is given a line break before its fields.
    assert!(
        output.replace('\n', "") == (counted(50_000) + &"汉字".repeat(50_000)).replace('\n', "")
    );
    relayed.call("jobs_read", json!({ "id": id, "offset": 1u64 << 40 })).fails("past the end");

    let id = start("sleep 600");
    mine.call("jobs_cancel", json!({ "id": id })).ok();
    assert_eq!(mine.call("jobs_wait", json!({ "id": id })).fields()["job"]["status"], "cancelled");
}

#[test]
fn under_2026_07_28_a_dropped_connection_stops_its_command() {
    let world = machine("");
    let (_, issued) = client(&world, "chat", &["--shell"]);
    for address in ["local", "console"] {
        let client = McpClient::at(&issued[address])
            .with("mcp-protocol-version", "2026-07-28")
            .with("mcp-method", "tools/call")
            .with("mcp-name", "run_command");
        let call = json!({
            "name": "run_command",
            "arguments": { "command": format!("echo $$ >{address}; exec sleep 600") },
            "_meta": {
                "io.modelcontextprotocol/protocolVersion": "2026-07-28",
                "io.modelcontextprotocol/clientInfo": { "name": "test", "version": "1" },
                "io.modelcontextprotocol/clientCapabilities": {},
            },
        });
        let reply = client.request("tools/call", call);
        assert_eq!(reply.status, 200);
        let pid = pid_in(world.agent.path(&format!("work/{address}")));
        assert!(is_alive(pid));
        drop(reply);
        wait_until("the command to be stopped", || !is_alive(pid));
    }
}

#[test]
fn before_2026_07_28_a_cancelled_call_stops_its_command_and_a_dropped_connection_does_not() {
    let world = machine("");
    let (client, issued) = client(&world, "chat", &["--shell"]);
    let run = |client: &McpClient, name: &str| {
        let command = format!("echo $$ >{name}; until [ -e go ]; do sleep 0.05; done; echo end");
        let call = json!({ "name": "run_command", "arguments": { "command": command } });
        (client.request("tools/call", call), pid_in(world.agent.path(&format!("work/{name}"))))
    };
    let (dropped, survivor) = run(&client, "dropped");
    drop(dropped);
    let (mut slow, _) = run(&McpClient::at(&issued["console"]), "slow");
    let session = client.in_session();
    let (_open, victim) = run(&session, "cancelled");
    assert_eq!(session.notify("notifications/cancelled", json!({ "requestId": 1 })), 202);
    wait_until("the command to be stopped", || !is_alive(victim));
    assert!(is_alive(survivor));
    world.agent.write("work/go", "");
    assert_has(slow.events.message().to_string(), "end\\n");
    wait_until("the other command to end", || !is_alive(survivor));
}
