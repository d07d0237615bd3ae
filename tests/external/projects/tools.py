"""Installs what a suite needs, in the places where an ordinary user has it."""

import shlex
import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import apt
from command import SetupError, call
from sources import only_match
from work import MOUNTED_HOME, Work

# The folders in the home that are on the user's PATH.
BIN_FOLDERS = (".local/bin", ".cargo/bin", ".npm-global/bin", "sdk/go/bin")

# npm takes no release after this day, which pins the indirect dependencies.
NPM_CUTOFF = "2025-06-01"


class Tool(ABC):
    @abstractmethod
    def install(self, work: Work, source: Path) -> None:
        """Installs the tool for the project whose source is in `source`."""


@dataclass(frozen=True)
class Debian(Tool):
    """Packages for the whole machine. Those that it has already stay as they are."""

    packages: str

    def install(self, work: Work, source: Path) -> None:
        states = call("dpkg-query", "--show", "--showformat=${Package} ${db:Status-Status}\n")
        lines = states.splitlines()
        missing = [name for name in self.packages.split() if f"{name} installed" not in lines]
        if missing:
            apt.get(work, "install", "--no-install-recommends", *missing)


@dataclass(frozen=True)
class Pip(Tool):
    """Packages in ~/.local. Indirect dependencies are listed too, so that all are pinned."""

    requirements: str

    def install(self, work: Work, source: Path) -> None:
        Debian("python3-pip").install(work, source)
        call(
            *("/usr/bin/python3", "-m", "pip", "install", "--user", "--no-deps"),
            *("--ignore-installed", "--break-system-packages"),
            *self.requirements.split(),
            PYTHONUSERBASE=work.home / ".local",
        )


@dataclass(frozen=True)
class NodeModules(Tool):
    """The project's node_modules, without the linters and bundlers that it also lists."""

    packages: str

    def install(self, work: Work, source: Path) -> None:
        with TemporaryDirectory(dir=work.root) as scratch:
            _npm_install(work, "--prefix", scratch, *self.packages.split())
            Path(scratch, "node_modules").rename(source / "node_modules")


@dataclass(frozen=True)
class NpmGlobal(Tool):
    """Packages in the npm prefix ~/.npm-global."""

    packages: str

    def install(self, work: Work, source: Path) -> None:
        prefix = work.home / ".npm-global"
        _npm_install(work, "--global", "--prefix", prefix, *self.packages.split())


@dataclass(frozen=True)
class Chromium(Tool):
    """Debian's Chromium, copied to where Playwright keeps browsers, and a launcher on the PATH.

    The launcher lets it contact no host but localhost.
    """

    def install(self, work: Work, source: Path) -> None:
        Debian("chromium").install(work, source)
        folder = ".cache/ms-playwright/chromium"
        shutil.copytree("/usr/lib/chromium", work.home / folder, dirs_exist_ok=True)
        command = [
            f"{MOUNTED_HOME}/{folder}/chromium",
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost",
        ]
        launcher = work.home / ".local/bin/chromium"
        launcher.parent.mkdir(parents=True, exist_ok=True)
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        launcher.chmod(0o755)


@dataclass(frozen=True)
class Rust(Tool):
    """A copy of the machine's rustup and toolchain, in ~/.cargo and ~/.rustup."""

    def install(self, work: Work, source: Path) -> None:
        rustup = shutil.which("rustup")
        if rustup is None:
            raise SetupError("rustup is missing; install it and run this again")
        toolchain = Path(call("rustc", "--print", "sysroot").strip())
        shutil.copytree(
            toolchain,
            work.home / ".rustup/toolchains" / toolchain.name,
            ignore=shutil.ignore_patterns("doc"),
            dirs_exist_ok=True,
        )
        settings = f'version = "12"\ndefault_toolchain = "{toolchain.name}"\n'
        (work.home / ".rustup/settings.toml").write_text(settings)
        programs = work.home / ".cargo/bin"
        programs.mkdir(parents=True, exist_ok=True)
        shutil.copy(rustup, programs / "rustup")
        for name in ("cargo", "rustc", "rustdoc"):
            (programs / name).unlink(missing_ok=True)
            (programs / name).symlink_to("rustup")


@dataclass(frozen=True)
class Crates(Tool):
    """The crates in the project's Cargo.lock, in ~/.cargo/registry."""

    def install(self, work: Work, source: Path) -> None:
        call("cargo", "fetch", "--locked", cwd=source, CARGO_HOME=work.home / ".cargo")
        # Each run then unpacks them, which is a write to the home.
        shutil.rmtree(work.home / ".cargo/registry/src")


@dataclass(frozen=True)
class Go(Tool):
    """conda-forge's Go in ~/sdk/go, with a warm build cache in ~/.cache/go-build."""

    version: str

    def install(self, work: Work, source: Path) -> None:
        call(
            *("micromamba", "create", "--yes", "--always-copy", "--channel", "conda-forge"),
            *("--prefix", work.home / "sdk/go", f"go-nocgo={self.version}"),
        )
        # Building the standard library takes many times as long as the suite does.
        go = work.home / "sdk/go/bin/go"
        cache = work.home / ".cache/go-build"
        call(go, "test", "-c", "-o", "/dev/null", cwd=source, GOCACHE=cache)
        call(go, "vet", cwd=source, GOCACHE=cache)


@dataclass(frozen=True)
class Jars(Tool):
    """The Maven artifacts of a Debian package, in ~/.m2/repository."""

    package: str

    def install(self, work: Work, source: Path) -> None:
        repository = work.home / ".m2/repository"
        with TemporaryDirectory(dir=work.root) as name:
            scratch = Path(name)
            apt.get(work, "download", self.package, cwd=scratch)
            call("dpkg-deb", "--extract", only_match(scratch, "*.deb"), scratch)
            shutil.copytree(scratch / "usr/share/maven-repo", repository, dirs_exist_ok=True)


def _npm_install(work: Work, *arguments: str | Path) -> None:
    options = ("--before", NPM_CUTOFF, "--ignore-scripts", "--no-audit", "--no-fund")
    call("npm", "install", "--cache", work.home / ".npm", *options, *arguments)
