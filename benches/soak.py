"""Whether memory, descriptors, threads, mounts and disk stay level under steady mixed work."""

import json
import os
import shutil
import statistics
import threading
import time
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import procfs
from flood import DistantAgent
from harness import BenchError, output
from report import Row
from toolbox import McpClient

SECONDS, SAMPLE_SECONDS = 3600, 1
# As shares of the run. Every retention limit below is reached well before the first.
EARLY, LATE = (0.2, 0.35), (0.85, 1.0)
MAX_JOBS, MAX_RECEIPTS = 100, 300
LINES = 10_000
# Each is done again after this many seconds.
JOB_GAP, FOLLOWER_GAP, VERB_GAP, TOOL_GAP, CUT_GAP = 0.5, 1, 0.5, 0.2, 10
CHANNEL_GAP, FILE_GAP, QUEUE_GAP = 1, 2, 1
JOB_CLIENTS = 3
# The number of jobs that run at a sample varies. A leak would grow with the thousands that end.
MOUNTS_OF_RUNNING_JOBS, PROCESSES_OF_RUNNING_JOBS = 100, 10
FILE_BYTES, MAX_CACHE_BYTES = 10_000, 2_000_000


class Gauge(NamedTuple):
    name: str
    unit: str
    read: Callable[[], float]
    # What "flat" allows, since allocators, thread pools and SQLite's free pages are not exact.
    slack: float | None


class Soaked(DistantAgent):
    CONSOLE_FLAGS = (
        *DistantAgent.CONSOLE_FLAGS,
        "--keep-logs",
        "30s",
        "--keep-history",
        "60s",
        "--max-files",
        "4MiB",
    )


class Work:
    """The things that are done over and over. Each checks its own result."""

    def __init__(self, agent: Soaked, folder: Path) -> None:
        self._agent, self._note = agent, folder / "work/note.txt"
        self._note.parent.mkdir()
        self._note.write_text("hello\n")
        self._mcp = McpClient(agent, self._note.parent)
        self._folder = folder
        self._lines = "\n".join(map(str, range(1, LINES + 1)))
        agent.locally("policy", "allow", "agent.tools.schedule")
        agent.console.ask("grant", "worker", "agent.tools.schedule")
        agent.console.ask("label", "worker", "soaked")
        agent.locally("schedule", "add", "--id", "tick", "--every", "1s", "--", "date")

    def job(self) -> None:
        if output(*self._agent.client("seq", str(LINES)), env=self._agent.env) != self._lines:
            raise BenchError("a job's output was not whole")

    def follower(self) -> None:
        job = self._agent.detach("sh", "-c", f"sleep 0.3; seq {LINES}")
        follow = self._agent.console.command("logs", job, "--follow")
        if output(*follow, env=self._agent.env) != self._lines:
            raise BenchError("a follower's output was not whole")

    def channel(self) -> None:
        if self._run("worker", "--stdin", "--", "cat", stdin=self._lines) != self._lines:
            raise BenchError("a job's input did not come back whole")

    def files(self) -> None:
        sent, content = self._folder / "sent", os.urandom(FILE_BYTES)
        sent.write_bytes(content)
        back = self._folder / "back"
        flags = ("--file", f"{sent}:sent", "--artifact", "twice", "--download", str(back))
        self._run("worker", *flags, "--", "sh", "-c", "cat sent sent > twice")
        if (back / "twice").read_bytes() != content * 2:
            raise BenchError("an artifact differs")
        shutil.rmtree(back)

    def queued(self) -> None:
        if self._run("--label", "soaked", "--wait", "1m", "--", "echo", "ran") != "ran":
            raise BenchError("a queued job did not run")

    def _run(self, *argv: str, stdin: str = "") -> str:
        return output(*self._agent.console.command("run", *argv), env=self._agent.env, stdin=stdin)

    def verb(self) -> None:
        call = self._agent.console.command("call", "worker", "schedules.list")
        if len(json.loads(output(*call, env=self._agent.env))["schedules"]) != 1:
            raise BenchError("the schedule was not listed")

    def tool(self) -> None:
        if self._mcp.call("read_file", path=str(self._note))[1] != "hello\n":
            raise BenchError("read_file did not give the file")


def soak(binary: Path, folder: Path) -> list[Row]:
    agent = Soaked(binary, folder)
    agent.configure(
        "retention", max_jobs=MAX_JOBS, max_receipts=MAX_RECEIPTS, max_cache=MAX_CACHE_BYTES
    )
    work, gauges, done = Work(agent, folder), _gauges(agent), threading.Event()
    start, samples = time.monotonic(), list[tuple[float, list[float]]]()

    def sample() -> None:
        samples.append(((time.monotonic() - start) / SECONDS, [it.read() for it in gauges]))

    def repeat(action: Callable[[], None], gap: float) -> int:
        count = 0
        while not done.wait(gap):
            action()
            count += 1
        return count

    chores = [
        *[("jobs", work.job, JOB_GAP)] * JOB_CLIENTS,
        ("jobs", work.follower, FOLLOWER_GAP),
        ("jobs with a channel", work.channel, CHANNEL_GAP),
        ("jobs with files", work.files, FILE_GAP),
        ("queued jobs", work.queued, QUEUE_GAP),
        ("verbs", work.verb, VERB_GAP),
        ("MCP calls", work.tool, TOOL_GAP),
        ("link cuts", agent.link.cut, CUT_GAP),
        ("samples", sample, SAMPLE_SECONDS),
    ]
    counts = dict.fromkeys((name for name, _, _ in chores), 0)
    with ThreadPoolExecutor(len(chores)) as pool:
        running = {pool.submit(repeat, action, gap): name for name, action, gap in chores}
        try:
            wait(running, timeout=SECONDS, return_when=FIRST_EXCEPTION)
        finally:
            done.set()
    for future, name in running.items():
        counts[name] += future.result()
    agent.stop()
    agent.link.close()
    shutil.rmtree(folder)

    rows = [Row(f"Soak of {SECONDS / 60:g} minutes: {name}", "", n) for name, n in counts.items()]
    for column, (name, unit, _, slack) in enumerate(gauges):
        early, late = (
            statistics.median(values[column] for at, values in samples if begin <= at <= end)
            for begin, end in (EARLY, LATE)
        )
        target = None if slack is None else " ".join(f"at most {slack:g} {unit} more".split())
        holds = None if slack is None else late <= early + slack
        rows.append(Row(f"{name}, early", unit, early))
        rows.append(Row(f"{name}, late", unit, late, None, target, holds))
    return rows


def _gauges(agent: Soaked) -> list[Gauge]:
    audit = agent.state / "audit"

    def of(who: str, pid: int, disk: Callable[[], float]) -> list[Gauge]:
        return [
            Gauge(f"Anonymous memory of the {who}", "MiB", lambda: procfs.anonymous_mib(pid), 1),
            Gauge(f"RSS of the {who}", "MiB", lambda: procfs.rss_mib(pid), 2),
            Gauge(f"Descriptors of the {who}", "", lambda: procfs.descriptors(pid), 4),
            Gauge(f"Threads of the {who}", "", lambda: procfs.threads(pid), 2),
            Gauge(f"Disk of the {who}", "MiB", disk, 2),
        ]

    return [
        *of("agent", agent.pid, lambda: _disk_mib(agent.state) - _disk_mib(audit)),
        Gauge("Mounts in all namespaces", "", procfs.mounts, MOUNTS_OF_RUNNING_JOBS),
        Gauge("Processes", "", lambda: len(procfs.tree(1)), PROCESSES_OF_RUNNING_JOBS),
        # Its limit is fixed, and far beyond what this run writes.
        Gauge("Disk of the agent's audit log", "MiB", lambda: _disk_mib(audit), None),
        *of("console", agent.console_pid, lambda: _disk_mib(agent.console.database.parent)),
    ]


def _disk_mib(folder: Path) -> float:
    """Blocks in use. Files come and go while they are counted."""
    total = 0.0
    with suppress(FileNotFoundError):
        for path in folder.iterdir():
            with suppress(FileNotFoundError):
                total += path.lstat().st_blocks * 512 / 2**20
            total += _disk_mib(path) if path.is_dir() else 0
    return total
