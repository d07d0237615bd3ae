"""A web server and a forward proxy in a network namespace of their own, behind a veth pair.

The sandbox refuses the machine's own addresses and private ones, so the pair has public addresses.
Neither namespace has any other route, so no packet leaves them.
"""

import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from harness import Daemon, call

MACHINE_ADDRESS, ADDRESS, PREFIX_BITS = "11.0.0.1", "11.0.0.2", 30
SERVER_PORT, PROXY_PORT = 8080, 3128
URL, PROXY_URL = f"http://{ADDRESS}:{SERVER_PORT}/", f"http://{ADDRESS}:{PROXY_PORT}"
CHUNK_BYTES, CHUNKS = 10**6, 1000
BODY_BYTES = CHUNK_BYTES * CHUNKS
READY = "listening"


@contextmanager
def running(log: Path) -> Iterator[None]:
    host = Daemon(log, "unshare", "--net", sys.executable, __file__)
    host.wait_for("the mock host", lambda: READY in log.read_text())
    pid = str(host.pid)
    there = ("nsenter", "--target", pid, "--net", "ip")
    call("ip", "link", "add", "machine", "type", "veth", "peer", "name", "mock", "netns", pid)
    for ip, device, address in ((("ip",), "machine", MACHINE_ADDRESS), (there, "mock", ADDRESS)):
        call(*ip, "address", "add", f"{address}/{PREFIX_BITS}", "dev", device)
        call(*ip, "link", "set", device, "up")
    # The proxy reaches the server over it.
    call(*there, "link", "set", "lo", "up")
    yield
    call("ip", "link", "delete", "machine")
    host.stop()


class Server(BaseHTTPRequestHandler):
    """Sends `BODY_BYTES`, and says in a header who has asked."""

    def do_GET(self) -> None:
        self.send_response(200)
        self.send_header("Content-Length", str(BODY_BYTES))
        self.send_header("Client", self.client_address[0])
        self.end_headers()
        chunk = bytes(CHUNK_BYTES)
        for _ in range(CHUNKS):
            self.wfile.write(chunk)


class Proxy(BaseHTTPRequestHandler):
    """Passes every request to `Server`, whichever host it names."""

    def do_GET(self) -> None:
        with socket.create_connection((ADDRESS, SERVER_PORT)) as server:
            server.sendall(b"GET / HTTP/1.0\r\n\r\n")
            _copy(server, self.connection)

    def do_CONNECT(self) -> None:
        with socket.create_connection((ADDRESS, SERVER_PORT)) as server:
            self.send_response(200)
            self.end_headers()
            threading.Thread(target=_copy, args=(self.connection, server), daemon=True).start()
            _copy(server, self.connection)


def _copy(source: socket.socket, sink: socket.socket) -> None:
    buffer = memoryview(bytearray(CHUNK_BYTES))
    # The other direction may have closed a socket. The client checks the length.
    with suppress(OSError):
        while count := source.recv_into(buffer):
            sink.sendall(buffer[:count])


def main() -> None:
    # The pair is added later, so there is no address to bind to yet.
    server = ThreadingHTTPServer(("", SERVER_PORT), Server)
    proxy = ThreadingHTTPServer(("", PROXY_PORT), Proxy)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    print(READY, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
