"""Runs one suite as the ordinary user, in namespaces that have no route out."""

import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

import home
from command import call
from counts import Counts
from projects import Project
from tools import BIN_FOLDERS
from work import MOUNTED_HOME, USER_ID, USER_NAME, Work

# Several times the slowest suite's duration on a busy machine.
SUITE_TIMEOUT_SECONDS = 300

PASSED_VARIABLES = ("AC_AGENT_SANDBOX", "AC_AGENT_LANDLOCK_ABI")

# The process namespace ends whatever a suite leaves running.
UNSHARE = ("unshare", "--net", "--mount", "--ipc", "--pid", "--mount-proc", "--kill-child")

# An empty /run hides the sockets of the machine's services, and empty temporary folders keep
# runs apart. These may cover the work folder, so the home is mounted from the current folder.
# The shell stays as process 1, since that process must reap orphans and ignores most signals.
ENTER = f"""
set -e
ip link set lo up
mount --bind etc/passwd /etc/passwd
mount --bind etc/group /etc/group
for folder in /run /home; do mount --types tmpfs --options mode=755 tmpfs $folder; done
for folder in /tmp /dev/shm; do mount --types tmpfs --options mode=1777 tmpfs $folder; done
mkdir {MOUNTED_HOME}
mount --no-canonicalize --bind home {MOUNTED_HOME}
cd "{MOUNTED_HOME}/$1"
shift
setpriv --reuid={USER_ID} --regid={USER_ID} --clear-groups env --ignore-environment "$@"
exit
"""


@dataclass(frozen=True)
class Outcome:
    counts: Counts
    seconds: float
    exit_code: int | None
    """None if the suite timed out."""


def run(work: Work, project: Project, *, in_job: bool) -> Outcome:
    """Runs the suite in a fresh checkout, and keeps its output in the work folder."""
    home.restore(work)
    call("cp", "--archive", work.clean_copy(project.name), work.home / project.name)
    _write_accounts(work)
    enter = [*UNSHARE, "sh", "-c", ENTER, "sh", project.name]
    confine = ["ac-agent", "sandbox", "--"] if in_job else []
    work.logs.mkdir(exist_ok=True)
    log = work.logs / f"{project.name}.{'job' if in_job else 'direct'}.log"
    start = time.monotonic()
    with log.open("wb") as output:
        try:
            exit_code = subprocess.run(
                [*enter, *_environment(), *confine, "sh", "-c", project.command],
                cwd=work.root,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                timeout=SUITE_TIMEOUT_SECONDS,
            ).returncode
        except subprocess.TimeoutExpired:
            exit_code = None
    seconds = time.monotonic() - start
    return Outcome(project.parse(log.read_text(errors="replace")), seconds, exit_code)


def _write_accounts(work: Work) -> None:
    """Copies passwd and group with the user added, since initdb and Java look the user up."""
    folder = work.root / "etc"
    folder.mkdir(exist_ok=True)
    entries = {
        "passwd": f"{USER_NAME}:x:{USER_ID}:{USER_ID}::{MOUNTED_HOME}:/bin/bash\n",
        "group": f"{USER_NAME}:x:{USER_ID}:\n",
    }
    for name, entry in entries.items():
        (folder / name).write_text(entry + Path("/etc", name).read_text())


def _environment() -> list[str]:
    folders = [*(f"{MOUNTED_HOME}/{name}" for name in BIN_FOLDERS), "/usr/local/bin", "/usr/bin"]
    passed = [f"{name}={os.environ[name]}" for name in PASSED_VARIABLES if name in os.environ]
    return [f"HOME={MOUNTED_HOME}", f"PATH={':'.join(folders)}", "LANG=C.UTF-8", *passed]
