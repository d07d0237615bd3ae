#!/usr/bin/env python3
"""Builds the program for Linux as it is released, and prints its path.

The kernel maps a program in large pieces, and a process runs a little of nearly every piece. So on
x86-64 the program is built, watched at ordinary work, and built again with the functions that each
kind of process has run placed together. Their names hold hashes, so no list fits a later build.
"""

import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from functools import partial
from pathlib import Path

import cargo
from ac_agent import AcAgent
from harness import PATH, BenchError, call, output
from tracer import Tracer, functions_of

TARGET = f"{platform.machine()}-unknown-linux-musl"
# The first arguments of each kind of process. The functions of the first lie closest together.
PROCESSES = (("confine",), ("supervise",), ("serve",), ("console", "run"), ("console", "serve"))
# Long enough for a heartbeat.
IDLE_SECONDS = 16
MIN_SHARE_FOUND = 0.99


def build() -> Path:
    if not shutil.which("musl-gcc"):
        advice = f"run `apt-get install musl-tools` and `rustup target add {TARGET}`"
        raise BenchError(f"a release is built with musl; {advice}")
    os.environ.setdefault(f"CC_{TARGET.replace('-', '_')}", "musl-gcc")
    if platform.machine() != "x86_64":
        return _link()
    program = _link("-Cstrip=none")
    order = trace(program)
    # Cargo links again only if a flag has changed.
    listing = program.with_name(f"function-order-{time.time_ns()}.txt")
    listing.write_text("\n".join(order))
    tools = Path(output("rustc", "--print=target-libdir")).with_name("bin") / "gcc-ld"
    flags = ["-fuse-ld=lld", f"-B{tools}"]
    flags += [f"-Wl,--symbol-ordering-file={listing}", "-Wl,--no-warn-symbol-ordering"]
    program = _link("-Cstrip=none", *(f"-Clink-arg={flag}" for flag in flags))
    listing.unlink()
    linked = {name for names in functions_of(program).values() for name in names}
    if len(linked.intersection(order)) < len(order) * MIN_SHARE_FOUND:
        raise BenchError("the second build has given its functions other names")
    # Cargo's own file stays as it is, or Cargo would take the stripped one for its last build.
    stripped = program.with_name("ac-agent.stripped")
    call("strip", "-o", stripped, program)
    return stripped.replace(program)


def trace(program: Path) -> list[str]:
    """The functions that ordinary work runs, in the order in which to link them."""
    with tempfile.TemporaryDirectory(prefix="ac-agent-release-", dir="/var/tmp") as name:
        folder = Path(name)
        tracer = Tracer(program, folder / "traced")
        ran = tracer.run(partial(_work, folder / "traced", folder))
    users: dict[str, set[int]] = defaultdict(set)
    for argv, function in ran:
        for number, start in enumerate(PROCESSES):
            if argv[: len(start)] == start:
                users[function].add(number)
    for number, start in enumerate(PROCESSES):
        if not any(number in it for it in users.values()):
            raise BenchError(f"no `ac-agent {' '.join(start)}` has run")
    # Within a group they stay in the order of their first use, so a job's path is compact.
    return sorted(users, key=lambda function: _gray_rank(users[function]))


def _gray_rank(users: set[int]) -> list[bool]:
    """Neighbouring groups then differ by one user, which leaves each user the fewest gaps."""
    return [sum(it <= number for it in users) % 2 == 0 for number in range(len(PROCESSES))]


def _link(*flags: str) -> Path:
    return cargo.build("ac-agent", "rustc", f"--target={TARGET}", rustc_flags=flags)


def _work(program: Path, folder: Path) -> None:
    home = folder / "home"
    checkout = home / "repos/app"
    checkout.mkdir(parents=True)
    os.chdir(home)
    os.environ.clear()
    os.environ.update(PATH=PATH, HOME=str(home), AC_AGENT_REPOS_ROOT=str(checkout.parent))
    (home / ".gitconfig").write_text("[user]\nname = Owner\nemail = owner@localhost\n")
    (home / ".cargo/registry").mkdir(parents=True)
    commit = "date +%N > file && git add file && git commit --message=Change"
    output("sh", "-c", f'cd "$0" && git init && {commit}', checkout)

    agent = AcAgent(program, folder / "agent")
    # A job gets the highest permission unless it asks for less.
    for permission in ("workspace_write", "full_access"):
        agent.locally("policy", "set", "max_permission", permission)
        for flags, script in (
            ("--repo app", commit),
            ("--repo app --permission read_only", "git status"),
            ("--repo app --worktree", commit),
            ("--file .gitconfig:sent --artifact sent --download back", "true"),
            ("--stdin", "cat"),
            ("", "seq 3000000; echo error >&2"),
        ):
            agent.run_flags = tuple(flags.split())
            output(*agent.client("sh", "-c", script), env=agent.env, stdin="input")
        output(*agent.console.command("cancel", agent.detach("sleep", "60")), env=agent.env)
        output(*agent.console.command("call", "worker", "jobs.list"), env=agent.env)
        agent.locally("status")
        time.sleep(IDLE_SECONDS)
        agent.kill()
        agent.start()
        agent.wait_until_online()
    agent.stop()


if __name__ == "__main__":
    try:
        print(build())
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
