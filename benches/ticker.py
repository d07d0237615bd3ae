"""A job that prints a numbered and timed line every SECONDS, until STOP_FILE exists."""

import os
import sys
import time

LINE_BYTES = 100


def line(number: int, written_ns: int) -> bytes:
    return f"{number} {written_ns} {'log line ' * 11}"[: LINE_BYTES - 1].encode() + b"\n"


def main(seconds: str, stop_file: str) -> None:
    number = 0
    while not os.access(stop_file, os.F_OK):
        os.write(1, line(number, time.monotonic_ns()))
        number += 1
        time.sleep(float(seconds))
    # The count shows a follower whether it has lost the tail.
    os.write(1, f"{number}\n".encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
