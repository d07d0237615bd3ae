"""Usage: in_terminal.py TEXT PROGRAM...

Runs a program in a terminal, and prints what it shows. Succeeds once it has shown TEXT, and then
ends it. Whenever the program is quiet, it presses Enter, to answer any opening question.
"""

import fcntl
import os
import pty
import re
import select
import signal
import struct
import sys
import termios

ESCAPE = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]")
QUIET_SECONDS = 2
# Programs wait to be told where the cursor is, and what kind of terminal this is.
REPLIES = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}


def main() -> int:
    text, *command = sys.argv[1:]
    child, terminal = pty.fork()
    if child == 0:
        fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 60, 160, 0, 0))
        os.execve(command[0], command, {**os.environ, "TERM": "xterm-256color"})
    shown = b""
    try:
        while text.encode() not in shown:
            if not select.select([terminal], [], [], QUIET_SECONDS)[0]:
                os.write(terminal, b"\r")
                continue
            output = os.read(terminal, 1 << 16)
            if not output:
                return 1
            os.write(terminal, b"".join(it for asked, it in REPLIES.items() if asked in output))
            shown += ESCAPE.sub(b"", output)
            print(ESCAPE.sub(b"", output).decode(errors="replace"), end="", flush=True)
    finally:
        os.killpg(child, signal.SIGKILL)
    return 0


if __name__ == "__main__":
    sys.exit(main())
