"""An agent that an ordinary user runs, with that user's home and checkouts."""

import os
from pathlib import Path

from ac_agent import AcAgent
from harness import Arg, call, output, shadow_etc
from workloads import time_true

USER_ID = 61234
CHECKOUT_FILES, FILES_PER_FOLDER = (100, 100_000), 100


class OwnersAgent(AcAgent):
    """It may also run jobs outside the sandbox. Its console stays root's."""

    PAIR_FLAGS = ("--max-permission", "full_access")
    LAUNCHER = ("setpriv", f"--reuid={USER_ID}", f"--regid={USER_ID}", "--clear-groups")

    def __init__(self, binary: Path, folder: Path, **variables: str) -> None:
        home = folder / "home"
        self.repos = home / "repos"
        self.repos.mkdir(parents=True)
        _give_to_owner(folder)
        users = Path("/etc/passwd").read_text().splitlines()
        others = [line for line in users if not line.startswith("owner:")]
        shadow_etc("passwd", "\n".join([*others, f"owner:*:{USER_ID}:{USER_ID}::{home}:/bin/sh\n"]))
        variables |= {"HOME": str(home), "AC_AGENT_REPOS_ROOT": str(self.repos)}
        super().__init__(binary, folder, **variables)

    def add_checkout(self, files: int) -> Path:
        """Makes a checkout of empty files."""
        checkout = self.repos / f"files-{files}"
        for number in range(files):
            part = checkout / str(number // FILES_PER_FOLDER)
            part.mkdir(parents=True, exist_ok=True)
            (part / str(number)).touch()
        self.commit(checkout)
        return checkout

    def time_job(self, checkout: Path, permission: str) -> float:
        self.run_flags = ("--repo", checkout.name, "--permission", permission)
        return time_true(self)

    def commit(self, checkout: Path) -> None:
        """Makes a folder in `repos` the owner's checkout, with all of its files in one commit."""
        _give_to_owner(checkout)
        # A collection in the background would disturb the samples.
        settings = ("user.name=Owner", "user.email=owner@localhost", "gc.auto=0")
        git = self.directly("git", "-C", checkout)
        git += [part for it in settings for part in ("-c", it)]
        for step in (["init"], ["add", "."], ["commit", "--quiet", "--message=Start"]):
            output(*git, *step, env=self.agent_env)
        os.sync()

    def directly(self, *argv: Arg) -> list[Arg]:
        """The command line that runs `argv` as the owner, with no agent and no sandbox."""
        return [*self.LAUNCHER, *argv]


def bubblewrap(writable: Path) -> list[Arg]:
    """What goes before a command to give it the same namespaces as a job has."""
    return [
        *("bwrap", "--unshare-all", "--die-with-parent", "--new-session"),
        *("--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp"),
        *("--bind", writable, writable),
    ]


def _give_to_owner(folder: Path) -> None:
    call("chown", "--recursive", f"{USER_ID}:{USER_ID}", folder)
