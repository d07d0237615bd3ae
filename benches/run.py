#!/usr/bin/env python3
"""Measures ac-agent beside its peers. Needs root on Debian. A missed target is not an error."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NoReturn

import browser
import cargo
import harness
import openssh
import peers
import procfs
import release
import report
import services
from cargo import PROJECT
from harness import BenchError
from measures import LONG_MEASURES, MEASURES, Bench

SCRIPT = Path(__file__).resolve()
MEASURE_TIMEOUT_SECONDS = 900
# Each with its Debian package.
NEEDED_PROGRAMS = {
    "latency": {"git": "git", "bwrap": "bubblewrap"},
    "clients": {"bwrap": "bubblewrap"},
    "line-delay": {"python3": "python3"},
    "restart": {"python3": "python3"},
    "scans": {"jq": "jq"},
    "repos-list": {"git": "git"},
    "sandbox": {"git": "git", "bwrap": "bubblewrap"},
    "sandbox-build": {"git": "git", "make": "make", "cc": "build-essential"},
    "sandbox-download": {"curl": "curl"},
    "replicas": {"nginx": "nginx-light"},
    "search": {"rg": "ripgrep"},
    "long-log": {"node": "nodejs"},
    "long-conversation": {"node": "nodejs", "python3": "python3"},
}
# Each gives the path of a program from tests/external/run that is not there.
NEEDED_TOOLS = {
    **dict.fromkeys(("long-log", "long-conversation"), browser.missing),
    **dict.fromkeys(("replicas", "replica-logs", "replica-lists"), services.missing),
}


def absolute(text: str) -> Path:
    return Path(text).resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--binary", type=absolute, metavar="PATH", help="measure this instead of building"
    )
    parser.add_argument(
        "--simulator", type=absolute, metavar="PATH", help="use this instead of building one"
    )
    parser.add_argument(
        "--only",
        action="append",
        choices=MEASURES,
        metavar="NAME",
        help=f"run only this measure; may be repeated ({', '.join(MEASURES)})",
    )
    parser.add_argument("--json", action="store_true", help="print JSON instead of Markdown")
    parser.add_argument(
        "--data-dir",
        type=absolute,
        default="/var/tmp",
        metavar="DIR",
        help="a folder on a real disk that every user may enter (default: %(default)s)",
    )
    parser.add_argument(
        "--peers",
        type=absolute,
        default=os.environ.get("PEERS") or PROJECT / "target/peers",
        metavar="DIR",
        help="where the peers are installed and kept (default: $PEERS, or target/peers)",
    )
    parser.add_argument(
        "--tools",
        type=absolute,
        default=PROJECT / "target/tools",
        metavar="DIR",
        help="where tests/external/run has put its programs (default: target/tools)",
    )
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_args()


def launch(args: argparse.Namespace) -> int:
    """Does what needs the network, then runs this script again in private namespaces."""
    if os.geteuid() != 0:
        raise BenchError("the namespaces and sshd need root; run this as root")
    if not args.data_dir.is_dir():
        raise BenchError(f"{args.data_dir} is not a folder; choose another --data-dir")
    if report.file_system(args.data_dir) in ("tmpfs", "ramfs"):
        raise BenchError(f"syncs cost nothing in {args.data_dir}; choose a --data-dir on a disk")
    for name in args.only or MEASURES:
        for program, package in NEEDED_PROGRAMS.get(name, {}).items():
            if not shutil.which(program, path=harness.PATH):
                advice = f"run `apt-get install {package}`"
                raise BenchError(f"the measure {name} needs {program}; {advice}")
        if name in NEEDED_TOOLS and (path := NEEDED_TOOLS[name](args.tools)):
            raise BenchError(f"the measure {name} needs {path}; run `tests/external/run`")
    binary = args.binary or release.build()
    if not (binary.is_file() and os.access(binary, os.X_OK)):
        raise BenchError(f"{binary} is not a program; check --binary")
    resolved = ["--binary", binary, "--peers", args.peers, "--tools", args.tools, "--isolated"]
    if {"fleet", "queue", "replicas"} & set(args.only or MEASURES):
        resolved += [
            "--simulator",
            args.simulator or cargo.build("simulator", "build", "--workspace"),
        ]

    # The unprivileged users of sshd and Nomad read what is made from here on.
    os.umask(0o022)
    openssh.install(args.peers / "openssh")
    if "peers" in (args.only or MEASURES):
        if not shutil.which("micromamba"):
            raise BenchError("the measure peers installs Nomad with micromamba, which is missing")
        peers.install(args.peers)
    with tempfile.TemporaryDirectory(prefix="ac-agent-bench-", dir=args.data_dir) as folder:
        work = Path(folder)
        work.chmod(0o755)
        return harness.run_isolated([sys.executable, SCRIPT, *sys.argv[1:], *resolved], work)


def time_out(*_: object) -> NoReturn:
    note(f"error: the measure is {MEASURE_TIMEOUT_SECONDS} s overdue")
    # An exception would wait for the hung client as it unwinds. The namespace ends the rest.
    os._exit(1)


def measure(args: argparse.Namespace) -> int:
    harness.prepare_namespaces()
    signal.signal(signal.SIGALRM, time_out)
    work = Path.cwd()
    setting = {
        "ac-agent": harness.output(args.binary, "--version").split()[-1],
        "OpenSSH": openssh.version(args.peers / "openssh"),
        **report.hardware(work),
    }
    bench = Bench(args.binary, args.simulator, args.peers, args.tools, work)
    results, before = {}, procfs.processor_ticks()
    for name, run in MEASURES.items():
        if name in (args.only or MEASURES.keys() - LONG_MEASURES):
            note(f"Measuring {name}")
            signal.alarm(LONG_MEASURES.get(name, 0) + MEASURE_TIMEOUT_SECONDS)
            results[name] = run(bench)
    stolen, ticks = (now - then for now, then in zip(procfs.processor_ticks(), before, strict=True))
    setting["CPU time taken by the host"] = f"{stolen / ticks:.0%}"
    bench.stop()
    print((report.as_json if args.json else report.as_markdown)(setting, results))
    return 0


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main() -> int:
    args = parse_arguments()
    # Unwinds like Ctrl-C, so that the data is removed.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return measure(args) if args.isolated else launch(args)
    except (BenchError, OSError, subprocess.CalledProcessError) as error:
        note(f"error: {error}")
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
