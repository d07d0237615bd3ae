"""Buildbot, Salt and Nomad, each measured in turns with ac-agent."""

import operator
import random
import shutil
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import procfs
from harness import BenchError, flush, job_inputs
from peers.buildbot import Buildbot
from peers.nomad import Nomad
from peers.peer import Peer
from peers.salt import Salt
from report import Row
from workloads import FRESH_SECONDS, Worker, lines_file, time_cat, time_true

PEERS: tuple[type[Peer], ...] = (Buildbot, Salt, Nomad)
WARM_UP_RUNS, LATENCY_RUNS, THROUGHPUT_RUNS = 3, 31, 3
# Before each run, so that none falls in step with a peer's timers or pays for the last one's end.
PAUSE_SECONDS = (0.2, 1.2)


def install(homes: Path) -> None:
    for kind in PEERS:
        home = _home(homes, kind)
        # Marked last, so that an interrupted download is not taken for an installation.
        if not (mark := home / ".installed").exists():
            shutil.rmtree(home, ignore_errors=True)
            kind.install(home)
            mark.touch()


def compare(agent: Worker, fresh: float, homes: Path, work: Path) -> list[Row]:
    rows = []
    for kind in PEERS:
        folder = work / kind.__name__.lower()
        folder.mkdir()
        peer = kind(_home(homes, kind), folder)
        time.sleep(FRESH_SECONDS)
        idle = procfs.tree_pss_mib(peer.worker.pid)
        latencies, rates = _latencies(agent, peer), _rates(agent, peer)
        name = f"{kind.__name__} {kind.VERSION}"
        rows += [
            _row(f"Latency beside {name}, p50", "ms", operator.lt, *latencies),
            _row(f"Throughput beside {name}, {kind.OUTPUT_MB} MB", "MB/s", operator.gt, *rates),
            _row(f"Idle PSS beside {name}, fresh", "MiB", operator.lt, fresh, idle),
        ]
        peer.stop()
        shutil.rmtree(folder)
    return rows


def _home(homes: Path, kind: type[Peer]) -> Path:
    return homes / f"{kind.__name__.lower()}-{kind.VERSION}"


def _row(
    name: str, unit: str, beats: Callable[[float, float], bool], ours: float, theirs: float
) -> Row:
    return Row(name, unit, ours, None, f"better than its {theirs:.1f} {unit}", beats(ours, theirs))


def _latencies(agent: Worker, peer: Peer) -> tuple[float, float]:
    def time_peer() -> float:
        start = time.perf_counter()
        peer.run("true")
        return time.perf_counter() - start

    _medians(partial(time_true, agent), time_peer, WARM_UP_RUNS)
    ours, theirs = _medians(partial(time_true, agent), time_peer, LATENCY_RUNS)
    return ours * 1e3, theirs * 1e3


def _rates(agent: Worker, peer: Peer) -> tuple[float, float]:
    path, lines = (
        job_inputs() / "peer-lines.txt",
        lines_file().read_bytes()[: peer.OUTPUT_MB * 10**6],
    )
    path.write_bytes(lines)
    flush(path)

    def time_peer() -> float:
        start = time.perf_counter()
        log = peer.output("cat", str(path))
        seconds = time.perf_counter() - start
        # Not byte for byte, since Buildbot adds headers and now and then repeats a chunk.
        if missing := set(lines.splitlines()).difference(log.splitlines()):
            raise BenchError(f"{type(peer).__name__}'s log lacks {len(missing)} lines")
        return seconds

    ours, theirs = _medians(partial(time_cat, agent, path), time_peer, THROUGHPUT_RUNS)
    path.unlink()
    return peer.OUTPUT_MB / ours, peer.OUTPUT_MB / theirs


def _medians(
    ours: Callable[[], float], theirs: Callable[[], float], runs: int
) -> tuple[float, float]:
    def rested(once: Callable[[], float]) -> float:
        time.sleep(random.uniform(*PAUSE_SECONDS))
        return once()

    own, other = zip(*((rested(ours), rested(theirs)) for _ in range(runs)), strict=True)
    return statistics.median(own), statistics.median(other)
