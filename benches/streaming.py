"""How soon a job's lines reach a follower: in steady running, and after the agent is killed."""

import shutil
import statistics
import time
from pathlib import Path

import old_jobs
from ac_agent import AcAgent
from followers import Followers
from harness import BenchError, output, wait_for
from report import Row, percentile

LINES, LINE_GAP_SECONDS, LINE_DELAY_MS = 3000, 0.005, 5
FINISHED_JOBS, RUNNING_JOBS, RUNNING_GAP_SECONDS = 100_000, 100, 0.05
RESTARTS, UP_SECONDS, DOWN_SECONDS, RESTART_MS = 5, 3, 1, 1000


def line_delay(binary: Path, folder: Path) -> list[Row]:
    agent = AcAgent(binary, folder)
    followers = Followers(agent, folder, 1, LINE_GAP_SECONDS)
    lines = followers.streams[0].lines
    followers.read_until(f"{LINES} lines", lambda: len(lines) >= LINES)
    followers.finish()
    agent.stop()
    shutil.rmtree(folder)

    delays = [(line.read_ns - line.written_ns) / 1e6 for line in lines[:LINES]]
    p99, target = percentile(delays, 99), f"under {LINE_DELAY_MS} ms"
    return [
        Row("A line's delay, p50", "ms", percentile(delays, 50)),
        Row("A line's delay, p99", "ms", p99, None, target, p99 < LINE_DELAY_MS),
    ]


def restart(binary: Path, folder: Path) -> list[Row]:
    agent = _agent_with_a_past(binary, folder)
    followers = Followers(agent, folder, RUNNING_JOBS, RUNNING_GAP_SECONDS)
    followers.catch_up(time.monotonic_ns())
    times = []
    for _ in range(RESTARTS):
        followers.read_for(UP_SECONDS)
        agent.kill()
        followers.read_for(DOWN_SECONDS)
        start = time.monotonic_ns()
        agent.start()
        times.append((followers.catch_up(start) - start) / 1e6)
    kept = old_jobs.count_settled(agent.state)
    if kept != FINISHED_JOBS:
        raise BenchError(f"the journal kept {kept} of its {FINISHED_JOBS} finished jobs")
    followers.finish()
    agent.stop()
    shutil.rmtree(folder)

    name, slowest = "Streaming again after a restart", max(times)
    target = f"under {RESTART_MS} ms"
    return [
        Row(f"{name}, median", "ms", statistics.median(times)),
        Row(f"{name}, slowest", "ms", slowest, None, target, slowest < RESTART_MS),
    ]


def _agent_with_a_past(binary: Path, folder: Path) -> AcAgent:
    agent = AcAgent(binary, folder)
    agent.configure("jobs", max_running=RUNNING_JOBS)
    agent.configure("retention", max_jobs=2 * FINISHED_JOBS, max_receipts=2 * FINISHED_JOBS)
    output(*agent.client("echo", "one of many jobs"), env=agent.env)
    wait_for("the first job to be acknowledged", lambda: old_jobs.count_settled(agent.state))
    agent.kill()
    old_jobs.fill(agent.state, FINISHED_JOBS)
    agent.start()
    agent.wait_until_online()
    return agent
