use std::{
    io::{self, ErrorKind, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    thread,
};

use super::{await_activity, random_bytes};
use crate::support::{Process, WAIT_TIMEOUT, World, wait_for};

/// A machine that allows the port of a server, which sends back what it gets.
fn world_with_echo_server() -> (World, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            thread::spawn(move || io::copy(&mut &socket, &mut &socket));
        }
    });
    (
        World::with(&format!(
            "policy.allow = ['agent.net.forward']\npolicy.forward_ports = [{port}]"
        )),
        port,
    )
}

fn forward(world: &World, port: &str) -> (Process, String) {
    let client = world.console.spawn(&["console", "forward", "box", &format!("0:{port}")]);
    let address = wait_for("the address", || Some(client.out().split_once('\n')?.0.to_owned()));
    assert!(address.starts_with("127.0.0.1:"));
    (client, address)
}

fn connect(address: &str) -> TcpStream {
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    exchange(&socket, 1);
    socket
}

fn exchange(mut socket: &TcpStream, len: usize) {
    let (sent, mut received) = (random_bytes(len), vec![0; len]);
    thread::scope(|scope| {
        let (mut writer, sent) = (socket, &sent);
        scope.spawn(move || writer.write_all(sent).unwrap());
        socket.read_exact(&mut received).unwrap();
    });
    assert!(sent == received);
}

fn assert_reset(mut socket: &TcpStream) {
    assert_eq!(socket.read(&mut [0]).map_err(|it| it.kind()), Err(ErrorKind::ConnectionReset));
}

#[test]
fn connections_outlast_a_cut_link_and_a_killed_console() {
    let (mut world, port) = world_with_echo_server();
    let (_client, address) = forward(&world, &port);
    let sockets = [(); 3].map(|()| connect(&address));
    thread::scope(|scope| {
        for socket in &sockets {
            scope.spawn(|| exchange(socket, 16 << 20));
        }
        let before = world.console.relay.uploaded();
        wait_for("traffic", || (world.console.relay.uploaded() > before + (4 << 20)).then_some(()));
        world.console.relay.cut();
        wait_for("more", || (world.console.relay.uploaded() > before + (16 << 20)).then_some(()));
        world.console.kill();
        world.console.start();
    });
    for mut socket in sockets {
        socket.write_all(b"bye").unwrap();
        socket.shutdown(Shutdown::Write).unwrap();
        assert_eq!(io::read_to_string(socket).unwrap(), "bye");
    }
    await_activity(&world, "channel.closed", &format!("a connection to port {port}: "));
}

#[test]
fn a_connection_that_cannot_go_on_is_reset_and_the_next_one_works() {
    let (mut world, port) = world_with_echo_server();
    let (client, address) = forward(&world, &port);
    let socket = connect(&address);
    world.agent.restart();
    assert_reset(&socket);
    let socket = connect(&address);
    world.console.cli(&["ungrant", "box", "agent.net.forward"]).ok();
    assert_reset(&socket);
    client.finish().fails(1, "not granted");
}

#[test]
fn stdio_carries_one_connection_to_a_port_that_the_owner_has_named() {
    let (world, port) = world_with_echo_server();
    let input = random_bytes(3 << 20);
    let ran =
        world.console.run_with_input(&["console", "forward", "box", "--stdio", &port], &input);
    assert!(ran.ok().0.stdout == input);

    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let unnamed = other.local_addr().unwrap().port().to_string();
    world.console.cli(&["forward", "box", "--stdio", &unnamed]).fails(1, "forward_ports --add");
    world.console.cli(&["forward", "box", &format!("0:{unnamed}")]).fails(1, "forward_ports --add");
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err());
    World::new().console.cli(&["forward", "box", "--stdio", &port]).fails(1, "agent.net.forward");
}
