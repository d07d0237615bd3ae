"""Runs a set-up command as root, with the environment that configures the registries."""

import os
import subprocess
from pathlib import Path

# Long enough to download a browser or a toolchain over a slow link.
SETUP_TIMEOUT_SECONDS = 900


class SetupError(Exception):
    """A project or one of its tools could not be installed."""


def call(*arguments: str | Path, cwd: Path | None = None, **variables: str | Path) -> str:
    """Returns the command's standard output."""
    words = [str(argument) for argument in arguments]
    try:
        result = subprocess.run(
            words,
            cwd=cwd,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=SETUP_TIMEOUT_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise SetupError(f"cannot run {words[0]}: {error}") from error
    if result.returncode != 0:
        raise SetupError(f"{' '.join(words)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout
