"""How soon a verb and a cancel are answered while jobs' output fills a slow link."""

import json
import os
import random
import re
import shutil
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ac_agent import AcAgent, Console
from harness import BenchError, Daemon, output, wait_for
from report import Row
from slow_link import BYTES_PER_SECOND, ROUND_TRIP_SECONDS, SlowLink
from workloads import lines_file

FLOODING_JOBS, QUIET_JOBS = 8, 32
# More than a job may have unacknowledged, so that it still runs when it is cancelled.
FILE_COPIES = 2
UNACKNOWLEDGED_BYTES, SPOOL_SECONDS = 256 << 20, 120
ROUND_TRIPS, FULL_PERCENT = 3, 90
# What a follower says on stderr, in the middle of the output.
NOTE = re.compile(rb"ac-agent: the job has stopped.*\n")


class DistantAgent(AcAgent):
    """It reaches its console through the slow link. The console's clients do not."""

    def route_to(self, console: Console) -> str:
        host, _, port = console.url.rpartition(":")
        self.link = SlowLink(int(port))
        return f"{host}:{self.link.port}"

    def time_verb(self, verb: str, job: str) -> float:
        """Round trips until a verb about a job is answered, the client's start included."""
        # Requests sent back to back would fall into step with the link's acknowledgements.
        time.sleep(random.uniform(0, ROUND_TRIP_SECONDS))
        call = self.console.command("call", "worker", verb, json.dumps({"id": job}))
        start = time.perf_counter()
        answer = output(*call, env=self.env)
        seconds = time.perf_counter() - start
        found = json.loads(answer)["job"]
        if found["id"] != job or found["status"] not in ("running", "cancelled"):
            raise BenchError(f"{verb} of {job} answered {answer}")
        return seconds / ROUND_TRIP_SECONDS

    def time_cancel(self, job: str) -> float:
        """Round trips until the console knows that a job with a backlog has been cancelled."""
        time.sleep(random.uniform(0, ROUND_TRIP_SECONDS))
        start = time.perf_counter()
        output(*self.console.command("cancel", job), env=self.env)
        while self.console.ask("job", job).get("ending") != "cancelled":
            if time.perf_counter() - start > SPOOL_SECONDS:
                raise BenchError(f"the console did not learn that job {job} was cancelled")
        return (time.perf_counter() - start) / ROUND_TRIP_SECONDS

    def all_are(self, status: str, jobs: list[str]) -> bool:
        """Asked on the machine, since the console gets a result only after the job's output."""
        shown = (json.loads(self.locally("jobs", "show", job, "--json")) for job in jobs)
        return all(job["status"] == status for job in shown)

    def wait_until_spooled(self) -> None:
        """Until the flooding jobs are paused, and the disk has what they are ahead of the link."""

        def are_paused() -> bool:
            spooled = sum(it.stat().st_size for it in self.state.glob("jobs/*/*.events"))
            return spooled >= FLOODING_JOBS * UNACKNOWLEDGED_BYTES

        wait_for("the jobs to be paused", are_paused, SPOOL_SECONDS)
        os.sync()


def flood(binary: Path, work: Path) -> list[Row]:
    path, folder = lines_file(), work / "flood"
    agent = DistantAgent(binary, folder)
    agent.configure("jobs", max_running=FLOODING_JOBS + QUIET_JOBS)
    # A short line first, as real jobs have, shows the link a quicker round trip than a flood can.
    quiet = [agent.detach("sh", "-c", "echo; exec sleep infinity") for _ in range(QUIET_JOBS)]
    wait_for("the quiet jobs to start", lambda: agent.all_are("running", quiet))
    unloaded = statistics.median(agent.time_verb("jobs.get", job) for job in quiet)

    flooding = [agent.detach("cat", *[str(path)] * FILE_COPIES) for _ in range(FLOODING_JOBS)]
    followers = [_follow(agent, job, folder) for job in flooding]
    wait_for("output from every job", lambda: all(_received(it) for it in followers))
    with ThreadPoolExecutor() as pool:
        spooled, early = pool.submit(agent.wait_until_spooled), list[float]()
        slowest_sync = pool.submit(_slowest_sync, folder, spooled.done)
        while not early or not spooled.done():
            early.append(agent.time_verb("jobs.get", random.choice(quiet)))
        spooled.result()

    start, carried = time.monotonic(), agent.link.up.delivered_bytes
    received = sum(map(_received, followers))
    verbs, cancels = [], []
    for job in quiet:
        verbs.append(agent.time_verb("jobs.get", job))
        cancels.append(agent.time_verb("jobs.cancel", job))
    statuses = [agent.time_cancel(job) for job in flooding]
    capacity = (time.monotonic() - start) * BYTES_PER_SECOND
    full = 100 * (agent.link.up.delivered_bytes - carried) / capacity
    useful = 100 * (sum(map(_received, followers)) - received) / capacity

    wait_for("the jobs to be cancelled", lambda: agent.all_are("cancelled", quiet + flooding))
    for follower in followers:
        follower.kill()
        _check_output(follower.log, path)
    agent.stop()
    agent.link.close()
    shutil.rmtree(folder)

    unit, quick = "round trips", f"under {ROUND_TRIPS} round trips"
    rows = [
        Row("A verb on the idle slow link, median", unit, unloaded),
        Row("The floor: a small sync while 2 GB spools, slowest", unit, slowest_sync.result()),
    ]
    for name, times in (
        ("A verb while a flood spools 2 GB", early),
        ("A verb in a flood", verbs),
        ("A cancel in a flood", cancels),
        ("A flooding job's status after its cancel", statuses),
    ):
        slowest = max(times)
        rows += [
            Row(f"{name}, median", unit, statistics.median(times)),
            Row(f"{name}, slowest", unit, slowest, None, quick, slowest < ROUND_TRIPS),
        ]
    target = f"at least {FULL_PERCENT}%"
    return [
        *rows,
        Row("Share of the link used in a flood", "%", full, None, target, full >= FULL_PERCENT),
        Row("Share of the link that reached followers as output", "%", useful),
    ]


def _slowest_sync(folder: Path, is_over: Callable[[], bool]) -> float:
    """In round trips. A verb waits for two of the console's, on the same disk."""
    slowest = 0.0
    with (folder / "synced").open("wb", buffering=0) as file:
        while not is_over():
            start = time.perf_counter()
            os.pwrite(file.fileno(), os.urandom(128), 0)
            os.fdatasync(file.fileno())
            slowest = max(slowest, time.perf_counter() - start)
            time.sleep(ROUND_TRIP_SECONDS / 2)
    return slowest / ROUND_TRIP_SECONDS


def _follow(agent: AcAgent, job: str, folder: Path) -> Daemon:
    follow = agent.console.command("logs", job, "--follow")
    return Daemon(folder / f"{job}.log", *follow, env=agent.env)


def _received(follower: Daemon) -> int:
    return follower.log.stat().st_size


def _check_output(log: Path, original: Path) -> None:
    received = NOTE.sub(b"", log.read_bytes())
    with original.open("rb") as file:
        if received != file.read(len(received)):
            raise BenchError(f"job {log.stem} delivered other bytes, from {received[:200]!r} on")
