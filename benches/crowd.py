"""What a supervisor costs while hundreds of jobs run at once."""

import fcntl
import shutil
import statistics
import subprocess
from pathlib import Path

import procfs
from ac_agent import AcAgent
from harness import BenchError, job_inputs, output, wait_for
from report import Row

JOBS, SUPERVISOR_MIB = 500, 2.5
EXIT_CODES = 100
# It waits for the benchmark's lock on the file $2, so that all of the jobs end together.
SCRIPT = f'echo "began $1"; flock --shared "$2" echo "ended $1"; exit $(($1 % {EXIT_CODES}))'


def supervisors(binary: Path, folder: Path) -> list[Row]:
    agent, barrier = AcAgent(binary, folder), job_inputs() / "barrier"
    agent.configure("jobs", max_running=JOBS)
    with barrier.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        jobs = [agent.detach("sh", "-c", SCRIPT, "sh", str(n), str(barrier)) for n in range(JOBS)]
        for job in jobs:
            _wait_for_output(agent, job)
        sizes = [_own_pss_mib(pid) for pid in agent.supervisors()]
        if len(sizes) != JOBS:
            raise BenchError(f"{JOBS} running jobs had {len(sizes)} supervisors")
        agent_mib = procfs.pss_mib(agent.pid)
    for number, job in enumerate(jobs):
        _check_result(agent, number, job)
    agent.stop()
    shutil.rmtree(folder)

    name, largest = f"PSS of a supervisor and its sandbox among {JOBS}", max(sizes)
    target = f"at most {SUPERVISOR_MIB} MiB"
    return [
        Row(f"{name}, mean", "MiB", statistics.mean(sizes)),
        Row(f"{name}, largest", "MiB", largest, None, target, largest <= SUPERVISOR_MIB),
        Row(f"PSS of the agent with {JOBS} jobs", "MiB", agent_mib),
    ]


def _own_pss_mib(supervisor: int) -> float:
    """With the sandbox's two processes, which serve the job's network, and without the job's."""
    helpers = [it for it in procfs.tree(supervisor) if procfs.arguments(it)[:1] == ["confine"]]
    return sum(map(procfs.pss_mib, [supervisor, *helpers]))


def _wait_for_output(agent: AcAgent, job: str) -> None:
    logs = agent.console.command("logs", job)
    wait_for(f"the first line of job {job}", lambda: output(*logs, env=agent.env))


def _check_result(agent: AcAgent, number: int, job: str) -> None:
    follow = agent.console.command("logs", job, "--follow")
    done = subprocess.run(
        follow, env=agent.env, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )
    if (done.returncode, done.stdout) != (number % EXIT_CODES, f"began {number}\nended {number}\n"):
        raise BenchError(
            f"job {number} printed {done.stdout!r} and exited with {done.returncode}: {done.stderr}"
        )
