"""ac-agent: the agent is the worker, and the reference console is the controller."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import procfs
from harness import Arg, Daemon, Env, flush, job_inputs, output

ANY_PORT = "127.0.0.1:0"


class Console:
    """A running console on a loopback port. It keeps what `folder` holds."""

    def __init__(self, binary: Path, folder: Path, *flags: str, listen: str = ANY_PORT) -> None:
        self._binary, self._folder, self._flags = binary, folder, ("--listen", listen, *flags)
        self.env: Env = {**os.environ, "AC_CONSOLE_DIR": str(folder / "console")}
        self.database = folder / "console/console.db"
        self.start()

    def start(self) -> None:
        serve = self.command("serve", "--json", *self._flags)
        self._daemon = Daemon(self._folder / "console.log", *serve, env=self.env)
        address = json.loads(self._daemon.wait_for("the console's address", self._address))
        self.url: str = address["url"].rstrip("/")
        self.fingerprint: str | None = address.get("fingerprint")
        self.pid = self._daemon.pid

    def stop(self) -> None:
        self._daemon.stop()

    def kill(self) -> None:
        self._daemon.kill()

    def command(self, *argv: str) -> list[Arg]:
        return [self._binary, "console", *argv]

    def ask(self, *argv: str) -> Any:
        """What a command prints with `--json`."""
        return json.loads(output(*self.command(*argv, "--json"), env=self.env))

    def _address(self) -> str | None:
        lines = self._daemon.log.read_text().splitlines()
        return next((line for line in lines if line.startswith("{") and line.endswith("}")), None)


class AcAgent:
    """A new console and a new agent, paired over TLS. Only `policy.readable` is not the default."""

    CONSOLE_FLAGS: tuple[str, ...] = ("--self-signed",)
    PAIR_FLAGS: tuple[str, ...] = ()
    # What every command on the agent's side is started through.
    LAUNCHER: tuple[str, ...] = ()

    def __init__(self, binary: Path, folder: Path, **variables: str) -> None:
        # A copy for each side, as on two machines: shared pages would flatter the agent's PSS.
        console_binary = _copy(binary, folder / "console-bin")
        agent_binary = _copy(binary, folder / "agent-bin")
        agent_env = {
            **os.environ,
            "AC_AGENT_CONFIG_DIR": str(folder / "config"),
            "AC_AGENT_STATE_DIR": str(folder / "state"),
            "AC_AGENT_PORT": "0",
            **variables,
        }
        self.binary, self.agent_env = agent_binary, agent_env
        self._folder, self.state = folder, folder / "state"
        self.run_flags: tuple[str, ...] = ()

        self.console = console = Console(console_binary, folder, *self.CONSOLE_FLAGS)
        self.env = console.env
        pin = ["--pin", console.fingerprint] if console.fingerprint else []
        output(
            *self.LAUNCHER,
            agent_binary,
            *("pair", "--console", self.route_to(console), *pin),
            *("--name", "worker", "--allow", "agent.exec.command"),
            *("--token-stdin", *self.PAIR_FLAGS),
            env=agent_env,
            stdin=output(*console.command("enrol"), env=self.env),
        )
        self.locally("policy", "set", "readable", str(job_inputs()))
        self.console_pid = console.pid
        self.start()
        self.wait_until_online()

    def route_to(self, console: Console) -> str:
        """The URL that the agent dials."""
        return console.url

    def configure(self, table: str, **settings: int | list[str]) -> None:
        """Adds a table to `agent.toml`, which applies from the next request."""
        lines = [f"[{table}]", *(f"{key} = {value}" for key, value in settings.items())]
        with (self._folder / "config/agent.toml").open("a") as file:
            file.write("\n".join(["", *lines, ""]))

    def start(self) -> None:
        log = self._folder / "agent.log"
        self._agent = Daemon(log, *self.LAUNCHER, self.binary, "serve", env=self.agent_env)
        self.pid = self._agent.pid

    def wait_until_online(self) -> None:
        self._agent.wait_for("the agent to come online", self._is_online)

    def kill(self) -> None:
        """Ends the agent as `kill -9` does. Its jobs and its console go on."""
        self._agent.kill()

    def client(self, *argv: str) -> list[Arg]:
        return self.console.command("run", "worker", *self.run_flags, "--", *argv)

    def detach(self, *argv: str) -> str:
        """Starts a job, and gives its id."""
        return output(*self.console.command("run", "worker", "--detach", "--", *argv), env=self.env)

    def locally(self, *argv: str) -> str:
        """What a command prints on the agent's machine."""
        return output(*self.LAUNCHER, self.binary, *argv, env=self.agent_env)

    def supervisors(self) -> list[int]:
        """Those that this run of the agent has started and that still live."""
        pids = []
        for pid in procfs.tree(self.pid):
            with suppress(*procfs.GONE):
                if procfs.arguments(pid)[:1] == ["supervise"]:
                    pids.append(pid)
        return pids

    def supervisor_peak_rss_mib(self) -> float:
        """The highest among the jobs that are running now, or zero."""
        peak = 0.0
        for pid in self.supervisors():
            with suppress(*procfs.GONE):
                peak = max(peak, procfs.peak_rss_mib(pid))
        return peak

    def stop(self) -> None:
        self._agent.stop()
        self.console.stop()

    def _is_online(self) -> bool:
        return any(machine["online"] for machine in self.console.ask("machines"))


def _copy(binary: Path, folder: Path) -> Path:
    folder.mkdir(parents=True)
    copy = folder / "ac-agent"
    shutil.copy(binary, copy)
    flush(copy)
    return copy
