"""What a role that is limited to a label adds to the time of a list."""

import shutil
import statistics
from pathlib import Path

import history
from pages import JOB_LINK, LIST_RUNS, LIST_WARM_UP, Session, console_after
from report import Row

MACHINES, JOBS, FACTOR = 10_000, 100_000, 2
# Each label is on one machine in so many. A rare one and a common one take different queries.
LABELS = {"half": 2, "tenth": 10, "hundredth": 100}
MACHINE_LINK = 'href="machine?id='
# Each address, and a text that it must hold so many times.
LISTS = {
    "Home": ("", "<h1>", 1),
    "Machines": ("machines", MACHINE_LINK, 50),
    "Jobs": ("jobs", JOB_LINK, 50),
    "Finished jobs": ("jobs?status=done", JOB_LINK, 50),
    "Activity": ("activity", "<h1>", 1),
    "Machines by the API": ("api/machines?limit=50", '"pairedAt"', 50),
    "Jobs by the API": ("api/jobs", '"machineName"', 50),
}


def limited_lists(binary: Path, folder: Path) -> list[Row]:
    console = console_after(binary, folder, "echo", "one of many jobs")
    history.fill(console.database, JOBS, MACHINES)
    history.record_starts(console.database)
    history.label(console.database, lambda n: [it for it in LABELS if n % LABELS[it] == 1])
    console.start()
    console.ask("token", "add", "unlimited")
    for label in LABELS:
        console.ask("token", "add", label, "--label", label)
    sessions = [Session(console, "--as", name) for name in ("unlimited", *LABELS)]

    rows = []
    for name, page in LISTS.items():
        runs = [[it.time_page(*page) for it in sessions] for _ in range(LIST_WARM_UP + LIST_RUNS)]
        unlimited, *limited = map(statistics.median, zip(*runs[LIST_WARM_UP:], strict=True))
        rows.append(Row(f"{name}, unlimited", "ms", unlimited))
        for every, ms in zip(LABELS.values(), limited, strict=True):
            target, holds = f"at most {FACTOR} times", ms <= unlimited * FACTOR
            rows.append(Row(f"{name}, one machine in {every}", "ms", ms, None, target, holds))
    console.stop()
    shutil.rmtree(folder)
    return rows
