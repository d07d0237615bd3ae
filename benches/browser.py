"""One page of headless Chromium, through the driver of the external tests."""

import json
import subprocess
from pathlib import Path
from typing import Any

from harness import BenchError

DRIVER = Path(__file__).resolve().parent.parent / "tests/external/tools/browser.mjs"
NEEDED = ("chromium/bin/chromium", "runtimes/node_modules/playwright-core")


def missing(tools: Path) -> Path | None:
    """Something that `tests/external/run` has yet to install."""
    return next((tools / path for path in NEEDED if not (tools / path).exists()), None)


class Browser:
    def __init__(self, tools: Path) -> None:
        pipe = subprocess.PIPE
        self._node = subprocess.Popen(["node", DRIVER, tools], stdin=pipe, stdout=pipe, text=True)

    def step(self, name: str, *arguments: str) -> Any:
        assert self._node.stdin and self._node.stdout
        print(json.dumps([name, *arguments]), file=self._node.stdin, flush=True)
        if not (line := self._node.stdout.readline()):
            raise BenchError(f"{DRIVER.name} exited with {self._node.wait()}")
        outcome = json.loads(line)
        if "error" in outcome:
            raise BenchError(f"the browser's step {name} failed: {outcome['error'][:1000]}")
        return outcome.get("value")

    def stop(self) -> None:
        self._node.communicate()
