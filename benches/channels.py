"""A terminal's echo, copies and forwarded connections, beside OpenSSH's."""

import filecmp
import os
import pty
import random
import shutil
import socket
import statistics
import subprocess
import threading
import time
import tty
from collections.abc import Callable, Sequence
from pathlib import Path

from ac_agent import AcAgent
from flood import ROUND_TRIPS, DistantAgent
from harness import Arg, BenchError, Daemon, Env, is_listening, output, wait_for
from openssh import OpenSsh
from report import Row, percentile
from slow_link import BYTES_PER_SECOND, ROUND_TRIP_SECONDS
from workloads import FILE_MB, lines_file

# The far terminal's own echo is off, so that a key passes through a program, as in a shell.
ECHO = "stty raw -echo; printf ready; exec cat"
KEYS, FLOODED_KEYS, KEY_PAUSE_SECONDS = 1000, 100, 0.005
ECHO_MARGIN_MS = 2
RUNS, SHARE_OF_SSH = 5, 0.8
SERVER_PORT, OUR_PORT, SSH_PORT = 7000, 7001, 7002


class Typist:
    """A client in a pseudo-terminal, whose far end runs `ECHO`."""

    def __init__(self, argv: Sequence[Arg], env: Env) -> None:
        self._terminal, end = pty.openpty()
        tty.setraw(end)
        self._client = subprocess.Popen(argv, env=env, stdin=end, stdout=end, stderr=end)
        os.close(end)
        shown = b""
        while b"ready" not in shown:
            shown += os.read(self._terminal, 1024)

    def time_key(self) -> float:
        start = time.perf_counter()
        os.write(self._terminal, b"x")
        if (shown := os.read(self._terminal, 1024)) != b"x":
            raise BenchError(f"the terminal echoed {shown!r}")
        return time.perf_counter() - start

    def stop(self) -> None:
        self._client.kill()
        self._client.wait()
        os.close(self._terminal)


def _typist_on(agent: AcAgent) -> Typist:
    run = ("run", "worker", "--id", "echo", "-t", "--", "sh", "-c", ECHO)
    return Typist(agent.console.command(*run), agent.env)


def echo(agent: AcAgent, ssh: OpenSsh) -> list[Row]:
    typists = [_typist_on(agent), Typist(ssh.with_options("-tt", "worker", ECHO), ssh.env)]
    ours, theirs = samples = list[float](), list[float]()
    for _ in range(KEYS):
        for typist, own in zip(typists, samples, strict=True):
            time.sleep(KEY_PAUSE_SECONDS)
            own.append(1000 * typist.time_key())
    output(*agent.console.command("cancel", "echo"), env=agent.env)
    for typist in typists:
        typist.stop()
    slow, ssh_slow = percentile(ours, 99), percentile(theirs, 99)
    target, holds = f"within {ECHO_MARGIN_MS} ms of ssh", slow <= ssh_slow + ECHO_MARGIN_MS
    return [
        Row("A key's echo, p50", "ms", percentile(ours, 50), percentile(theirs, 50)),
        Row("A key's echo, p99", "ms", slow, ssh_slow, target, holds),
    ]


def flooded_echo(binary: Path, folder: Path) -> list[Row]:
    agent = DistantAgent(binary, folder)
    typist = _typist_on(agent)
    flooding = agent.detach("cat", str(lines_file()))
    wait_for("the flood", lambda: agent.link.up.delivered_bytes > 2 * BYTES_PER_SECOND)
    start, carried, times = time.monotonic(), agent.link.up.delivered_bytes, []
    for _ in range(FLOODED_KEYS):
        time.sleep(random.uniform(0, ROUND_TRIP_SECONDS))
        times.append(typist.time_key() / ROUND_TRIP_SECONDS)
    capacity = (time.monotonic() - start) * BYTES_PER_SECOND
    full = 100 * (agent.link.up.delivered_bytes - carried) / capacity
    for job in ("echo", flooding):
        agent.locally("jobs", "cancel", job)
    typist.stop()
    agent.stop()
    agent.link.close()
    shutil.rmtree(folder)
    unit, slowest, target = "round trips", max(times), f"under {ROUND_TRIPS} round trips"
    return [
        Row("A key's echo in a flood, median", unit, statistics.median(times)),
        Row("A key's echo in a flood, slowest", unit, slowest, None, target, slowest < ROUND_TRIPS),
        Row("Share of the link used meanwhile", "%", full),
    ]


def copy(binary: Path, ssh: OpenSsh, folder: Path) -> list[Row]:
    agent, shared = _allowing(binary, folder, "agent.files.copy"), folder / "shared"
    shared.mkdir()
    shared.chmod(0o777)
    agent.locally("policy", "set", "paths", str(shared))
    source, target = Path(shutil.copy(lines_file(), shared / "source")), shared / "target"

    def timed(argv: Sequence[Arg], env: Env) -> Callable[[], float]:
        def once() -> float:
            os.sync()
            start = time.perf_counter()
            output(*argv, env=env)
            seconds = time.perf_counter() - start
            if not filecmp.cmp(source, target, shallow=False):
                raise BenchError("the copy differs")
            target.unlink()
            return seconds

        return once

    rows = [
        _compare(
            name,
            timed(agent.console.command("cp", *paths), agent.env),
            timed(ssh.scp(*paths), ssh.env),
        )
        for name, paths in (
            ("Copying to a machine", (str(source), f"worker:{target}")),
            ("Copying from a machine", (f"worker:{source}", str(target))),
        )
    ]
    agent.stop()
    shutil.rmtree(folder)
    return rows


def forward(binary: Path, ssh: OpenSsh, folder: Path) -> list[Row]:
    agent, path = _allowing(binary, folder, "agent.net.forward"), lines_file()
    agent.locally("policy", "set", "forward_ports", str(SERVER_PORT))
    command = agent.console.command("forward", "worker", f"{OUR_PORT}:{SERVER_PORT}")
    client = Daemon(folder / "forward.log", *command, env=agent.env)
    tunnel = f"127.0.0.1:{SSH_PORT}:127.0.0.1:{SERVER_PORT}"
    output(*ssh.with_options("-O", "forward", "-L", tunnel, "worker"))
    client.wait_for("both ports", lambda: is_listening(OUR_PORT, SSH_PORT))

    with socket.create_server(("127.0.0.1", SERVER_PORT)) as server:

        def send() -> None:
            with server.accept()[0] as connection, path.open("rb") as file:
                connection.sendfile(file)

        def download(port: int) -> float:
            threading.Thread(target=send).start()
            start, received, buffer = time.perf_counter(), 0, bytearray(1 << 20)
            with socket.create_connection(("127.0.0.1", port)) as connection:
                while count := connection.recv_into(buffer):
                    received += count
            if received != path.stat().st_size:
                raise BenchError(f"port {port} gave {received} bytes")
            return time.perf_counter() - start

        row = _compare(
            "A forwarded download", lambda: download(OUR_PORT), lambda: download(SSH_PORT)
        )
    client.stop()
    agent.stop()
    shutil.rmtree(folder)
    return [row]


def _allowing(binary: Path, folder: Path, capability: str) -> AcAgent:
    agent = AcAgent(binary, folder)
    agent.locally("policy", "allow", capability)
    output(*agent.console.command("grant", "worker", capability), env=agent.env)
    return agent


def _compare(name: str, ours: Callable[[], float], theirs: Callable[[], float]) -> Row:
    """The median rates of runs that are taken in turns."""
    runs = [(ours(), theirs()) for _ in range(RUNS)]
    rate, ssh_rate = (FILE_MB / statistics.median(own) for own in zip(*runs, strict=True))
    target = f"{SHARE_OF_SSH} of ssh or more"
    return Row(name, "MB/s", rate, ssh_rate, target, rate >= SHARE_OF_SSH * ssh_rate)
