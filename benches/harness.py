"""Runs programs in private namespaces, where only loopback exists and nothing outlives the run."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
Arg = str | Path
Env = Mapping[str, str]

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
# Empty at first, and seen by the benchmark alone.
PRIVATE = Path("/run")


class BenchError(Exception):
    """The benchmark could not be run, as opposed to a target being missed."""


def call(*argv: Arg, cwd: Path | None = None) -> None:
    """Runs a set-up command, keeping stdout free for the report."""
    subprocess.run(argv, cwd=cwd, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=True)


def output(*argv: Arg, env: Env | None = None, stdin: str = "") -> str:
    done = subprocess.run(argv, env=env, input=stdin, capture_output=True, text=True)
    if done.returncode:
        command = " ".join(map(str, argv))
        raise BenchError(f"`{command}` exited with {done.returncode}: {done.stderr.strip()}")
    return done.stdout.strip()


def wait_for(what: str, probe: Callable[[], T | None], timeout: float = 60) -> T:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        if value := probe():
            return value
        time.sleep(0.05)
    raise BenchError(f"waited {timeout:g} s for {what}")


def is_listening(*ports: int) -> bool:
    return all(output("ss", "-Hltn", f"src 127.0.0.1:{port}") for port in ports)


class Daemon:
    """A background process whose output goes to a log."""

    def __init__(self, log: Path, *argv: Arg, env: Env | None = None) -> None:
        self.log = log
        with log.open("wb") as file:
            self._process = subprocess.Popen(
                argv,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self.pid = self._process.pid

    def check(self) -> None:
        if (code := self._process.poll()) is not None:
            raise BenchError(f"{self.log.stem} exited with {code}: {self.log.read_text()[-2000:]}")

    def wait_for(self, what: str, probe: Callable[[], T | None]) -> T:
        """Waits for `probe`, but fails at once if the process dies."""

        def checked() -> T | None:
            self.check()
            return probe()

        return wait_for(what, checked)

    def wait_for_log(self, text: str) -> None:
        self.wait_for(f"`{text}` in {self.log.name}", lambda: text in self.log.read_text())

    def stop(self) -> None:
        self.check()
        self._process.terminate()
        self._process.wait()

    def kill(self) -> None:
        self.check()
        self._process.kill()
        self._process.wait()


def run_isolated(argv: Sequence[Arg], work: Path) -> int:
    """Runs `argv` in new network, mount, UTS and PID namespaces, and returns its exit code."""
    env = {"PATH": PATH, "LANG": "C.UTF-8", "HOME": str(work)}
    unshare = ["unshare", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
    # Supervisors that outlive their agent pass to process 1, and Python would leave them zombies.
    reaper = ["sh", "-c", '"$0" "$@" || exit']
    return subprocess.run([*unshare, *reaper, *argv], cwd=work, env=env).returncode


def prepare_namespaces() -> None:
    """The first call of a program that `run_isolated` has started."""
    if os.getppid() != 1 or len(socket.if_nameindex()) > 1:
        raise BenchError("not in private namespaces; start the benchmark with benches/run.py")
    call("ip", "link", "set", "lo", "up")
    call("mount", "--types=tmpfs", "--options=mode=755", "run", PRIVATE)
    # A lookup that left the machine's own files would wait for a name server that is not there.
    socket.sethostname("localhost")
    shadow_etc("hosts", "127.0.0.1 localhost\n")
    shadow_etc(
        "nsswitch.conf", "".join(f"{kind}: files\n" for kind in ("hosts", "passwd", "group"))
    )


def shadow_etc(name: str, text: str) -> None:
    """Gives the benchmark's processes their own `/etc/NAME`, and leaves the machine's alone."""
    (PRIVATE / name).write_text(text)
    call("mount", "--bind", PRIVATE / name, f"/etc/{name}")


def job_inputs() -> Path:
    """The one folder of the benchmark's that confined jobs may read."""
    folder = Path.home() / "inputs"
    folder.mkdir(exist_ok=True)
    return folder


def flush(path: Path) -> None:
    """Writes a new file to disk now, so that no measured sync pays for it."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
