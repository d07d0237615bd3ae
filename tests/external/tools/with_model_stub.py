#!/usr/bin/env python3
"""Runs Claude Code against the scripted model, where there is no network but loopback.

unshare -Urn with_model_stub.py CLAUDE ARG...
"""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from pathlib import Path

SET_INTERFACE_FLAGS, INTERFACE_UP = 0x8914, 1
SETTINGS = {
    "ANTHROPIC_API_KEY": "dummy",
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "CLAUDE_CODE_MAX_RETRIES": "1",
    "DISABLE_AUTOUPDATER": "1",
}


def main() -> int:
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("this needs a network namespace of its own; start it with `unshare -Urn`")
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", INTERFACE_UP))

    argv = [sys.executable, Path(__file__).with_name("model_stub.py")]
    with (
        (Path.home() / "model.log").open("a") as log,
        subprocess.Popen(
            argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log
        ) as stub,
    ):
        try:
            assert stub.stdout
            url = f"http://127.0.0.1:{int(stub.stdout.readline())}"
            env = {**os.environ, **SETTINGS, "ANTHROPIC_BASE_URL": url}
            return subprocess.run(sys.argv[1:], env=env).returncode
        finally:
            stub.terminate()


if __name__ == "__main__":
    sys.exit(main())
