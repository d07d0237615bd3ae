"""What is measured, and the targets. To add a measure, write a function and list it in MEASURES."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import busy
import channels
import crowd
import fleet
import flood
import latency
import masking
import pages
import peaks
import peers
import procfs
import replicas
import roles
import sandbox
import scale
import soak
import streaming
import toolbox
import verbs
from ac_agent import AcAgent
from openssh import OpenSsh
from report import Row
from workloads import FILE_MB, FRESH_SECONDS, Worker, lines_file, medians, time_cat, time_copies

THROUGHPUT_RUNS = 5
SETTLE_SECONDS, IDLE_SECONDS = 15, 30
IDLE_PSS_MIB = 12
SAMPLE_SECONDS = 0.02
AT_WORK_COPIES = 5


class Bench:
    """Both workers, connected. They stay up from the first measure to the last."""

    def __init__(self, binary: Path, simulator: Path, homes: Path, tools: Path, work: Path) -> None:
        self.binary, self.simulator, self.tools, self.work = binary, simulator, tools, work
        self.homes = homes
        self.agent = AcAgent(binary, work / "ac-agent")
        self.ssh = OpenSsh(homes / "openssh", work / "openssh")
        self.workers: tuple[Worker, Worker] = (self.agent, self.ssh)
        time.sleep(FRESH_SECONDS)
        self.fresh_memory = self.memory()

    def memory(self) -> list[float]:
        return [procfs.tree_pss_mib(worker.pid) for worker in self.workers]

    def stop(self) -> None:
        self.agent.stop()
        self.ssh.stop()


def throughput(bench: Bench) -> list[Row]:
    path = lines_file()
    cats = (partial(time_cat, it, path) for it in bench.workers)
    times = medians(0, THROUGHPUT_RUNS, *cats, partial(time_copies, path, bench.work))
    ours, ssh, floor = (FILE_MB / seconds for seconds in times)
    return [
        Row("Throughput", "MB/s", ours, ssh, "ssh's rate or better", ours >= ssh),
        Row("The floor: storing those bytes at both ends, and syncing one", "MB/s", floor),
    ]


def memory_at_work(bench: Bench) -> list[Row]:
    path = lines_file()

    def peak_pss(worker: Worker) -> float:
        peak = 0.0
        with ThreadPoolExecutor() as pool:
            job = pool.submit(time_cat, worker, path, AT_WORK_COPIES)
            while not job.done():
                peak = max(peak, procfs.tree_pss_mib(worker.pid))
                time.sleep(SAMPLE_SECONDS)
            job.result()
        return peak

    ours, ssh = map(peak_pss, bench.workers)
    return [Row("Highest PSS at work, the job's own processes included", "MiB", ours, ssh)]


def other_systems(bench: Bench) -> list[Row]:
    return peers.compare(bench.agent, bench.fresh_memory[0], bench.homes, bench.work)


def idle(bench: Bench) -> list[Row]:
    time.sleep(SETTLE_SECONDS)
    target = f"at most {IDLE_PSS_MIB} MiB"
    rows = []
    for when, (ours, ssh) in (("fresh", bench.fresh_memory), ("at the end", bench.memory())):
        holds = ours <= IDLE_PSS_MIB
        rows.append(Row(f"Idle PSS, {when}", "MiB", ours, ssh, target, holds))

    before = [procfs.activity(worker.pid) for worker in bench.workers]
    time.sleep(IDLE_SECONDS)
    spans = [(a, procfs.activity(w.pid)) for a, w in zip(before, bench.workers, strict=True)]
    our_switches, ssh_switches = (end.switches_since(start) for start, end in spans)
    our_cpu, ssh_cpu = (end.cpu_ms - start.cpu_ms for start, end in spans)
    return [
        *rows,
        Row("Idle memory that no file backs", "MiB", procfs.anonymous_mib(bench.agent.pid)),
        Row(f"Context switches in {IDLE_SECONDS} idle seconds", "", our_switches, ssh_switches),
        Row(f"CPU time in {IDLE_SECONDS} idle seconds", "ms", our_cpu, ssh_cpu),
    ]


# They run in this order. `idle` is last, to see what the others leave behind.
MEASURES: dict[str, Callable[[Bench], list[Row]]] = {
    "latency": lambda bench: latency.after_a_pause(bench.binary, bench.ssh, bench.work / "latency"),
    "distant-client": lambda bench: latency.from_afar(bench.binary, bench.work / "distant"),
    "clients": lambda bench: latency.from_many_clients(
        bench.binary, bench.ssh, bench.work / "clients"
    ),
    "throughput": throughput,
    "at-work": memory_at_work,
    "line-delay": lambda bench: streaming.line_delay(bench.binary, bench.work / "line-delay"),
    "busy": lambda bench: busy.busy(bench.binary, bench.work / "busy"),
    "flood": lambda bench: flood.flood(bench.binary, bench.work),
    "echo": lambda bench: channels.echo(bench.agent, bench.ssh),
    "flooded-echo": lambda bench: channels.flooded_echo(bench.binary, bench.work / "flooded-echo"),
    "copy": lambda bench: channels.copy(bench.binary, bench.ssh, bench.work / "copy"),
    "forward": lambda bench: channels.forward(bench.binary, bench.ssh, bench.work / "forward"),
    "supervisors": lambda bench: crowd.supervisors(bench.binary, bench.work / "supervisors"),
    "scale": lambda bench: scale.scale(bench.binary, bench.work / "scale"),
    "restart": lambda bench: streaming.restart(bench.binary, bench.work / "restart"),
    "fleet": lambda bench: fleet.fleet(bench.binary, bench.simulator, bench.work / "fleet"),
    "queue": lambda bench: fleet.queue(bench.binary, bench.simulator, bench.work / "queue"),
    "replicas": lambda bench: replicas.failover(
        bench.binary, bench.simulator, bench.tools, bench.work / "replicas"
    ),
    "replica-logs": lambda bench: replicas.logs(
        bench.binary, bench.agent, bench.tools, bench.work / "replica-logs"
    ),
    "replica-lists": lambda bench: replicas.lists(
        bench.binary, bench.tools, bench.work / "replica-lists"
    ),
    "flat-memory": lambda bench: peaks.flat_memory(bench.binary, bench.work / "flat-memory"),
    "artifact": lambda bench: peaks.artifact(bench.binary, bench.work / "artifact"),
    "scans": lambda bench: verbs.scans(bench.binary, bench.work / "scans"),
    "repos-list": lambda bench: verbs.repos_list(bench.binary, bench.work / "repos-list"),
    "sandbox": lambda bench: sandbox.start(bench.binary, bench.work / "sandbox"),
    "sandbox-build": lambda bench: sandbox.build(bench.binary, bench.work / "build"),
    "sandbox-download": lambda bench: sandbox.download(bench.binary, bench.work / "download"),
    "masking": lambda bench: masking.masking(bench.binary, bench.work),
    "tool-call": lambda bench: toolbox.tool_call(bench.binary, bench.work / "tool-call"),
    "search": lambda bench: toolbox.search(bench.binary, bench.work / "search"),
    "long-log": lambda bench: pages.long_log(bench.binary, bench.tools, bench.work),
    "long-conversation": lambda bench: pages.long_conversation(
        bench.binary, bench.tools, bench.work / "long-conversation"
    ),
    "lists": lambda bench: pages.lists(bench.binary, bench.work / "lists"),
    "limited-lists": lambda bench: roles.limited_lists(bench.binary, bench.work / "limited-lists"),
    "usage": lambda bench: pages.usage(bench.binary, bench.work / "usage"),
    "peers": other_systems,
    "soak": lambda bench: soak.soak(bench.binary, bench.work / "soak"),
    "idle": idle,
}
# These run only when they are named, and take about this many seconds.
LONG_MEASURES = {"soak": soak.SECONDS}
