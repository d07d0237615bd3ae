"""Downloads a project's source from a package registry."""

import sys
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

import apt
from command import SetupError, call
from work import Work


@dataclass(frozen=True)
class Source(ABC):
    name: str
    version: str

    @abstractmethod
    def download(self, work: Work, scratch: Path) -> Path:
        """Unpacks the source in the empty folder `scratch`, and returns the source's folder."""


class Sdist(Source):
    def download(self, work: Work, scratch: Path) -> Path:
        pip = (sys.executable, "-m", "pip", "download", "--no-deps", "--no-binary", self.name)
        call(*pip, f"{self.name}=={self.version}", cwd=scratch)
        return _unpack(scratch, "*.tar.gz")


class NpmPackage(Source):
    def download(self, work: Work, scratch: Path) -> Path:
        call("npm", "pack", f"{self.name}@{self.version}", cwd=scratch)
        return _unpack(scratch, "*.tgz")


class Crate(Source):
    def download(self, work: Work, scratch: Path) -> Path:
        call("cargo", "info", f"{self.name}@{self.version}", cwd=scratch, CARGO_HOME=scratch)
        return _unpack(scratch, f"registry/cache/*/{self.name}-{self.version}.crate")


class DebianSource(Source):
    """Only the upstream version is pinned, since Debian keeps only its latest revision."""

    def download(self, work: Work, scratch: Path) -> Path:
        apt.get(work, "source", "--only-source", self.name, cwd=scratch)
        return only_match(scratch, f"{self.name}-{self.version}")


def only_match(folder: Path, pattern: str) -> Path:
    matches = list(folder.glob(pattern))
    if len(matches) != 1:
        found = sorted(path.name for path in folder.iterdir())
        raise SetupError(f"expected one {pattern}, but the download gave {found}")
    return matches[0]


def _unpack(scratch: Path, pattern: str) -> Path:
    archive = only_match(scratch, pattern)
    folder = scratch / "unpacked"
    folder.mkdir()
    call("tar", "--extract", "--no-same-owner", "--strip-components=1", "-f", archive, cwd=folder)
    return folder
