//! The owner's socket, and MCP on stdio, which goes through it.

use std::{
    io::{BufRead, BufReader, Read, Write},
    os::unix::{fs::FileTypeExt, net::UnixStream},
    process::Stdio,
    sync::atomic::{AtomicUsize, Ordering},
};

use serde_json::{Value, json};

use super::{Capped, initialize, nested, tool_call, zeros};
use crate::support::{Agent, assert_has, files, wait_until};

fn running() -> Agent {
    let mut agent = Agent::new("");
    agent.start();
    agent
}

fn connect(agent: &Agent) -> UnixStream {
    let is_socket =
        |path: &std::path::PathBuf| path.metadata().is_ok_and(|it| it.file_type().is_socket());
    UnixStream::connect(files(&agent.state()).into_iter().find(is_socket).unwrap()).unwrap()
}

fn ask(agent: &Agent, line: &str) -> String {
    let (mut socket, mut told) = (connect(agent), String::new());
    socket.write_all(line.as_bytes()).and_then(|()| socket.write_all(b"\n")).unwrap();
    socket.read_to_string(&mut told).unwrap();
    told
}

#[test]
fn the_socket_refuses_long_deep_and_wide_lines_and_further_connections() {
    let agent = running();
    let (capped, long) = (Capped::agent(&agent), "a".repeat(17 << 20));
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_has(ask(&agent, &long), "too_large"));
        }
    });
    assert_has(ask(&agent, &nested(100_000)), "64 deep");
    assert_has(ask(&agent, &zeros(11 << 20)), "131072 values");
    assert_has(ask(&agent, "novel"), "does not know this command");

    let silent: Vec<_> = (0..64).map(|_| connect(&agent)).collect();
    assert_has(ask(&agent, r#""status""#), "64 commands are connected");
    drop(silent);
    wait_until("room", || ask(&agent, r#""status""#).contains("pid"));
    capped.grew_at_most(96);
}

#[test]
fn stdio_refuses_a_message_by_its_id_and_goes_on() {
    let agent = running();
    let mut server = agent.home.start(agent.command(&["mcp"]).stdin(Stdio::piped()));
    let (capped, mut count) = (Capped::new(&server), 0);
    let mut ask = |line: &str| {
        count += 1;
        server.type_line(line);
        wait_until("an answer", || server.out().matches('\n').count() == count);
        serde_json::from_str::<Value>(server.out().lines().last().unwrap()).unwrap()
    };
    ask(&initialize("test").to_string());
    for (argument, saying) in [
        (format!("\"{}\"", "a".repeat(13 << 20)), "too large"),
        (zeros(11 << 20), "131072 values"),
        (nested(100_000), "64 deep"),
        ("}".into(), "not one JSON-RPC message"),
    ] {
        let refusal = ask(&tool_call(&argument));
        assert_eq!(refusal["id"], 7);
        assert_has(refusal["error"]["message"].to_string(), saying);
    }
    assert_eq!(ask(&tool_call("1"))["result"]["isError"], false);
    capped.grew_at_most(80);
}

#[test]
fn stdio_reads_no_further_than_its_client_does() {
    const COUNT: usize = 2000;
    let agent = running();
    let mut server =
        agent.command(&["mcp"]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let (mut input, output) = (server.stdin.take().unwrap(), server.stdout.take().unwrap());
    let written = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            writeln!(input, "{}", initialize("test")).unwrap();
            for number in 0..COUNT {
                // An answer repeats the id, and so is as long as its request.
                let ping =
                    json!({ "jsonrpc": "2.0", "id": format!("{number:04000}"), "method": "ping" });
                input.write_all(format!("{ping}\n").as_bytes()).unwrap();
                written.fetch_add(1, Ordering::Relaxed);
            }
        });
        // Time for it to run ahead, if it would.
        agent.run(&["status"]).ok();
        let leads = BufReader::new(output).lines().take(COUNT + 1).enumerate();
        let leads: Vec<_> =
            leads.map(|(read, _)| written.load(Ordering::Relaxed).saturating_sub(read)).collect();
        assert_eq!(leads.len(), COUNT + 1);
        // Two pipes of up to 1 MiB, and the queues.
        assert!(leads.iter().all(|&lead| lead < 700), "{:?}", leads.iter().max());
    });
    drop(input);
    assert!(server.wait().unwrap().success());
}
