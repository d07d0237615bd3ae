"""Runs apt-get with package lists of its own, which include the source packages."""

import functools
import re
from pathlib import Path

from command import call
from work import Work

LOCK_TIMEOUT_SECONDS = 300


def get(work: Work, *arguments: str, cwd: Path | None = None) -> None:
    call(*_apt_get(work), *arguments, cwd=cwd, DEBIAN_FRONTEND="noninteractive")


@functools.cache
def _apt_get(work: Work) -> list[str]:
    """Updates the lists once, and returns the command that uses them."""
    folder = work.root / "apt"
    for name in ("sources", "lists/partial", "cache/archives/partial"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for path in (Path("/etc/apt/sources.list"), *Path("/etc/apt/sources.list.d").glob("*")):
        if path.is_file():
            text = re.sub(r"(?m)^Types: deb$", "Types: deb deb-src", path.read_text())
            text = re.sub(r"(?m)^deb (.*)$", r"deb \1\ndeb-src \1", text)
            (folder / "sources" / path.name).write_text(text)
    command = [
        "apt-get",
        "--yes",
        "--option=Dir::Etc::SourceList=/dev/null",
        f"--option=Dir::Etc::SourceParts={folder}/sources",
        f"--option=Dir::State::lists={folder}/lists",
        f"--option=Dir::Cache={folder}/cache",
        f"--option=DPkg::Lock::Timeout={LOCK_TIMEOUT_SECONDS}",
    ]
    call(*command, "update")
    return command
