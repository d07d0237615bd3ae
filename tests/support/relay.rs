use std::{
    io::{self, Read, Write},
    net::{Shutdown, SocketAddr, TcpListener, TcpStream},
    sync::{
        Arc, Condvar, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::Duration,
};

/// A TCP relay that can be made to misbehave. Its port outlasts the server behind it.
pub struct Relay {
    pub address: SocketAddr,
    shared: Arc<Shared>,
}

/// What to do with a connection, given the head of its first HTTP request.
pub enum Verdict {
    Pass,
    /// Accept it as a `CONNECT` to the relay's one target.
    Tunnel,
    /// A status line and any headers, to go with an HTML page.
    Answer(String),
}

type Guard = Arc<dyn Fn(&str) -> Verdict + Send + Sync>;

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
    /// The bytes that went to the server, and from it.
    carried: [AtomicU64; 2],
}

#[derive(Default)]
struct State {
    target: Option<SocketAddr>,
    guard: Option<Guard>,
    sockets: Vec<TcpStream>,
    accepted: u64,
    /// Connections numbered up to these carry nothing to the server, and from it.
    stalled: [u64; 2],
    bytes_per_second: [Option<u64>; 2],
    closed: bool,
}

impl Relay {
    pub fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), shared: Arc::default() };
        let shared = relay.shared.clone();
        thread::spawn(move || {
            for client in
                listener.incoming().flatten().take_while(|_| !shared.state.lock().unwrap().closed)
            {
                let shared = shared.clone();
                thread::spawn(move || shared.serve(client));
            }
        });
        relay
    }

    /// With no target, connections are dropped as they come.
    pub fn point_at(&self, target: Option<SocketAddr>) {
        self.change(|state| state.target = target);
    }

    pub fn guard(&self, guard: impl Fn(&str) -> Verdict + Send + Sync + 'static) {
        self.change(|state| state.guard = Some(Arc::new(guard)));
    }

    /// Closes every connection.
    pub fn cut(&self) {
        self.change(|state| {
            state.sockets.drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
            state.stalled = [0; 2];
        });
    }

    /// The present connections stay open and carry nothing more, not even a close.
    pub fn stall(&self) {
        self.change(|state| state.stalled = [state.accepted; 2]);
    }

    /// As [`stall`](Self::stall), towards the server only.
    pub fn stall_uploads(&self) {
        self.change(|state| state.stalled[0] = state.accepted);
    }

    pub fn throttle_uploads(&self, bytes_per_second: Option<u64>) {
        self.change(|state| state.bytes_per_second[0] = bytes_per_second);
    }

    pub fn throttle_downloads(&self, bytes_per_second: Option<u64>) {
        self.change(|state| state.bytes_per_second[1] = bytes_per_second);
    }

    pub fn connections(&self) -> u64 {
        self.shared.state.lock().unwrap().accepted
    }

    pub fn uploaded(&self) -> u64 {
        self.shared.carried[0].load(Ordering::Relaxed)
    }

    pub fn downloaded(&self) -> u64 {
        self.shared.carried[1].load(Ordering::Relaxed)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.shared.state.lock().unwrap());
        self.shared.changed.notify_all();
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.change(|state| state.closed = true);
        self.cut();
        let _wake_the_listener = TcpStream::connect(self.address);
    }
}

impl Shared {
    fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        let guard = self.state.lock().unwrap().guard.clone();
        let mut head = Vec::new();
        while guard.is_some() && !head.ends_with(b"\r\n\r\n") {
            let mut byte = [0];
            client.read_exact(&mut byte)?;
            head.extend(byte);
        }
        match guard.map_or(Verdict::Pass, |guard| guard(&String::from_utf8_lossy(&head))) {
            Verdict::Pass => {}
            Verdict::Tunnel => {
                head.clear();
                client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
            }
            Verdict::Answer(status) => {
                write!(
                    client,
                    "HTTP/1.1 {status}\r\nContent-Type: text/html\r\nContent-Length: 13\r\n\r\n<h1>Halt</h1>"
                )?;
                return io::copy(&mut client, &mut io::sink()).map(drop);
            }
        }
        let mut state = self.state.lock().unwrap();
        let mut server = TcpStream::connect(state.target.ok_or(io::ErrorKind::ConnectionRefused)?)?;
        state.sockets.extend([client.try_clone()?, server.try_clone()?]);
        state.accepted += 1;
        let number = state.accepted;
        drop(state);
        server.write_all(&head)?;
        thread::scope(|scope| {
            scope.spawn(|| self.pump(&client, &server, number, 0));
            self.pump(&server, &client, number, 1);
        });
        Ok(())
    }

    fn pump(&self, mut from: &TcpStream, mut to: &TcpStream, number: u64, direction: usize) {
        let (mut buffer, _) = (vec![0; 64 << 10], to.set_nodelay(true));
        loop {
            let len = from.read(&mut buffer).unwrap_or(0);
            let state = self
                .changed
                .wait_while(self.state.lock().unwrap(), |state| number <= state.stalled[direction]);
            let rate = state.unwrap().bytes_per_second[direction];
            if len == 0 || to.write_all(&buffer[..len]).is_err() {
                let _ = to.shutdown(Shutdown::Both);
                return;
            }
            self.carried[direction].fetch_add(len as u64, Ordering::Relaxed);
            if let Some(rate) = rate {
                thread::sleep(Duration::from_secs_f64(len as f64 / rate as f64));
            }
        }
    }
}
