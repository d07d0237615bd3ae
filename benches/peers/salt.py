"""Salt: a command is `cmd.run_all`, asked for by a Python client that is already running."""

import json
import shlex
import subprocess
from pathlib import Path

from harness import BenchError, Daemon, is_listening
from peers.peer import Peer, pip_install

PUBLISH_PORT, RETURN_PORT = 4505, 4506
CLIENT = Path(__file__).with_name("salt_client.py")
BOTH = {
    "interface": "127.0.0.1",
    # Output past this is cut off, by default at 1 MiB.
    "max_event_size": 1 << 30,
    # These would ask DNS and the clouds' metadata services.
    "enable_fqdns_grains": False,
    "metadata_server_grains": False,
}


class Salt(Peer):
    VERSION = "3008.4"
    # A job's whole output is one message.
    OUTPUT_MB = 50

    @classmethod
    def install(cls, home: Path) -> None:
        pip_install(home, f"salt=={cls.VERSION}")

    def __init__(self, home: Path, folder: Path) -> None:
        def start(role: str, **settings: object) -> Daemon:
            root = str(folder / f"{role}-root")
            (folder / role).write_text(json.dumps({**BOTH, **settings, "root_dir": root}))
            return Daemon(folder / f"{role}.log", home / f"bin/salt-{role}", "-c", folder)

        self.controller = start("master", auto_accept=True)
        self.controller.wait_for("Salt", lambda: is_listening(PUBLISH_PORT, RETURN_PORT))
        self.worker = start("minion", id="worker", master="127.0.0.1")
        key = folder / "master-root/etc/salt/pki/master/minions/worker"
        self.worker.wait_for("its minion's key", key.exists)
        # -P, or this file would be imported in the place of Salt.
        argv = (home / "bin/python", "-P", CLIENT, folder / "master")
        self._client = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self._answer()

    def run(self, *argv: str) -> bytes:
        return self._ask("run", shlex.join(argv))

    def output(self, *argv: str) -> bytes:
        return self._ask("output", shlex.join(argv))

    def stop(self) -> None:
        self._client.communicate()
        super().stop()

    def _ask(self, *request: str) -> bytes:
        assert self._client.stdin
        self._client.stdin.write(f"{json.dumps(request)}\n".encode())
        self._client.stdin.flush()
        return self._answer()

    def _answer(self) -> bytes:
        assert self._client.stdout
        if not (length := self._client.stdout.readline()):
            raise BenchError(f"{CLIENT.name} exited with {self._client.wait()}")
        return self._client.stdout.read(int(length))
