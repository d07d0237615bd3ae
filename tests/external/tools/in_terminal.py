"""Usage: in_terminal.py TEXT PROGRAM...

Runs a program in a terminal, and prints what it shows. Succeeds once it has shown TEXT, and then
ends it. A question about trusting the folder gets its default answer.
"""

import fcntl
import os
import pty
import re
import signal
import struct
import sys
import termios

ESCAPE = re.compile(rb"\x1b\[[0-?]*[ -/]*[@-~]")
# Programs wait to be told where the cursor is, and what kind of terminal this is.
REPLIES = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}


def main() -> int:
    text, *command = sys.argv[1:]
    child, terminal = pty.fork()
    if child == 0:
        fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 60, 160, 0, 0))
        os.execve(command[0], command, {**os.environ, "TERM": "xterm-256color"})
    shown, has_answered = b"", False
    try:
        while text.encode() not in shown:
            output = os.read(terminal, 1 << 16)
            if not output:
                return 1
            os.write(terminal, b"".join(it for asked, it in REPLIES.items() if asked in output))
            shown += ESCAPE.sub(b"", output)
            print(ESCAPE.sub(b"", output).decode(errors="replace"), end="", flush=True)
            if not has_answered and re.search(rb"(?i)trust\s*(this|the)", shown):
                has_answered = bool(os.write(terminal, b"\r"))
    finally:
        os.killpg(child, signal.SIGKILL)
    return 0


if __name__ == "__main__":
    sys.exit(main())
