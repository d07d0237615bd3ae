"""What the systems that are driven through an API have in common."""

import json
import sys
from abc import ABC, abstractmethod
from http.client import HTTPResponse
from pathlib import Path
from typing import ClassVar
from urllib.request import Request, urlopen

from harness import Daemon, call
from workloads import FILE_MB

# For any one answer of a peer.
ANSWER_SECONDS = 180


class Peer(ABC):
    """A running controller with one connected worker."""

    VERSION: ClassVar[str]
    OUTPUT_MB: ClassVar[int] = FILE_MB
    controller: Daemon
    worker: Daemon

    @abstractmethod
    def __init__(self, home: Path, folder: Path) -> None:
        """Starts what is installed in `home`, with its data in `folder`."""

    @classmethod
    @abstractmethod
    def install(cls, home: Path) -> None: ...

    @abstractmethod
    def run(self, *argv: str) -> object:
        """Returns once the controller knows that `argv` has succeeded."""

    @abstractmethod
    def output(self, *argv: str) -> bytes:
        """Runs `argv`, and fetches its log through the controller."""

    def stop(self) -> None:
        self.worker.stop()
        self.controller.stop()


def pip_install(home: Path, *requirements: str) -> None:
    call(sys.executable, "-m", "venv", home)
    call(home / "bin/pip", "install", "--quiet", "--disable-pip-version-check", *requirements)


def fetch(port: int, path: str, body: object = None) -> HTTPResponse:
    data = None if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json"}
    request = Request(f"http://127.0.0.1:{port}/{path}", data, headers)
    response: HTTPResponse = urlopen(request, timeout=ANSWER_SECONDS)
    return response
