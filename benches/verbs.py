"""Measures of single verbs, each on a new agent and through its legacy API."""

import os
import shutil
import statistics
import subprocess
import time
from pathlib import Path

import procfs
import transcripts
from ac_agent import AcAgent
from harness import BenchError, output
from legacy import LegacyClient
from report import Row

TRANSCRIPT_BYTES = 10**9
COLD_RUNS, WARM_RUNS, LIST_RUNS = 5, 15, 15
SCAN_RSS_MIB = 100
REPOS = 200
SCANS = {"context-pressure": "sessions", "subagent-cost": "subagents"}
JQ_FILTER = (
    "{type, subtype, attributionAgent, timestamp, cwd, message: (.message | {id, model, usage})}"
)


def scans(binary: Path, folder: Path) -> list[Row]:
    corpus = transcripts.write(folder / "projects", TRANSCRIPT_BYTES)
    os.sync()
    jq = _time_jq(corpus)
    agent = AcAgent(binary, folder, AC_AGENT_CLAUDE_PROJECTS_DIR=str(folder / "projects"))
    client = LegacyClient(agent)

    def time_scans(cold: bool) -> float:
        if cold:
            shutil.rmtree(folder / "state/scans", ignore_errors=True)
        total, files_read, messages = 0.0, 0, 0
        for kind, rows in SCANS.items():
            seconds, answer = client.call(f"POST /v1/scan/{kind}", {})
            total += seconds
            files_read += answer["payload"]["filesRead"]
            messages += sum(row["messages"] for row in answer["payload"][rows])
        if (files_read, messages) != (len(corpus.files) if cold else 0, corpus.messages):
            raise BenchError(f"the scans read {files_read} files and found {messages} messages")
        return total

    cold = statistics.median(time_scans(cold=True) for _ in range(COLD_RUNS))
    warm = statistics.median(time_scans(cold=False) for _ in range(WARM_RUNS))
    peak = procfs.peak_rss_mib(agent.pid)
    agent.stop()
    shutil.rmtree(folder)

    name = f"Cold scans of 1 GB in {len(corpus.files)} transcripts"
    against_jq = f"a tenth of {output('jq', '--version')}'s {jq:.1f} s"
    return [
        Row(name, "ms", cold * 1e3, None, against_jq, cold <= jq / 10),
        Row("Warm scans", "ms", warm * 1e3, None, "under a twentieth of cold", warm < cold / 20),
        Row("Peak RSS, scans", "MiB", peak, None, f"under {SCAN_RSS_MIB} MiB", peak < SCAN_RSS_MIB),
    ]


def repos_list(binary: Path, folder: Path) -> list[Row]:
    root = folder / "repos"
    for number in range(REPOS):
        repo = root / f"app{number}"
        output("git", "init", "--quiet", repo)
        output("git", "-C", repo, "remote", "add", "origin", f"git@github.com:owner/{repo.name}")
    agent = AcAgent(binary, folder, AC_AGENT_REPOS_ROOT=str(root))
    client = LegacyClient(agent)
    runs = [client.call("GET /v1/repos") for _ in range(LIST_RUNS)]
    agent.stop()
    shutil.rmtree(folder)
    for _, answer in runs:
        if sum(repo["ownerName"] == f"owner/{repo['name']}" for repo in answer["repos"]) != REPOS:
            raise BenchError("repos.list did not name every repository's owner")
    median = statistics.median(seconds for seconds, _ in runs)
    return [Row(f"`repos.list` of {REPOS} repositories", "ms", median * 1e3)]


def _time_jq(corpus: transcripts.Corpus) -> float:
    subprocess.run(["cat", *corpus.files], stdout=subprocess.DEVNULL, check=True)
    start = time.perf_counter()
    subprocess.run(["jq", "-c", JQ_FILTER, *corpus.files], stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start
