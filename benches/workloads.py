"""The timed work, which is the same code for every worker."""

import io
import statistics
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from harness import Arg, BenchError, Env, flush, job_inputs

FILE_MB = 200
LINE = b"%09d" + b" log line" * 10 + b"\n"
# How long after it has connected a worker's memory counts as fresh.
FRESH_SECONDS = 2


class Worker(Protocol):
    """A machine that runs commands, as its controller sees it."""

    @property
    def pid(self) -> int:
        """The daemon on the worker's side."""

    @property
    def env(self) -> Env:
        """The client's environment."""

    def client(self, *argv: str) -> list[Arg]:
        """The command line that runs `argv` on the worker."""


def lines_file() -> Path:
    """What a job prints: `FILE_MB` of numbered lines, read once so that no run waits for disk."""
    path = job_inputs() / "lines.txt"
    if not path.exists():
        numbers = range(FILE_MB * 10**6 // len(LINE % 0))
        with path.open("wb") as file:
            file.writelines(LINE % number for number in numbers)
        path.chmod(0o644)
        flush(path)
    subprocess.run(["cat", path], stdout=subprocess.DEVNULL, check=True)
    return path


def time_true(worker: Worker) -> float:
    """Seconds to run `true`, the client's start included."""
    return time_command(worker.client("true"), worker.env)


def time_command(argv: list[Arg], env: Env, folder: Path | None = None) -> float:
    null, start = subprocess.DEVNULL, time.perf_counter()
    # No timeout, since with one Python polls for the exit and rounds the time up.
    subprocess.run(argv, env=env, cwd=folder, stdin=null, stdout=null, check=True)
    return time.perf_counter() - start


def time_cat(worker: Worker, path: Path, copies: int = 1) -> float:
    """Seconds to receive a file `copies` times over from one `cat`."""
    argv = worker.client("cat", *[str(path)] * copies)
    start = time.perf_counter()
    with subprocess.Popen(
        argv, env=worker.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, bufsize=0
    ) as client:
        assert isinstance(client.stdout, io.RawIOBase)
        received = _drain(client.stdout)
    seconds = time.perf_counter() - start
    expected = path.stat().st_size * copies
    if client.returncode or received != expected:
        raise BenchError(
            f"{argv[0]} delivered {received} of {expected} bytes and exited with "
            f"{client.returncode}"
        )
    return seconds


def time_copies(path: Path, folder: Path) -> float:
    """Seconds to store a file's bytes twice at once, and sync one copy. Both stay, as logs do."""
    copy = ["dd", f"if={path}", "bs=1M", "status=none"]
    name = f"of={folder}/copy-{time.monotonic_ns()}"
    start = time.perf_counter()
    with subprocess.Popen([*copy, f"{name}-unsynced"]) as unsynced:
        subprocess.run([*copy, name, "conv=fdatasync"], check=True)
    if unsynced.returncode:
        raise BenchError(f"dd exited with {unsynced.returncode}")
    return time.perf_counter() - start


def medians(warm_up: int, rounds: int, *samplers: Callable[[], float]) -> list[float]:
    """Each sampler's median. They take turns, so that drift in the machine hits all of them."""
    samples = [[sample() for sample in samplers] for _ in range(warm_up + rounds)]
    return [statistics.median(own) for own in zip(*samples[warm_up:], strict=True)]


def _drain(stream: io.RawIOBase) -> int:
    buffer, total = bytearray(1 << 20), 0
    while n := stream.readinto(buffer):
        total += n
    return total
