"""Runs in Salt's own Python. Each line of stdin is a command, answered by a length and its output.

The first answer, which is empty, says that the minion is connected.
"""

import json
import signal
import sys
import time
from contextlib import suppress

from salt.client import LocalClient  # type: ignore[import-not-found]
from salt.exceptions import SaltClientError  # type: ignore[import-not-found]

PING_SECONDS, RUN_SECONDS, POLL_SECONDS = 3, 120, 0.05


def answer(text: str) -> None:
    data = text.encode()
    sys.stdout.buffer.writelines([b"%d\n" % len(data), data])
    sys.stdout.buffer.flush()


# The alarm ends this process, which the benchmark reports.
signal.alarm(RUN_SECONDS)
client = LocalClient(sys.argv[1])
while True:
    with suppress(SaltClientError):
        if client.cmd("worker", "test.ping", timeout=PING_SECONDS).get("worker") is True:
            break
answer("")

for kind, line in map(json.loads, sys.stdin):
    signal.alarm(RUN_SECONDS)
    call, options = ("worker", "cmd.run_all", [line]), {"rstrip": False}
    if kind == "run":
        result = client.cmd(*call, kwarg=options, timeout=RUN_SECONDS)["worker"]
    else:
        # Long output is read from the master's job cache, where it is stored.
        job = client.cmd_async(*call, kwarg=options)
        while not (stored := client.get_cache_returns(job)):
            time.sleep(POLL_SECONDS)
        result = stored["worker"]["ret"]
    if result["retcode"]:
        sys.exit(f"`{line}` failed: {result['stderr']}")
    answer(result["stdout"])
