"""ac-agent: the agent is the worker, and the reference console is the controller."""

import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import procfs
from harness import Arg, Daemon, Env, flush, output


class AcAgent:
    """A new console and a new agent, paired over TLS, with default settings."""

    def __init__(self, binary: Path, folder: Path, **variables: str) -> None:
        # A copy for each side, as on two machines: shared pages would flatter the agent's PSS.
        self._console_binary = _copy(binary, folder / "console-bin")
        agent_binary = _copy(binary, folder / "agent-bin")
        self.env: Env = {**os.environ, "AC_CONSOLE_DIR": str(folder / "console")}
        agent_env = {
            **os.environ,
            "AC_AGENT_CONFIG_DIR": str(folder / "config"),
            "AC_AGENT_STATE_DIR": str(folder / "state"),
            "AC_AGENT_PORT": "0",
            **variables,
        }
        self._agent_binary, self._agent_env = agent_binary, agent_env
        self.run_flags: tuple[str, ...] = ()

        serve = self._command("serve", "--listen", "127.0.0.1:0", "--self-signed", "--json")
        self._console = Daemon(folder / "console.log", *serve, env=self.env)
        address = json.loads(self._console.wait_for("the console's address", self._address))
        output(
            *(agent_binary, "pair", "--console", address["url"], "--pin", address["fingerprint"]),
            *("--name", "worker", "--allow", "agent.exec.command"),
            *("--max-permission", "full_access", "--token-stdin"),
            env=agent_env,
            stdin=output(*self._command("enrol"), env=self.env),
        )
        self._agent = Daemon(folder / "agent.log", agent_binary, "serve", env=agent_env)
        self._agent.wait_for("the agent to come online", self._is_online)
        self.pid, self.console_pid = self._agent.pid, self._console.pid

    def client(self, *argv: str) -> list[Arg]:
        return self._command("run", "worker", *self.run_flags, "--", *argv)

    def locally(self, *argv: str) -> str:
        """What a command prints on the agent's machine."""
        return output(self._agent_binary, *argv, env=self._agent_env)

    def supervisor_peak_rss_mib(self) -> float:
        """The highest among the jobs that are running now, or zero."""
        peak = 0.0
        for pid in procfs.tree(self.pid):
            with suppress(*procfs.GONE):
                if procfs.arguments(pid)[:1] == ["supervise"]:
                    peak = max(peak, procfs.peak_rss_mib(pid))
        return peak

    def stop(self) -> None:
        self._agent.stop()
        self._console.stop()

    def _command(self, *argv: str) -> list[Arg]:
        return [self._console_binary, "console", *argv]

    def _address(self) -> str | None:
        lines = self._console.log.read_text().splitlines()
        return next((line for line in lines if line.startswith("{") and line.endswith("}")), None)

    def _is_online(self) -> bool:
        machines = json.loads(output(*self._command("machines", "--json"), env=self.env))
        return any(machine["online"] for machine in machines)


def _copy(binary: Path, folder: Path) -> Path:
    folder.mkdir(parents=True)
    copy = folder / "ac-agent"
    shutil.copy(binary, copy)
    flush(copy)
    return copy
