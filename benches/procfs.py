"""What Linux reports about a process."""

import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# A process can end between being listed and being read.
GONE = (FileNotFoundError, ProcessLookupError)


@dataclass(frozen=True)
class Activity:
    """Running totals, of which only differences mean anything."""

    switches_by_thread: dict[str, int]
    cpu_ms: float

    def switches_since(self, earlier: "Activity") -> int:
        before = earlier.switches_by_thread
        return sum(n - before.get(thread, 0) for thread, n in self.switches_by_thread.items())


def tree(root: int) -> list[int]:
    """A process and its live descendants."""
    parents = {}
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(*GONE):
            state, parent = (folder / "stat").read_text().rpartition(")")[2].split()[:2]
            if state != "Z":
                parents[int(folder.name)] = int(parent)
    pids = [root]
    for known in pids:
        pids.extend(pid for pid, parent_pid in parents.items() if parent_pid == known)
    return pids


def arguments(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/cmdline").read_text().split("\0")[1:]


def tree_pss_mib(root: int) -> float:
    """Summed over the process tree, less any process that ends meanwhile."""
    total = 0.0
    for pid in tree(root):
        with suppress(*GONE):
            total += pss_mib(pid)
    return total


def pss_mib(pid: int) -> float:
    """Of this process alone."""
    return _total(Path(f"/proc/{pid}/smaps_rollup"), "Pss") / 1024


def rss_mib(pid: int) -> float:
    return _total(Path(f"/proc/{pid}/status"), "VmRSS") / 1024


def anonymous_mib(pid: int) -> float:
    """The part of its RSS that is not mapped from a file."""
    return _total(Path(f"/proc/{pid}/status"), "RssAnon") / 1024


def descriptors(pid: int) -> int:
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def mounts() -> int:
    """Summed over the mount namespaces of all processes."""
    counts = {}
    for pid in tree(1):
        # The table of a process that is exiting cannot be read.
        with suppress(OSError):
            lines = Path(f"/proc/{pid}/mountinfo").read_text().count("\n")
            counts[Path(f"/proc/{pid}/ns/mnt").readlink()] = lines
    return sum(counts.values())


def threads(pid: int) -> int:
    return _total(Path(f"/proc/{pid}/status"), "Threads")


def peak_rss_mib(pid: int) -> float:
    """Zero for a process that has exited and not yet been reaped."""
    return _total(Path(f"/proc/{pid}/status"), "VmHWM") / 1024


def activity(root: int) -> Activity:
    """Summed over the process tree."""
    switches, cpu_ms = {}, 0.0
    for pid in tree(root):
        # clock_getcpuclockid(3), which Python lacks. /proc counts only in 10 ms ticks.
        cpu_ms += time.clock_gettime((~pid << 3) | 2) * 1e3
        for thread in Path(f"/proc/{pid}/task").iterdir():
            with suppress(*GONE):
                switches[thread.name] = _total(
                    thread / "status", "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"
                )
    return Activity(switches, cpu_ms)


def processor_ticks() -> tuple[int, int]:
    """Since boot: those that a virtual machine's host has given to others, and all."""
    ticks = [int(field) for field in Path("/proc/stat").read_text().split()[1:9]]
    return ticks[-1], sum(ticks)


def _total(file: Path, *keys: str) -> int:
    fields = (line.partition(":") for line in file.read_text().splitlines())
    return sum(int(value.split()[0]) for key, _, value in fields if key in keys)
