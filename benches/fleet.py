"""One console with thousands of machines, which the program in simulator/ plays."""

import http.client
import json
import random
import resource
import shutil
import ssl
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import procfs
from ac_agent import AcAgent, Console
from harness import BenchError, Daemon, output, wait_for
from report import Row, percentile

MACHINES, MEMORY_MIB = 10_000, 300
DOWN_SECONDS, RETURN_SECONDS = 1, 30
# With these pauses, each series spans a heartbeat of every machine.
DISPATCHES, PAUSE_SECONDS, DISPATCH_MS = 1000, 0.015, 50
QUEUED_JOBS, QUEUE_MACHINES, REFILL_MS = 10_000, 1000, 50
# Each job takes a random time in this range, so about 250 slots come free in a second.
JOB_SECONDS = (2, 6)
PATIENCE_SECONDS = 300
# Below the ports that the kernel gives to clients, so that it is free again after the restart.
ADDRESS = "127.0.0.1:8790"
LABEL, JOB = "pool", {"command": ["true"]}
SPARE_DESCRIPTORS = 2000
# What the simulator prints.
CONNECTED, DROPPED = "all connected", "one dropped"


class Api:
    """The owner's client, on one open connection."""

    def __init__(self, data: Path, address: str = ADDRESS) -> None:
        tls = ssl.create_default_context(cafile=data / "cert.pem")
        self._connection = http.client.HTTPSConnection(address, context=tls)
        self._headers = {"Authorization": f"Bearer {(data / 'operator-token').read_text().strip()}"}

    def call(self, path: str, body: object = None) -> bytes:
        method, sent = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        self._connection.request(method, f"/api/{path}", sent, self._headers)
        response = self._connection.getresponse()
        answer = response.read()
        if response.status != 200:
            raise BenchError(f"{path} answered {response.status}: {answer[:300]!r}")
        return answer


def fleet(binary: Path, simulator: Path, folder: Path) -> list[Row]:
    offer = real_offer(binary, folder / "sample")
    console, data = Console(binary, folder, "--self-signed", listen=ADDRESS), folder / "console"
    machines = simulate(simulator, console, folder, MACHINES, offer)
    wait_for_history(machines, [CONNECTED])
    peak_mib = procfs.peak_rss_mib(console.pid)

    console.kill()
    time.sleep(DOWN_SECONDS)
    start = time.perf_counter()
    console.start()
    wait_for_history(machines, [CONNECTED, DROPPED, CONNECTED])
    back = time.perf_counter() - start

    api, among = Api(data), f"{MACHINES:,} machines"
    if f"ac_console_machines_online {MACHINES}\n".encode() not in api.call("metrics"):
        raise BenchError("the console does not count every machine as online")
    rows = [
        *dispatches(api, f"Dispatch by name among {among}", by_name),
        *dispatches(api, f"Dispatch by label among {among}", _by_label),
    ]
    wait_for_history(machines, [CONNECTED, DROPPED, CONNECTED])
    peak_mib = max(peak_mib, procfs.peak_rss_mib(console.pid))
    machines.stop()
    console.stop()
    shutil.rmtree(folder)
    return [
        under(MEMORY_MIB, f"Peak RSS of the console, {among}", "MiB", peak_mib),
        under(RETURN_SECONDS, f"All {among} back after the console's restart", "s", back),
        *rows,
    ]


def queue(binary: Path, simulator: Path, folder: Path) -> list[Row]:
    offer = real_offer(binary, folder / "sample")
    offer["limits"]["maxRunning"] = 1
    console = Console(binary, folder, "--self-signed", listen=ADDRESS)
    api, start = Api(folder / "console"), time.perf_counter()
    ids = [f"job-{number}" for number in range(QUEUED_JOBS)]
    for name in ids:
        job = {"command": ["sleep", str(random.uniform(*JOB_SECONDS))]}
        api.call("dispatches", {"id": name, "labels": [LABEL], "waitMs": 3_600_000, "job": job})
    rate = QUEUED_JOBS / (time.perf_counter() - start)
    machines = simulate(simulator, console, folder, QUEUE_MACHINES, offer)
    machines.wait_for_log(CONNECTED)

    api, start = Api(folder / "console"), time.perf_counter()
    while f'ac_console_jobs{{status="done"}} {QUEUED_JOBS}\n'.encode() not in api.call("metrics"):
        machines.check()
        if time.perf_counter() - start > PATIENCE_SECONDS:
            raise BenchError("the queue does not drain")
        time.sleep(1)
    drained = time.perf_counter() - start
    lines = machines.log.read_text().splitlines()
    started = [json.loads(line) for line in lines if line != CONNECTED]
    if sorted(it["job"] for it in started) != sorted(ids):
        raise BenchError("some job did not start exactly once")
    idle = [it["idleSeconds"] * 1e3 for it in started if it["idleSeconds"] is not None]
    machines.stop()
    console.stop()
    shutil.rmtree(folder)
    return [
        Row("Jobs queued by one client", "a second", round(rate)),
        Row(f"{QUEUED_JOBS:,} queued jobs drained over {QUEUE_MACHINES:,} machines", "s", drained),
        Row("A freed slot is filled, p50", "ms", percentile(idle, 50)),
        under(REFILL_MS, "A freed slot is filled, p99", "ms", percentile(idle, 99)),
    ]


def real_offer(binary: Path, folder: Path) -> Any:
    agent = AcAgent(binary, folder)
    [machine] = agent.console.ask("machines")
    agent.stop()
    return machine["offer"]


def simulate(simulator: Path, console: Console, folder: Path, count: int, offer: Any) -> Daemon:
    _, descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptors < (needed := count + SPARE_DESCRIPTORS):
        raise BenchError(f"{count:,} machines need `ulimit -Hn {needed}`")
    enrol = console.command("enrol", "--uses", str(count), "--label", f"linux,{LABEL}")
    return Daemon(
        folder / "simulator.log",
        *("prlimit", f"--nofile={descriptors}", simulator, "--address", ADDRESS),
        *("--certificate", folder / "console/cert.pem", "--machines", str(count)),
        *("--offer", json.dumps(offer)),
        env={**console.env, "ENROLMENT_TOKEN": output(*enrol, env=console.env)},
    )


def wait_for_history(simulator: Daemon, expected: list[str]) -> None:
    def has_happened() -> bool:
        simulator.check()
        history = simulator.log.read_text().splitlines()
        if len(history) > len(expected):
            raise BenchError(f"a machine lost its link: {history}")
        return history == expected

    wait_for("every machine to connect", has_happened, PATIENCE_SECONDS)


def dispatches(api: Api, name: str, dispatch: Callable[[Api, str], bytes]) -> list[Row]:
    times = []
    for _ in range(DISPATCHES):
        job, start = random.randbytes(10).hex(), time.perf_counter()
        request = dispatch(api, job)
        times.append((time.perf_counter() - start) * 1e3)
        if not (json.loads(request)["answer"] or {}).get("ok"):
            raise BenchError(f"job {job} was not accepted: {request!r}")
        printed = api.call(f"jobs/{job}/log?follow=true").decode()
        status = json.loads(api.call(f"jobs/{job}"))["status"]
        if (printed, status) != (f"{job}\n", "done"):
            raise BenchError(f"job {job} printed {printed!r} and is {status}")
        time.sleep(PAUSE_SECONDS)
    return [
        Row(f"{name}, p50", "ms", percentile(times, 50)),
        under(DISPATCH_MS, f"{name}, p99", "ms", percentile(times, 99)),
    ]


def by_name(api: Api, job: str) -> bytes:
    path = f"machines/machine-{random.randrange(MACHINES)}/requests?holdMs=25000"
    return api.call(path, {"id": job, "verb": "jobs.start", "body": JOB})


def _by_label(api: Api, job: str) -> bytes:
    [placed] = json.loads(api.call("dispatches", {"id": job, "labels": [LABEL], "job": JOB}))[
        "jobs"
    ]
    return api.call(f"machines/{placed['machineName']}/requests/{job}?holdMs=25000")


def under(limit: int, name: str, unit: str, value: float) -> Row:
    return Row(name, unit, value, None, f"under {limit} {unit}", value < limit)
