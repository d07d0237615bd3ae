#!/usr/bin/env python3
"""Checks that real projects' test suites give the same counts in a default job as directly.

Run it as root on Debian 12. It installs the Debian packages that the machine lacks, and keeps
everything else in the work folder.
"""

import argparse
import fcntl
import os
import sys
from pathlib import Path

import home
import suite
from command import SetupError, call
from fetch import fetch
from projects import PROJECTS, Project
from work import Work


def main() -> int:
    options = parse_arguments()
    os.umask(0o022)
    work = Work(options.work.resolve())
    work.home.mkdir(parents=True, exist_ok=True)
    lock(work)
    projects = [
        project
        for project in PROJECTS
        if project.name in options.only or (project.ci if options.ci else not options.only)
    ]
    for project in projects:
        fetch(work, project)
    if not options.direct_only:
        install_agent(work, options.binary)

    print("Counts are passed / failed / skipped.\n")
    print("| Project | Covers | Directly | Time | In a job | Time | Result |")
    print("| --- | --- | --- | --- | --- | --- | --- |", flush=True)
    results = [compare(work, project, options.direct_only) for project in projects]
    print(f"\nThe logs are in {work.logs}.")
    print(f"projects: {results.count(True)} passed, {results.count(False)} failed")
    return 0 if all(results) else 1


def parse_arguments() -> argparse.Namespace:
    names = [project.name for project in PROJECTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--binary", type=Path, help="the ac-agent to test")
    parser.add_argument("--work", type=Path, required=True, help="where downloads and logs stay")
    parser.add_argument(
        "--only",
        action="extend",
        nargs="+",
        default=[],
        choices=names,
        metavar="NAME",
        help=f"run these projects, out of {', '.join(names)}",
    )
    parser.add_argument("--ci", action="store_true", help="run the quick projects")
    parser.add_argument("--direct-only", action="store_true", help="run nothing in a job")
    options = parser.parse_args()
    if not options.direct_only and not (options.binary and options.binary.is_file()):
        parser.error("--binary must name the ac-agent program, unless --direct-only is given")
    if os.geteuid() != 0:
        parser.error("the namespaces need root; run this with sudo")
    return options


def lock(work: Work) -> None:
    """Locks the work folder until this process ends, since each run empties the same home."""
    try:
        fcntl.flock(os.open(work.root, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise SetupError(f"another run is using {work.root}") from None


def install_agent(work: Work, binary: Path) -> None:
    """Copies the program into the user's home, since the user may not reach the build folder."""
    home.restore(work)
    call("install", "-D", binary, work.home / ".local/bin/ac-agent")
    home.save(work)


def compare(work: Work, project: Project, direct_only: bool) -> bool:
    """Runs the project's suite, prints its row, and returns whether all was well."""
    outcomes = [suite.run(work, project, in_job=False)]
    if not direct_only:
        outcomes.append(suite.run(work, project, in_job=True))
    cells = [f"{outcome.counts} | {outcome.seconds:.1f} s" for outcome in outcomes]
    if direct_only:
        cells.append("- | -")
    problem = find_problem(outcomes)
    row = [project.name, project.covers, *cells, problem or "ok"]
    print(f"| {' | '.join(row)} |", flush=True)
    return problem is None


def find_problem(outcomes: list[suite.Outcome]) -> str | None:
    if any(outcome.exit_code is None for outcome in outcomes):
        return "timed out"
    if any(outcome.counts.passed <= 0 for outcome in outcomes):
        return "nothing passed"
    if len({outcome.counts for outcome in outcomes}) > 1:
        return "counts differ"
    if len({outcome.exit_code for outcome in outcomes}) > 1:
        return "exit codes differ"
    return None


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SetupError as error:
        sys.exit(str(error))
