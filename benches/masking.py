"""What masking costs, against the same work without it."""

import random
import shutil
import statistics
import string
from pathlib import Path

from ac_agent import AcAgent
from report import Row
from workloads import FILE_MB, lines_file, time_cat

SECRETS, MASKING_RUNS, MASKING_PERCENT = 100, 11, 15


def masking(binary: Path, work: Path) -> list[Row]:
    path, folder, chance = lines_file(), work / "masking", random.Random(1)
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
