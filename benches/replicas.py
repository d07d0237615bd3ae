"""The console as replicas on PostgreSQL and S3."""

import json
import random
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fleet
import history
import pages
import procfs
from ac_agent import AcAgent, Console
from fleet import CONNECTED, DROPPED, MACHINES, RETURN_SECONDS, Api, by_name, under
from harness import BenchError, wait_for
from report import Row
from services import Services, start_nginx
from workloads import FILE_MB, lines_file, time_cat

ADDRESSES = [f"127.0.0.1:{port}" for port in (8791, 8792, 8793)]
# Two heartbeats of every machine.
IDLE_SECONDS = 30
CLIENTS, JOBS_PER_CLIENT = 16, 150
LOG_RUNS, LOG_SHARE = 5, 0.5
SIZES = pages.Size(100_000, 1_000), pages.Size(1_000_000, 1_000)


class ReplicatedAgent(AcAgent):
    """It is connected to one replica, and its client uses another."""

    def __init__(self, binary: Path, folder: Path, *flags: str) -> None:
        self.CONSOLE_FLAGS = flags
        super().__init__(binary, folder)
        (folder / "other").mkdir()
        self.other = Console(binary, folder / "other", *flags)
        self.env = self.other.env

    def stop(self) -> None:
        super().stop()
        self.other.stop()


def failover(binary: Path, simulator: Path, tools: Path, folder: Path) -> list[Row]:
    offer, services = fleet.real_offer(binary, folder / "sample"), Services(tools, folder)
    flags = ("--self-signed", *services.new_storage("fleet"))
    replicas = []
    for address in ADDRESSES:
        (folder / address).mkdir()
        replicas.append(Console(binary, folder / address, *flags, listen=address))
    first, data = replicas[0], folder / ADDRESSES[0] / "console"
    nginx = start_nginx(folder, fleet.ADDRESS, data, ADDRESSES)
    empty_mib = sum(procfs.rss_mib(it.pid) for it in replicas)
    machines = fleet.simulate(simulator, first, folder / ADDRESSES[0], MACHINES, offer)
    fleet.wait_for_history(machines, [CONNECTED])

    def cpu_ms() -> list[float]:
        groups = [it.pid for it in replicas], [services.database.pid]
        return [sum(procfs.activity(pid).cpu_ms for pid in pids) for pids in groups]

    def cpu_ms_since(before: list[float], units: float) -> list[float]:
        return [(now - then) / units for now, then in zip(cpu_ms(), before, strict=True)]

    before = cpu_ms()
    time.sleep(IDLE_SECONDS)
    idle = cpu_ms_since(before, IDLE_SECONDS)
    machine_kib = (sum(procfs.rss_mib(it.pid) for it in replicas) - empty_mib) * 1024 / MACHINES

    lost = int(services.sql("fleet", _count_leases((data / "replica").read_text())))
    first.kill()
    start = time.perf_counter()
    fleet.wait_for_history(machines, [CONNECTED, DROPPED, CONNECTED])
    back = time.perf_counter() - start

    # It has no machines now, so each request through it is for another replica's.
    first.start()
    api, online = Api(data, ADDRESSES[0]), f"ac_console_machines_online {MACHINES}\n".encode()
    wait_for("it to count every machine as online", lambda: online in api.call("metrics"))
    dispatches = fleet.dispatches(api, "Dispatch through another replica", by_name)

    def totals() -> list[int]:
        sql = "SELECT generation, pg_database_size(current_database()) FROM storage"
        return [int(it) for it in services.sql("fleet", sql).split("|")]

    jobs, (turns, size), before = CLIENTS * JOBS_PER_CLIENT, totals(), cpu_ms()
    start = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [Api(data, ADDRESSES[it % len(ADDRESSES)]) for it in range(CLIENTS)]
        list(pool.map(_run_jobs, clients))
    rate, per_job = jobs / (time.perf_counter() - start), cpu_ms_since(before, jobs)
    turns, size = (now - then for now, then in zip(totals(), (turns, size), strict=True))

    fleet.wait_for_history(machines, [CONNECTED, DROPPED, CONNECTED])
    machines.stop()
    nginx.stop()
    for replica in replicas:
        replica.stop()
    services.stop()
    shutil.rmtree(folder)
    among = f"{MACHINES:,} idle machines"
    return [
        Row("Machines of the killed replica", "", lost),
        under(RETURN_SECONDS, "All of them back on the other two", "s", back),
        *dispatches,
        Row("Replicas' memory for each machine", "KiB", machine_kib),
        Row(f"Replicas' CPU time for {among}", "ms a second", idle[0]),
        Row(f"PostgreSQL's CPU time for {among}", "ms a second", idle[1]),
        Row(f"Jobs from {CLIENTS} clients", "a second", round(rate)),
        Row("Replicas' CPU time for each job", "ms", per_job[0]),
        Row("PostgreSQL's CPU time for each job", "ms", per_job[1]),
        Row("Turns at the write lock for each job", "", turns / jobs),
        Row("The database's growth for each job", "KiB", size / jobs / 1024),
    ]


def logs(binary: Path, embedded: AcAgent, tools: Path, folder: Path) -> list[Row]:
    services, path = Services(tools, folder), lines_file()
    replicated = ReplicatedAgent(binary, folder, "--self-signed", *services.new_storage("logs"))
    runs = [
        [FILE_MB / time_cat(it, path) for it in (embedded, replicated)] for _ in range(LOG_RUNS)
    ]
    replicated.stop()
    services.stop()
    shutil.rmtree(folder)
    alone, shared = map(statistics.median, zip(*runs, strict=True))
    target, holds = f"{LOG_SHARE} of that or more", shared >= alone * LOG_SHARE
    return [
        Row("Throughput of an embedded console", "MB/s", alone),
        Row("Throughput through two replicas", "MB/s", shared, None, target, holds),
    ]


def lists(binary: Path, tools: Path, folder: Path) -> list[Row]:
    services, consoles = Services(tools, folder), []
    for size in SIZES:
        name, null = f"jobs{size.jobs}", subprocess.DEVNULL
        agent = ReplicatedAgent(binary, folder / name, *services.new_storage(name))
        client = agent.client("echo", "one of many jobs")
        subprocess.run(client, env=agent.env, stdin=null, stdout=null, check=True)
        agent.stop()
        services.sql(name, history.fill_statements(*size))
        agent.console.start()
        consoles.append(agent.console)
    rows = pages.compare(consoles, SIZES, pages.LISTS)
    services.stop()
    shutil.rmtree(folder)
    return rows


def _count_leases(replica: str) -> str:
    return f"SELECT count(*) FROM leases WHERE replica = '{replica}'"


def _run_jobs(api: Api) -> None:
    for _ in range(JOBS_PER_CLIENT):
        job = random.randbytes(10).hex()
        accepted = json.loads(by_name(api, job))["answer"]
        if not accepted or api.call(f"jobs/{job}/log?follow=true") != f"{job}\n".encode():
            raise BenchError(f"job {job} did not print its id")
