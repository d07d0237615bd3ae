"""Whether any process needs more memory for more output, or for a larger file."""

import shutil
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import procfs
from ac_agent import AcAgent
from harness import BenchError
from report import Row
from workloads import FILE_MB, lines_file, time_cat

SAMPLE_SECONDS = 0.02
# What "flat" allows for ten times the output, since allocators are not exact.
FLAT_SLACK_MIB = 2
LARGE_FILE_MB, FILE_SLACK_MIB = 2000, 20

Peaks = dict[str, float]


def flat_memory(binary: Path, folder: Path) -> list[Row]:
    def printing(copies: int) -> Peaks:
        def work(agent: AcAgent) -> Peaks:
            time_cat(agent, path, copies)
            return {}

        return _peaks(binary, folder, work)

    path = lines_file()
    small, large = printing(1), printing(10)
    target = f"at most {FLAT_SLACK_MIB} MiB more"
    rows = []
    for part in small:
        name, holds = f"Peak RSS of the {part}", large[part] <= small[part] + FLAT_SLACK_MIB
        rows += [
            Row(f"{name}, {FILE_MB} MB job", "MiB", small[part]),
            Row(f"{name}, {FILE_MB / 100:g} GB job", "MiB", large[part], None, target, holds),
        ]
    return rows


def artifact(binary: Path, folder: Path) -> list[Row]:
    def collecting(size: int) -> tuple[Peaks, float]:
        seconds = 0.0

        def work(agent: AcAgent) -> Peaks:
            nonlocal seconds
            agent.run_flags = ("--artifact", "out", "--download", str(folder / "saved"))
            # The pause lets even a small job's supervisor be seen.
            script = f"while cat {path}; do :; done | head -c {size} > out; sleep 0.2"
            start = time.perf_counter()
            peak = _peak_of_client(agent, script)
            seconds = time.perf_counter() - start
            _check_repeats(folder / "saved/out", path, size)
            return {"client": peak}

        return _peaks(binary, folder, work), seconds

    path = lines_file()
    (small, _), (large, seconds) = collecting(1), collecting(LARGE_FILE_MB * 10**6)
    what, target = f"A {LARGE_FILE_MB / 1000:g} GB artifact", f"under {FILE_SLACK_MIB} MiB"
    added = {part: large[part] - small[part] for part in small}
    return [
        Row(f"{what}, written, collected, stored and downloaded", "s", seconds),
        *(
            Row(
                f"{what} adds to the {part}'s peak RSS",
                "MiB",
                mib,
                None,
                target,
                mib < FILE_SLACK_MIB,
            )
            for part, mib in added.items()
        ),
    ]


def _peak_of_client(agent: AcAgent, script: str) -> float:
    peak = 0.0
    with subprocess.Popen(agent.client("sh", "-c", script), env=agent.env) as client:
        while client.poll() is None:
            time.sleep(SAMPLE_SECONDS)
            with suppress(*procfs.GONE):
                peak = max(peak, procfs.peak_rss_mib(client.pid))
    if client.returncode:
        raise BenchError(f"the job exited with {client.returncode}")
    return peak


def _check_repeats(saved: Path, source: Path, size: int) -> None:
    content = source.read_bytes()
    with saved.open("rb") as file:
        for start in range(0, size + 1, len(content)):
            if file.read(len(content)) != content[: size - start]:
                raise BenchError("the artifact is not what the job wrote")


def _peaks(binary: Path, folder: Path, work: Callable[[AcAgent], Peaks]) -> Peaks:
    """Each process's peak RSS for one job. A peak never falls, so they are all started anew."""
    agent, supervisor = AcAgent(binary, folder), 0.0
    with ThreadPoolExecutor() as pool:
        job = pool.submit(work, agent)
        # It ends with its job, so its peak must be read while the job runs.
        while not job.done():
            time.sleep(SAMPLE_SECONDS)
            supervisor = max(supervisor, agent.supervisor_peak_rss_mib())
    others = job.result()
    if not supervisor:
        raise BenchError("the job's supervisor was never seen among the agent's processes")
    peaks = {
        "agent": procfs.peak_rss_mib(agent.pid),
        "supervisor": supervisor,
        "console": procfs.peak_rss_mib(agent.console_pid),
        **others,
    }
    agent.stop()
    shutil.rmtree(folder)
    return peaks
