"""The results, and the machine that they come from, as Markdown or JSON."""

import json
import math
import os
import platform
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from harness import output


@dataclass(frozen=True)
class Row:
    name: str
    unit: str
    ac_agent: float
    openssh: float | None = None
    target: str | None = None
    holds: bool | None = None


def percentile(samples: Sequence[float], percent: int) -> float:
    """By nearest rank."""
    return sorted(samples)[math.ceil(len(samples) * percent / 100) - 1]


def file_system(path: Path) -> str:
    # Mounts can be stacked, and the last one is in effect.
    return output("findmnt", "-no", "FSTYPE", "-T", path).splitlines()[-1]


def hardware(work: Path) -> dict[str, str]:
    fields = (line.partition(":") for line in Path("/proc/cpuinfo").read_text().splitlines())
    models = (value.strip() for key, _, value in fields if key.strip() == "model name")
    return {
        "CPU": next(models, platform.machine()),
        "Cores": str(len(os.sched_getaffinity(0))),
        "Kernel": f"{platform.system()} {platform.release()}",
        "File system": file_system(work),
        "Load average at start": f"{os.getloadavg()[0]:.2f}",
    }


def as_json(setting: dict[str, str], results: dict[str, list[Row]]) -> str:
    measures = {name: [asdict(row) for row in rows] for name, rows in results.items()}
    keyed = {key.lower().replace(" ", "_").replace("-", "_"): v for key, v in setting.items()}
    return json.dumps({"setting": keyed, "measures": measures})


def as_markdown(setting: dict[str, str], results: dict[str, list[Row]]) -> str:
    lines = [
        "| Measure | ac-agent | OpenSSH | Target | Holds |",
        "| --- | ---: | ---: | --- | --- |",
    ]
    for rows in results.values():
        for row in rows:
            figures = (_figure(value, row.unit) for value in (row.ac_agent, row.openssh))
            verdict = {True: "yes", False: "**no**", None: ""}[row.holds]
            lines.append(f"| {' | '.join([row.name, *figures, row.target or '', verdict])} |")
    return "\n".join([*lines, "", *(f"- {key}: {value}" for key, value in setting.items())])


def _figure(value: float | None, unit: str) -> str:
    if value is None:
        return ""
    decimals = 3 if unit == "times" else 2 if 0 < abs(value) < 1 else 1
    number = str(value) if isinstance(value, int) else f"{value:.{decimals}f}"
    return f"{number} {unit}".strip()
