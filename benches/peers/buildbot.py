"""Buildbot: a command is a forced build of one step, asked for over the master's REST API."""

import json
import shlex
from pathlib import Path
from typing import Any

from harness import BenchError, Daemon, call, is_listening
from peers.peer import Peer, fetch, pip_install

WORKER_PORT, WEB_PORT = 9989, 8010
MASTER_CONFIG = f"""\
from buildbot.plugins import schedulers, steps, util, worker

step = steps.ShellCommand(command=util.Property("line"), logEnviron=False)
force = schedulers.ForceScheduler("force", ["run"], properties=[util.StringParameter("line")])
BuildmasterConfig = dict(
    workers=[worker.Worker("worker", "secret")],
    builders=[util.BuilderConfig("run", workername="worker", factory=util.BuildFactory([step]))],
    schedulers=[force],
    protocols=dict(pb=dict(port="tcp:{WORKER_PORT}:interface=127.0.0.1")),
    www=dict(port="tcp:{WEB_PORT}:interface=127.0.0.1"),
    buildbotURL="http://127.0.0.1:{WEB_PORT}/",
    buildbotNetUsageData=None,
)
"""


class Buildbot(Peer):
    VERSION = "4.3.0"
    # The whole file would take minutes for each run.
    OUTPUT_MB = 50

    @classmethod
    def install(cls, home: Path) -> None:
        # Apart, since the worker would load the master's TLS libraries and look larger than it is.
        pip_install(home / "master", f"buildbot=={cls.VERSION}", f"buildbot-www=={cls.VERSION}")
        pip_install(home / "worker", f"buildbot-worker=={cls.VERSION}")

    def __init__(self, home: Path, folder: Path) -> None:
        def start(program: Path, base: Path) -> Daemon:
            return Daemon(base.with_suffix(".log"), program, "start", "--nodaemon", base)

        master, worker = home / "master/bin/buildbot", home / "worker/bin/buildbot-worker"
        call(master, "create-master", "--quiet", folder / "master")
        (folder / "master/master.cfg").write_text(MASTER_CONFIG)
        self.controller = start(master, folder / "master")
        self.controller.wait_for("Buildbot", lambda: is_listening(WORKER_PORT, WEB_PORT))
        login = (f"127.0.0.1:{WORKER_PORT}", "worker", "secret")
        call(worker, "create-worker", "--quiet", folder / "worker", *login)
        self.worker = start(worker, folder / "worker")
        self.worker.wait_for("its worker", lambda: _get("workers")["workers"][0]["connected_to"])
        self._endings = fetch(WEB_PORT, "sse/listen/builds/*/finished")

    def run(self, *argv: str) -> int:
        params = {"builderid": 1, "line": shlex.join(argv)}
        force = {"jsonrpc": "2.0", "id": 1, "method": "force", "params": params}
        fetch(WEB_PORT, "api/v2/forceschedulers/force", force).read()
        event = next(line for line in self._endings if line.startswith(b"data: {"))
        build = json.loads(event.removeprefix(b"data: "))["message"]
        if build["results"] != 0:
            raise BenchError(f"Buildbot did not run {argv}: {build['state_string']}")
        return int(build["buildid"])

    def output(self, *argv: str) -> bytes:
        step = _get(f"builds/{self.run(*argv)}/steps")["steps"][-1]["stepid"]
        return fetch(WEB_PORT, f"api/v2/steps/{step}/logs/stdio/raw").read()


def _get(path: str) -> Any:
    return json.load(fetch(WEB_PORT, f"api/v2/{path}"))
