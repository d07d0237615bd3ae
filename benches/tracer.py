"""Finds which functions of a program are run, with a breakpoint on each. It needs x86-64."""

import ctypes
import os
import signal
import struct
import traceback
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

import procfs
from harness import BenchError, output

BREAKPOINT = 0xCC
PEEKUSER, POKEUSER, CONT, SEIZE = 3, 6, 7, 0x4206
FOLLOW_CHILDREN, KILL_AT_EXIT = 0x2 | 0x4 | 0x8 | 0x10, 0x100000
ALL_THREADS = 0x40000000
INSTRUCTION_POINTER = 16 * struct.calcsize("P")

_ptrace = ctypes.CDLL(None).ptrace
_ptrace.argtypes, _ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


def functions_of(program: Path) -> dict[int, list[str]]:
    """The names of a program's functions, by their addresses."""
    names = defaultdict(list)
    for line in output("nm", "--defined-only", "--print-size", program).splitlines():
        match line.split():
            case [address, _, "t" | "T" | "W", name]:
                names[int(address, 16)].append(name)
    return names


class Tracer:
    """Writes a copy of a program that has its symbols. The copy works only under `run`."""

    def __init__(self, program: Path, copy: Path) -> None:
        self._names = functions_of(program)
        self._original = program.read_bytes()
        sections = output("objdump", "--section-headers", "--section=.text", program).split()
        _, address, _, offset = sections[sections.index(".text") + 1 :][:4]
        self._base = int(address, 16) - int(offset, 16)
        patched = bytearray(self._original)
        for start in self._names:
            patched[start - self._base] = BREAKPOINT
        copy.write_bytes(patched)
        copy.chmod(0o755)

    def run(self, work: Callable[[], None]) -> list[tuple[tuple[str, ...], str]]:
        """Calls `work` in a child. Gives each process's arguments and functions, as they ran."""
        wait, go = os.pipe()
        if not (child := os.fork()):
            os.close(go)
            _run_and_exit(wait, work)
        if _ptrace(SEIZE, child, 0, FOLLOW_CHILDREN | KILL_AT_EXIT):
            raise BenchError("this machine does not allow ptrace")
        os.write(go, b".")
        os.close(go)
        os.close(wait)
        functions: list[tuple[tuple[str, ...], str]] = []
        while True:
            pid, status = os.waitpid(-1, ALL_THREADS)
            if pid == child and not os.WIFSTOPPED(status):
                if status:
                    raise BenchError("the traced work has failed")
                return functions
            if not os.WIFSTOPPED(status):
                continue
            is_event = status >> 16
            passed_on = 0 if is_event else os.WSTOPSIG(status)
            if passed_on == signal.SIGTRAP:
                with suppress(*procfs.GONE):
                    names, argv = self._remove_breakpoint(pid), tuple(procfs.arguments(pid))
                    functions += [(argv, name) for name in names]
                passed_on = 0
            _ptrace(CONT, pid, 0, passed_on)

    def _remove_breakpoint(self, pid: int) -> list[str]:
        start = _ptrace(PEEKUSER, pid, INSTRUCTION_POINTER, 0) - 1
        if start not in self._names:
            return []
        with Path(f"/proc/{pid}/mem").open("r+b", buffering=0) as memory:
            os.pwrite(memory.fileno(), bytes([self._original[start - self._base]]), start)
        _ptrace(POKEUSER, pid, INSTRUCTION_POINTER, start)
        return self._names[start]


def _run_and_exit(wait: int, work: Callable[[], None]) -> NoReturn:
    """A forked child must not return into its parent's code."""
    try:
        if os.read(wait, 1):
            work()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)
