"""A name server, a web server and a forward proxy, for a network that has no route out.

The web server answers with the address that it was reached at. Through the proxy, it answers with
the proxy's target.
"""

import base64
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

# A test starts its own scripted model at the address of these.
PROVIDERS = """api.anthropic.com api.kimi.com auth.kimi.com auth.openai.com chatgpt.com
cloudcode-pa.googleapis.com mcp.example model.example oauth2.googleapis.com platform.claude.com"""
NAMES = {
    **dict.fromkeys(PROVIDERS.split(), "11.0.0.3"),
    "a.example": "11.0.0.1",
    "b.example": "11.0.0.2",
    "private.example": "10.1.0.1",
    "loopback.example": "127.0.0.1",
}
PROXY_LOGIN = "Basic " + base64.b64encode(b"user:proxy-password").decode()


class Web(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, self.connection.getsockname()[0])

    def answer(self, status, text):
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text.encode())

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass


class Proxy(Web):
    tunnel = None

    def do_GET(self):
        if self.tunnel:
            self.answer(200, f"tunnel to {self.tunnel}")
        elif self.is_signed_in():
            self.answer(200, f"proxied {self.path}")

    def do_CONNECT(self):
        if self.is_signed_in():
            self.send_response(200)
            self.end_headers()
            self.tunnel = self.path
            self.handle_one_request()

    def is_signed_in(self):
        if self.headers["Proxy-Authorization"] != PROXY_LOGIN:
            self.answer(407, "")
            return False
        return True


def answer_query(query):
    labels, at = [], 12
    while query[at]:
        labels.append(query[at + 1 : at + 1 + query[at]].decode().lower())
        at += query[at] + 1
    address = NAMES.get(".".join(labels))
    has_record = bool(address) and query[at + 1 : at + 3] == b"\0\1"
    header = query[:2] + bytes([0x81, 0x80 if address else 0x83, 0, 1, 0, has_record, 0, 0, 0, 0])
    record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(address) if has_record else b""
    return header + query[12 : at + 5] + record


def main():
    names = socket.socket(type=socket.SOCK_DGRAM)
    names.bind(("127.0.0.53", 53))
    threading.Thread(target=serve_names, args=[names], daemon=True).start()
    web = ThreadingHTTPServer(("0.0.0.0", 80), Web)
    proxy = ThreadingHTTPServer(("127.0.0.1", 3128), Proxy)
    threading.Thread(target=proxy.serve_forever, daemon=True).start()
    print("ready", flush=True)
    web.serve_forever()


def serve_names(names):
    while True:
        query, client = names.recvfrom(512)
        names.sendto(answer_query(query), client)


main()
