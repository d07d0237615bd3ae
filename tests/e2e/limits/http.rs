//! The legacy API and MCP, on loopback and through the console.

use std::io::{Read, Write};

use serde_json::json;

use super::{Capped, initialize, nested, tool_call, zeros};
use crate::support::{
    Agent, Answer, Legacy, McpClient, Transport, World, assert_has, on_both_http_transports,
    wait_until,
};

#[test]
fn the_legacy_api_refuses_deep_and_wide_bodies() {
    on_both_http_transports(
        |agent| agent.configure("publish_dir = '~/out'"),
        |legacy| {
            let capped = Capped::agent(&legacy.world.agent);
            let post = |route: &str, wanted: String| {
                let body = format!(r#"{{"files":[],"wanted":{wanted}}}"#);
                Answer::from(legacy.as_plugin(route, &[], body.as_bytes()))
            };
            post("POST /v1/repos/app/pull", nested(400_000)).refused_saying(413, "64 deep");
            post("POST /v1/repos/app/pull", zeros(900_000)).refused_saying(413, "values");
            let empty_strings = format!(r#"[{}""]"#, r#""","#.repeat(3 << 20));
            post("POST /v1/publish/mirror", empty_strings).refused_saying(413, "values");
            legacy.call("repos.list", json!({})).ok();
            capped.grew_at_most(64);
        },
    );
}

#[test]
fn the_listener_refuses_an_endless_head() {
    let legacy = Legacy::new(Transport::Listener, |_| {});
    let (mut connection, capped) =
        (legacy.server.connect().unwrap(), Capped::agent(&legacy.world.agent));
    connection.write_all(b"GET /v1/health HTTP/1.1\r\nlong: ").unwrap();
    assert!((0..10_000).any(|_| connection.write_all(&[b'a'; 64 << 10]).is_err()));
    legacy.call("repos.list", json!({})).ok();
    capped.grew_at_most(32);
}

#[test]
fn a_flood_of_strangers_on_loopback_is_turned_away_and_a_token_is_still_served() {
    let mut agent = Agent::new("");
    agent.start();
    let (client, capped) =
        (McpClient::at(&agent.add_token("chat", &[])["local"]), Capped::agent(&agent));
    wait_until("a refusal", || {
        let mut stranger =
            std::net::TcpStream::connect(client.url.split('/').nth(2).unwrap()).unwrap();
        let request = "GET /mcp HTTP/1.1\r\nhost: localhost\r\n";
        let requests = format!("{request}\r\n").repeat(99) + request + "connection: close\r\n\r\n";
        stranger.write_all(requests.as_bytes()).unwrap();
        let mut responses = String::new();
        stranger.read_to_string(&mut responses).unwrap();
        responses.contains("HTTP/1.1 429")
    });
    client.call("jobs_list", json!({})).ok();
    capped.grew_at_most(32);
}

#[test]
fn mcp_refuses_what_would_swell_in_memory_at_each_transport() {
    let world = World::new();
    let (issued, capped) = (world.agent.add_token("chat", &[]), Capped::agent(&world.agent));
    let client = McpClient::at(&issued["local"]);
    let mut stream = client.send("GET", "").events;
    let post_back = client.replacing("/mcp", &format!("/{}", stream.next().unwrap().1));
    let clients = [client.in_session(), McpClient::at(&issued["console"]), post_back, client];
    let messages = [
        (tool_call(&zeros(11 << 20)), "131072 values"),
        (tool_call(&nested(100)), "64 deep"),
        // A session would keep it.
        (initialize(&"a".repeat(100_000)).to_string(), "besides its arguments"),
    ];
    std::thread::scope(|scope| {
        for client in &clients {
            scope.spawn(|| {
                for (message, saying) in &messages {
                    let reply = client.send("POST", message);
                    assert_eq!(reply.status, 413);
                    assert_has(reply.text(), saying);
                }
            });
        }
    });
    clients[0].call("jobs_list", json!({})).ok();
    capped.grew_at_most(96);
}
