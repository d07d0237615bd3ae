"""The time to run `true`, beside multiplexed ssh: alone, from far away, and from many clients."""

import os
import shutil
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from openssh import OpenSsh
from owner import CHECKOUT_FILES, OwnersAgent, bubblewrap
from report import Row
from slow_link import ROUND_TRIP_SECONDS, SlowLink
from workloads import medians, time_command, time_true

# A lone job finds the machine's caches cold.
LONE_WARM_UP, LONE_ROUNDS, PAUSE_SECONDS = 1, 21, 1.1
# Each permission, with the multiple of ssh's time that it may take.
PERMISSIONS = {"workspace_write": 1.5, "full_access": 1}
# The client, the supervisor and the command. The console syncs twice, and the machine 4 times.
PROGRAMS, SYNCS = 3, 6
DISTANT_ROUNDS, ROUND_TRIPS = 21, 3.3
CLIENTS, JOBS_PER_CLIENT, CROWD_ROUNDS, SHARE_OF_SSH = 20, 20, 3, 0.7


def after_a_pause(binary: Path, ssh: OpenSsh, folder: Path) -> list[Row]:
    agent = OwnersAgent(binary, folder)
    checkouts = {files: agent.add_checkout(files) for files in CHECKOUT_FILES}
    cases = [(permission, files) for permission in PERMISSIONS for files in checkouts]

    def lone(once: Callable[[], float]) -> float:
        time.sleep(PAUSE_SECONDS)
        return once() * 1e3

    jobs = (partial(agent.time_job, checkouts[files], permission) for permission, files in cases)
    floors: list[Callable[[], float]] = [
        partial(_time_floor, folder),
        partial(time_command, agent.directly(*bubblewrap(agent.repos), "true"), agent.agent_env),
        partial(time_command, agent.directly("true"), agent.agent_env),
    ]
    samplers: list[Callable[[], float]] = [partial(time_true, ssh), *floors, *jobs]
    theirs, floor, wrapped, plain, *ours = medians(
        LONE_WARM_UP, LONE_ROUNDS, *(partial(lone, it) for it in samplers)
    )
    agent.stop()
    shutil.rmtree(folder)

    rows = []
    for (permission, files), ms in zip(cases, ours, strict=True):
        name, times = f"A job at `{permission}`, {files:,} files", PERMISSIONS[permission]
        target = "ssh's time or less" if times == 1 else f"{times} times ssh's time or less"
        rows.append(Row(name, "ms", ms, theirs, target, ms <= theirs * times))
    return [
        *rows,
        Row(
            f"The floor: {PROGRAMS} programs' starts and {SYNCS} syncs",
            "ms",
            floor,
        ),
        Row("The floor with bubblewrap's start", "ms", floor + wrapped - plain),
    ]


def from_afar(binary: Path, folder: Path) -> list[Row]:
    agent = OwnersAgent(binary, folder)
    agent.run_flags = ("--permission", "workspace_write")
    host, _, port = agent.console.url.rpartition(":")
    link = SlowLink(int(port))
    agent.env = {
        **agent.env,
        "AC_CONSOLE_URL": f"{host}:{link.port}",
        "AC_CONSOLE_PIN": agent.console.fingerprint or "",
        "AC_CONSOLE_TOKEN": agent.console.database.with_name("operator-token").read_text(),
    }
    seconds = statistics.median(time_true(agent) for _ in range(DISTANT_ROUNDS))
    link.close()
    agent.stop()
    shutil.rmtree(folder)
    # The proxy accepts at once, so TCP's own handshake is added.
    trips = seconds / ROUND_TRIP_SECONDS + 1
    name, target = "A new client 100 ms away", f"at most {ROUND_TRIPS} round trips"
    return [Row(name, "round trips", trips, None, target, trips <= ROUND_TRIPS)]


def from_many_clients(binary: Path, ssh: OpenSsh, folder: Path) -> list[Row]:
    agent = OwnersAgent(binary, folder)
    agent.configure("jobs", max_running=CLIENTS)

    def job(permission: str) -> Callable[[], float]:
        agent.run_flags = ("--permission", permission)
        return partial(time_command, agent.client("true"), agent.env)

    def rate(once: Callable[[], float]) -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(CLIENTS) as pool:
            done = len(list(pool.map(lambda _: once(), range(CLIENTS * JOBS_PER_CLIENT))))
        return done / (time.perf_counter() - start)

    wrapped = ssh.client(*map(str, bubblewrap(folder)), "true")
    work: list[Callable[[], float]] = [
        partial(time_true, ssh),
        partial(time_command, wrapped, ssh.env),
        *map(job, PERMISSIONS),
    ]
    theirs, floor, *ours = medians(0, CROWD_ROUNDS, *(partial(rate, it) for it in work))
    agent.stop()
    shutil.rmtree(folder)

    rows, target = [], f"{SHARE_OF_SSH} of ssh or more"
    for permission, jobs in zip(PERMISSIONS, ours, strict=True):
        name = f"Jobs at `{permission}` from {CLIENTS} clients"
        rows.append(Row(name, "a second", jobs, theirs, target, jobs >= theirs * SHARE_OF_SSH))
    return [*rows, Row("The floor: ssh, with each `true` in bubblewrap", "a second", floor)]


def _time_floor(folder: Path) -> float:
    """All in a row, since only the first start and the first sync after a pause are slow."""
    # Writing over what is there is the cheapest sync. The warm-up round makes the file.
    file = os.open(folder / "floor", os.O_WRONLY | os.O_CREAT, 0o600)
    start = time.perf_counter()
    for _ in range(PROGRAMS):
        os.waitpid(os.posix_spawnp("true", ["true"], {}), 0)
    for _ in range(SYNCS):
        os.pwrite(file, os.urandom(128), 0)
        os.fdatasync(file)
    seconds = time.perf_counter() - start
    os.close(file)
    return seconds
