"""Runs `ticker.py` as jobs, and reads and checks their lines as `console run` delivers them."""

import os
import selectors
import shutil
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import ticker
from ac_agent import AcAgent
from harness import BenchError, job_inputs

PATIENCE_SECONDS = 120


class Line(NamedTuple):
    """Both times are on the machine's one monotonic clock."""

    written_ns: int
    read_ns: int


class Stream:
    """One job's lines so far."""

    def __init__(self) -> None:
        self.lines: list[Line] = []
        self._rest = b""

    def take(self, data: bytes, read_ns: int) -> None:
        self._rest += data
        while len(self._rest) >= ticker.LINE_BYTES:
            line, self._rest = self._rest[: ticker.LINE_BYTES], self._rest[ticker.LINE_BYTES :]
            written = line.partition(b" ")[2].partition(b" ")[0]
            if not written.isdigit() or line != ticker.line(len(self.lines), int(written)):
                raise BenchError(f"line {len(self.lines)} of a job arrived as {line!r}")
            self.lines.append(Line(int(written), read_ns))

    def is_complete(self) -> bool:
        return self._rest == f"{len(self.lines)}\n".encode()


class Followers:
    def __init__(self, agent: AcAgent, folder: Path, jobs: int, gap_seconds: float) -> None:
        self._stop_file = job_inputs() / f"stop-{folder.name}"
        self._log = folder / "followers.log"
        self._selector = selectors.DefaultSelector()
        self._clients = []
        self.streams = [Stream() for _ in range(jobs)]
        # A job may see neither this checkout nor the Python that runs the benchmark.
        script = shutil.copy(ticker.__file__, job_inputs())
        job = ("python3", "-IS", str(script), str(gap_seconds), str(self._stop_file))
        with self._log.open("ab") as log:
            for stream in self.streams:
                client = subprocess.Popen(
                    agent.client(*job),
                    env=agent.env,
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=log,
                )
                assert client.stdout
                self._selector.register(client.stdout, selectors.EVENT_READ, stream)
                self._clients.append(client)

    def read_until(self, what: str, is_met: Callable[[], bool]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not is_met():
            if time.monotonic() > deadline or not self._selector.get_map():
                raise self._failure(f"waited in vain for {what}")
            for key, _ in self._selector.select(timeout=0.05):
                if data := os.read(key.fd, 1 << 16):
                    key.data.take(data, time.monotonic_ns())
                else:
                    self._selector.unregister(key.fileobj)

    def read_for(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        self.read_until(f"{seconds:g} s of output", lambda: time.monotonic() > end)

    def catch_up(self, moment_ns: int) -> int:
        """The time by which every stream had delivered a line written after `moment_ns`."""
        self.read_until(
            "new output from every job",
            lambda: all(it.lines and it.lines[-1].written_ns > moment_ns for it in self.streams),
        )
        return max(
            next(line.read_ns for line in stream.lines if line.written_ns > moment_ns)
            for stream in self.streams
        )

    def finish(self) -> None:
        """Ends the jobs, and checks that each has succeeded and delivered every line."""
        self._stop_file.touch()
        self.read_until("the jobs to end", lambda: not self._selector.get_map())
        self._selector.close()
        for client, stream in zip(self._clients, self.streams, strict=True):
            client.communicate()
            if client.returncode or not stream.is_complete():
                lines = len(stream.lines)
                raise self._failure(f"a job broke off at line {lines}, with {client.returncode}")

    def _failure(self, message: str) -> BenchError:
        return BenchError(f"{message}: {self._log.read_text()[-2000:]}")
