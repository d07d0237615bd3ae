//! Every dialect at every address, and the faults that real clients have met elsewhere.

use serde_json::json;

use super::{client, machine, note};
use crate::support::{Events, McpClient, ToolResult, World, assert_has, wait_until};

/// Both paths, with the secret in the URL and in a header, on loopback and through the console.
fn every_address(world: &World) -> Vec<McpClient> {
    let (_, issued) = client(world, "chat", &[]);
    let secret = issued["token"].as_str().unwrap();
    let in_url = ["local", "console"].map(|key| McpClient::at(&issued[key]));
    let in_header = in_url.clone().map(|client| {
        client
            .replacing(&format!("/{secret}"), "")
            .with("authorization", &format!("bearer {secret}"))
    });
    let paths =
        |client: McpClient| ["/mcp", "/sse", "/sse/"].map(|it| client.replacing("/mcp", it));
    in_url.into_iter().chain(in_header).flat_map(paths).collect()
}

/// Opens a stream of the 2024-11-05 transport, and gives it with the client for its messages.
fn open_legacy(client: &McpClient) -> (Events, McpClient) {
    let mut events = client.send("GET", "").events;
    let (name, endpoint) = events.next().unwrap();
    assert_eq!(name, "endpoint");
    let url = url::Url::parse(&client.url).unwrap().join(&endpoint).unwrap().into();
    (events, McpClient { url, ..client.clone() })
}

#[test]
fn each_dialect_is_served_at_each_address() {
    let world = machine("");
    for client in every_address(&world) {
        assert_eq!(client.call("read_file", note(&world)).ok(), "one\ntwo\n", "{}", client.url);

        let session = client.in_session();
        assert_eq!(session.call("read_file", note(&world)).ok(), "one\ntwo\n");
        assert_eq!(session.send("DELETE", "").status, 204);
        assert_eq!(session.request("tools/list", json!({})).status, 404);

        let (mut events, back) = open_legacy(&client);
        assert_eq!(back.initialize("2024-11-05").status, 202);
        assert_eq!(events.message()["result"]["protocolVersion"], "2024-11-05");
        assert_eq!(back.notify("notifications/initialized", json!({})), 202);
        let call = json!({ "name": "read_file", "arguments": note(&world) });
        assert_eq!(back.request("tools/call", call).status, 202);
        assert_eq!(ToolResult::of(&events.message()).ok(), "one\ntwo\n");
    }
}

#[test]
fn initialize_gives_a_session_id_and_events_whatever_the_client_accepts() {
    let world = machine("");
    let accepts = [
        "*/*",
        "application/json",
        "text/event-stream",
        "application/json, text/event-stream",
        "text/html",
    ];
    for client in every_address(&world).iter().step_by(3) {
        for client in accepts.map(|it| client.with("accept", it)).iter().chain([client]) {
            let mut reply = client.initialize("2025-03-26");
            assert_eq!(reply.status, 200);
            assert!(reply.header("mcp-session-id").is_some());
            assert_eq!(reply.header("content-type"), Some("text/event-stream"));
            assert_eq!(reply.events.message()["result"]["serverInfo"]["name"], "ac-agent");
            let stateless = client.request("ping", json!({}));
            assert_eq!(stateless.header("content-type"), Some("text/event-stream"));
        }
    }
}

#[test]
fn a_session_s_own_stream_never_gets_the_endpoint_event() {
    let world = machine("");
    for client in every_address(&world).iter().step_by(2) {
        let session = client.in_session();
        let mut stream = session.send("GET", "");
        assert_eq!(
            (stream.status, stream.header("content-type")),
            (200, Some("text/event-stream"))
        );
        assert_eq!(session.send("DELETE", "").status, 204);
        assert_eq!(stream.events.next(), None);
    }
}

#[test]
fn a_session_is_its_token_s_alone_and_ends_with_its_secret() {
    let world = machine("");
    let [(mine, issued), (other, _)] = ["mine", "other"].map(|name| client(&world, name, &[]));
    let (session, (mut events, back)) = (mine.in_session(), open_legacy(&mine));
    let intruder = McpClient { headers: session.headers.clone(), ..other.clone() };
    for method in ["POST", "GET", "DELETE"] {
        assert_eq!(intruder.send(method, "{}").status, 403);
        assert_eq!(mine.with("mcp-session-id", "gone").send(method, "{}").status, 404);
    }
    assert_eq!(back.replacing(&mine.url, &other.url).request("ping", json!({})).status, 403);
    assert_eq!(back.replacing("Id=", "Id=0").request("ping", json!({})).status, 404);
    assert_eq!(back.replacing("?sessionId", "?x").request("ping", json!({})).status, 400);
    assert_eq!(back.send("POST", "not JSON").status, 400);

    let rotated = world.agent.run(&["token", "rotate", "mine", "--json"]).ok().json();
    assert_eq!(events.next(), None);
    assert_eq!(session.request("ping", json!({})).status, 401);
    let [old, new] = [&issued, &rotated].map(|it| it["token"].as_str().unwrap());
    assert_eq!(session.replacing(old, new).request("ping", json!({})).status, 404);
    assert!(mine.replacing(old, new).has_tool("read_file"));

    let (events, back) = open_legacy(&other);
    drop(events);
    wait_until("the session to end", || back.request("ping", json!({})).status == 404);
}

#[test]
fn a_client_that_never_ends_its_sessions_loses_the_idlest() {
    let world = machine("");
    let (client, _) = client(&world, "chat", &[]);
    let (idle, busy) = (client.in_session(), client.in_session());
    for _ in 0..200 {
        assert_eq!(client.initialize("2025-06-18").status, 200);
        assert_eq!(busy.request("ping", json!({})).status, 200);
    }
    assert_eq!(idle.request("ping", json!({})).status, 404);
}

#[test]
fn strangers_web_pages_and_oversized_messages_are_refused() {
    let world = machine("");
    let (client, issued) = client(&world, "chat", &[]);
    let secret = issued["token"].as_str().unwrap();
    for client in [&client, &McpClient::at(&issued["console"])] {
        let status = |client: McpClient| client.request("ping", json!({})).status;
        assert_eq!(status(client.replacing(secret, "acx_wrong")), 401);
        assert_eq!(status(client.replacing(&format!("/{secret}"), "")), 401);
        assert_eq!(status(client.with("origin", "https://example.com")), 403);
        assert_eq!(status(client.with("origin", "null")), 403);
        assert_eq!(status(client.with("origin", "http://localhost:6274")), 200);
        assert_eq!(client.send("POST", &" ".repeat(13 << 20)).status, 413);
        assert!((400..500).contains(&client.send("POST", &"[".repeat(100_000)).status));
    }
    assert_eq!(client.with("host", "example.com").request("ping", json!({})).status, 403);
    let legacy_route = client.replacing(&format!("{secret}/mcp"), "v1/health").send("GET", "");
    assert_eq!(legacy_route.status, 404);
    assert_has(legacy_route.text(), "/mcp");
}

#[test]
fn the_port_is_open_only_while_there_is_a_token_and_stays_the_same() {
    let mut world = machine("");
    let port = |world: &World| world.agent.run(&["status"]).ok().json()["mcp"]["url"].take();
    assert!(port(&world).is_null());
    let (client, _) = client(&world, "chat", &[]);
    let first = port(&world);
    world.agent.restart();
    wait_until("the port to open again", || port(&world) == first);
    assert!(client.has_tool("read_file"));

    let url = world.agent.run(&["url", "--json"]).ok().json();
    assert_eq!(url["local"], format!("{}/mcp", first.as_str().unwrap()));
    let rotated = world.agent.run(&["url", "chat", "--rotate", "--json"]).ok().json();
    assert!(McpClient::at(&rotated["local"]).has_tool("read_file"));
    world.agent.run(&["token", "revoke", "chat"]).ok();
    assert!(port(&world).is_null());
}

#[test]
fn a_stdio_session_outlasts_a_restart_of_the_agent() {
    let mut world = machine("policy.paths = ['~/work']");
    client(&world, "reader", &["--read-only"]);
    let [mut free, mut held] = [&["mcp"][..], &["mcp", "--token", "Reader"]].map(|args| {
        let server =
            world.agent.home.start(world.agent.command(args).stdin(std::process::Stdio::piped()));
        (server, 0)
    });
    let ask = |(server, id): &mut (crate::support::Process, usize), method: &str, params| {
        *id += 1;
        let message = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        server.type_line(&format!("{message}\r"));
        wait_until("an answer", || server.out().matches('\n').count() == *id);
        serde_json::from_str::<serde_json::Value>(server.out().lines().last().unwrap()).unwrap()
    };
    let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } });
    let path = world.agent.path("work/new");
    let write = json!({ "name": "write_file", "arguments": { "path": path, "content": "x" } });
    for server in [&mut free, &mut held] {
        ask(server, "initialize", hello.clone());
    }
    ToolResult::of(&ask(&mut held, "tools/call", write.clone())).fails("read-only");
    world.agent.kill();
    ToolResult::of(&ask(&mut free, "tools/call", write.clone())).fails("not running");
    world.agent.run(&["mcp"]).fails(1, "no agent is serving");
    world.agent.start();
    ToolResult::of(&ask(&mut free, "tools/call", write)).ok();
    assert_eq!(crate::support::read(path), "x");
}
