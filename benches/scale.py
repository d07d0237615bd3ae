"""Whether time and memory grow no faster than the work, at ten times the usual amount."""

import shutil
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import procfs
from ac_agent import AcAgent
from harness import BenchError, output
from report import Row

GROWTH, ROUNDS = 10, 3
LINES = 50_000
TEXT = "\n".join(map(str, range(1, LINES + 1)))
# An allocator takes memory in steps, so less than this cannot be compared.
SMALLEST_MIB = 1


def _jobs(agent: AcAgent, count: int, _: Path) -> None:
    _at_once(count, lambda: output(*agent.client("seq", str(LINES)), env=agent.env))


def _followers(agent: AcAgent, count: int, _: Path) -> None:
    follow = agent.console.command("logs", agent.detach("seq", str(LINES)), "--follow")
    _at_once(count, lambda: output(*follow, env=agent.env))


def _channels(agent: AcAgent, count: int, _: Path) -> None:
    echo = agent.console.command("run", "worker", "--stdin", "--", "cat")
    _at_once(count, lambda: output(*echo, env=agent.env, stdin=TEXT))


def _files(agent: AcAgent, count: int, folder: Path) -> None:
    sent, back = folder / "sent", folder / "back"
    sent.mkdir()
    for number in range(count):
        (sent / str(number)).write_text(f"{folder} {number}")
    flags = ("--file", f"{sent}:sent", "--artifact", "sent", "--download", str(back))
    output(*agent.console.command("run", "worker", *flags, "--", "true"), env=agent.env)
    if len(list((back / "sent").iterdir())) != count:
        raise BenchError("some files did not come back")


def _at_once(count: int, client: Callable[[], str]) -> None:
    with ThreadPoolExecutor(count) as pool:
        if any(text != TEXT for text in pool.map(lambda _: client(), range(count))):
            raise BenchError("a client's output was not whole")


Work = Callable[[AcAgent, int, Path], None]
# Each with its usual amount.
WORK: dict[str, tuple[Work, int]] = {
    "jobs": (_jobs, 10),
    "files": (_files, 500),
    "followers": (_followers, 10),
    "channels": (_channels, 10),
}


def scale(binary: Path, folder: Path) -> list[Row]:
    rows, target = [], f"at most {GROWTH} times"
    for name, (work, usual) in WORK.items():
        many = usual * GROWTH
        (seconds, mib), (more_seconds, more_mib) = (
            _cost(binary, folder, work, count) for count in (usual, many)
        )
        fits = more_mib <= max(mib, SMALLEST_MIB) * GROWTH
        rows += [
            Row(f"Time of {usual:,} {name}", "s", seconds),
            Row(
                f"Time of {many:,} {name}",
                "s",
                more_seconds,
                None,
                target,
                more_seconds <= seconds * GROWTH,
            ),
            Row(f"Memory for {usual:,} {name}", "MiB", mib),
            Row(f"Memory for {many:,} {name}", "MiB", more_mib, None, target, fits),
        ]
    return rows


def _cost(binary: Path, folder: Path, work: Work, count: int) -> tuple[float, float]:
    """The median time, and how much a new agent's and console's peak RSS grow together."""
    agent = AcAgent(binary, folder)
    agent.configure("jobs", max_running=count)

    def once(amount: int, name: str) -> float:
        (folder / name).mkdir()
        start = time.perf_counter()
        work(agent, amount, folder / name)
        return time.perf_counter() - start

    def peak() -> float:
        return procfs.peak_rss_mib(agent.pid) + procfs.peak_rss_mib(agent.console_pid)

    once(1, "warm-up")
    before = peak()
    seconds = statistics.median(once(count, str(number)) for number in range(ROUNDS))
    grown = peak() - before
    agent.stop()
    shutil.rmtree(folder)
    return seconds, grown
