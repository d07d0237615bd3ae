"""What the sandbox and masking cost, each against the same work without it."""

import random
import shutil
import statistics
import string
from pathlib import Path

from ac_agent import AcAgent
from report import Row
from workloads import FILE_MB, lines_file, time_cat, time_true

# Each workspace's name, its files, and the runs at each permission.
WORKSPACES = (("small", 100, 150), ("large", 100_000, 10))
FILES_PER_FOLDER = 100
SANDBOX_MS = 2
SECRETS, MASKING_RUNS, MASKING_PERCENT = 100, 11, 15


class TrustingAgent(AcAgent):
    """An agent that also runs jobs outside the sandbox."""

    PAIR_FLAGS = ("--max-permission", "full_access")


def sandbox(binary: Path, folder: Path) -> list[Row]:
    agent = TrustingAgent(binary, folder, AC_AGENT_REPOS_ROOT=str(folder / "repos"))
    rows = []
    for name, files, runs in WORKSPACES:
        _write_workspace(folder / "repos" / name, files)
        samples: dict[str, list[float]] = {"workspace_write": [], "full_access": []}
        for _ in range(runs + 1):
            for permission, own in samples.items():
                agent.run_flags = ("--repo", name, "--permission", permission)
                own.append(time_true(agent) * 1e3)
        confined, free = (statistics.median(own[1:]) for own in samples.values())
        label, cost = f"Sandbox's cost for a job, {files:,} files", confined - free
        if name == "small":
            target = f"under {SANDBOX_MS} ms"
            rows.append(Row(label, "ms", cost, target=target, holds=cost < SANDBOX_MS))
        else:
            rows.append(Row(label, "ms", cost))
    agent.stop()
    shutil.rmtree(folder)
    return rows


def masking(binary: Path, work: Path) -> list[Row]:
    path, folder, chance = lines_file(work), work / "masking", random.Random(1)
    letters = string.ascii_letters + string.digits + "+/"
    secrets = {f"S{i}_TOKEN": "".join(chance.choices(letters, k=40)) for i in range(SECRETS)}
    agents = [AcAgent(binary, folder / "few"), AcAgent(binary, folder / "many", **secrets)]
    runs = [[FILE_MB / time_cat(agent, path) for agent in agents] for _ in range(MASKING_RUNS)]
    for agent in agents:
        agent.stop()
    shutil.rmtree(folder)
    few, many = (statistics.median(rates) for rates in zip(*runs, strict=True))
    cost, target = 100 * (1 - many / few), f"under {MASKING_PERCENT}%"
    label = f"Throughput lost to masking {SECRETS} secrets"
    return [Row(label, "%", cost, target=target, holds=cost < MASKING_PERCENT)]


def _write_workspace(root: Path, files: int) -> None:
    (root / ".git").mkdir(parents=True)
    for number in range(files):
        folder = root / str(number // FILES_PER_FOLDER)
        folder.mkdir(exist_ok=True)
        (folder / str(number)).touch()
