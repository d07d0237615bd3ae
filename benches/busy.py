"""How quickly a job is dispatched while the machine has slow things to do."""

import json
import os
import shutil
import sqlite3
import statistics
import subprocess
from contextlib import closing
from pathlib import Path

from ac_agent import AcAgent
from harness import BenchError, output, wait_for
from report import Row, percentile
from workloads import time_true

WAITING_CALLS = 48
FOLDERS, FILES_EACH = 400, 1000
IDLE_RUNS, MIN_BUSY_RUNS = 150, 30
SLOWDOWN = 2


def busy(binary: Path, folder: Path) -> list[Row]:
    agent = AcAgent(binary, folder)
    output(*agent.console.command("run", "worker", "--id", "large", "--", "true"), env=agent.env)
    (large,) = (agent.state / "jobs").iterdir()
    _fill(large)
    awaited = agent.detach("sleep", "3600")
    idle = [time_true(agent) for _ in range(IDLE_RUNS)]

    waits = [_call(agent, "jobs.wait", id=awaited, timeoutMs=600_000) for _ in range(WAITING_CALLS)]
    wait_for("the calls to be open", lambda: _open_requests(agent) == WAITING_CALLS)
    parts = len(list(large.iterdir()))
    deletion = _call(agent, "jobs.delete", id="large")
    wait_for("the deletion to begin", lambda: len(list(large.iterdir())) < parts)
    loaded = []
    while large.exists():
        loaded.append(time_true(agent))
    if any(wait.poll() is not None for wait in waits):
        raise BenchError("a call that was meant to wait has ended")
    if len(loaded) < MIN_BUSY_RUNS:
        raise BenchError(f"only {len(loaded)} jobs ran during the deletion")
    output(*agent.console.command("cancel", awaited), env=agent.env)
    if any(call.wait() for call in [deletion, *waits]):
        raise BenchError("the deletion or a waiting call was refused")
    agent.stop()
    shutil.rmtree(folder)

    usual, slowed = statistics.median(idle) * 1e3, statistics.median(loaded) * 1e3
    files = FOLDERS * FILES_EACH
    name = f"Latency with {WAITING_CALLS} waiting calls and {files:,} files being deleted"
    target = f"within {SLOWDOWN} times its idle {usual:.1f} ms"
    return [
        Row(f"{name}, p50", "ms", slowed, None, target, slowed <= usual * SLOWDOWN),
        Row(f"{name}, p99", "ms", percentile(loaded, 99) * 1e3),
    ]


def _fill(folder: Path) -> None:
    for number in range(FOLDERS):
        (part := folder / f"part{number}").mkdir()
        for name in range(FILES_EACH):
            (part / str(name)).touch()
    os.sync()


def _call(agent: AcAgent, verb: str, **fields: str | int) -> subprocess.Popen[bytes]:
    argv = agent.console.command("call", "worker", verb, json.dumps(fields))
    null = subprocess.DEVNULL
    return subprocess.Popen(argv, env=agent.env, stdin=null, stdout=null, stderr=null)


def _open_requests(agent: AcAgent) -> int:
    with closing(sqlite3.connect(f"file:{agent.console.database}?mode=ro", uri=True)) as db:
        query = "SELECT count(*) FROM requests WHERE sent AND NOT answered"
        return int(db.execute(query).fetchone()[0])
