"""Builds the project's programs."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness import BenchError

PROJECT = Path(__file__).resolve().parent.parent


def build(name: str, *command: str, rustc_flags: Sequence[str] = ()) -> Path:
    """Runs a command of Cargo's for one program, with the profile `dist`."""
    cargo = ["cargo", *command, "--profile=dist", "--locked", f"--bin={name}"]
    cargo += ["--message-format=json-render-diagnostics", "--", *rustc_flags]
    messages = subprocess.check_output(cargo, cwd=PROJECT).splitlines()
    # Cargo is asked for the path because its target folder can be configured.
    for message in map(json.loads, messages):
        if message.get("executable") and message["target"]["name"] == name:
            return Path(message["executable"])
    raise BenchError(f"cargo built no {name}")
