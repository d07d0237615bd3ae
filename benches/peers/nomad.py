"""Nomad: a command is a dispatched batch job of the `raw_exec` driver."""

import json
import os
import shlex
import shutil
from pathlib import Path
from typing import Any

from harness import BenchError, Daemon, call, flush, is_listening
from peers.peer import Peer, fetch

SERVER_PORT, RPC_PORT, CLIENT_PORT = 4646, 4647, 5646
# As root it would make cgroups, which the namespaces do not contain.
NOBODY = 65534
AS_NOBODY = ("setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups")
BOTH = {
    "bind_addr": "127.0.0.1",
    "advertise": dict.fromkeys(("http", "rpc", "serf"), "127.0.0.1"),
    "consul": dict.fromkeys(("auto_advertise", "server_auto_join", "client_auto_join"), False),
    "disable_update_check": True,
}
SERVER = {"server": {"enabled": True, "bootstrap_expect": 1}}
CLIENT = {
    "ports": {"http": CLIENT_PORT},
    "plugin": [{"raw_exec": [{"config": [{"enabled": True}]}]}],
    "client": {
        "enabled": True,
        "servers": [f"127.0.0.1:{RPC_PORT}"],
        "network_interface": "lo",
        "options": {
            "driver.allowlist": "raw_exec",
            # These would ask the clouds' metadata services and other local daemons.
            "fingerprint.denylist": "consul,vault,env_aws,env_azure,env_digitalocean,env_gce",
        },
    },
}
TASK = {
    "Name": "run",
    "Driver": "raw_exec",
    "Config": {"command": "/bin/sh", "args": ["-c", "${NOMAD_META_line}"]},
    "LogConfig": {"MaxFiles": 1, "MaxFileSizeMB": Peer.OUTPUT_MB + 1},
}
JOB = {
    "ID": "run",
    "Type": "batch",
    "ParameterizedJob": {"MetaRequired": ["line"]},
    "TaskGroups": [{"Name": "run", "Tasks": [TASK]}],
}


class Nomad(Peer):
    VERSION = "1.11.3"

    @classmethod
    def install(cls, home: Path) -> None:
        create = ("micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge")
        call(*create, "--prefix", home, f"nomad={cls.VERSION}")

    def __init__(self, home: Path, folder: Path) -> None:
        def start(name: str, role: dict[str, Any]) -> Daemon:
            config = folder / f"{name}.json"
            config.write_text(json.dumps({**BOTH, **role, "data_dir": str(folder / name)}))
            nomad = (program, "agent", f"-config={config}")
            return Daemon(folder / f"{name}.log", *AS_NOBODY, *nomad)

        # Its user may be unable to enter the checkout.
        flush(program := Path(shutil.copy(home / "bin/nomad", folder)))
        os.chown(folder, NOBODY, NOBODY)
        self.controller = start("server", SERVER)
        self.controller.wait_for(
            "Nomad", lambda: is_listening(SERVER_PORT) and _ask("status/leader?stale")
        )
        self.worker = start("client", CLIENT)
        self.worker.wait_for(
            "its client", lambda: [node["Status"] for node in _ask("nodes")] == ["ready"]
        )
        _ask("jobs", {"Job": JOB})

    def run(self, *argv: str) -> str:
        job = _ask("job/run/dispatch", {"Meta": {"line": shlex.join(argv)}})["DispatchedJobID"]
        index = "0"
        while True:
            # It answers once something has changed since `index`.
            answer = fetch(SERVER_PORT, f"v1/job/{job}/allocations?index={index}")
            index = answer.headers["X-Nomad-Index"]
            match json.load(answer):
                case [{"ClientStatus": "complete", "ID": str(allocation)}]:
                    return allocation
                case [] | [{"ClientStatus": "pending" | "running"}]:
                    continue
                case other:
                    raise BenchError(f"Nomad did not run {argv}: {other}")

    def output(self, *argv: str) -> bytes:
        query = "task=run&type=stdout&origin=start&plain=true"
        return fetch(SERVER_PORT, f"v1/client/fs/logs/{self.run(*argv)}?{query}").read()


def _ask(path: str, body: object = None) -> Any:
    return json.load(fetch(SERVER_PORT, f"v1/{path}", body))
