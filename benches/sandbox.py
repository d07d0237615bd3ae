"""What the sandbox costs an ordinary user: to start, in a build and in a download."""

import shutil
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import c_project
import mock_host
from harness import Arg, BenchError, Env, output
from owner import CHECKOUT_FILES, OwnersAgent, bubblewrap
from report import Row
from workloads import medians, time_command

START_WARM_UP, START_ROUNDS = 3, 150
# The kernel frees namespaces in the background, which would slow the next sample down.
SETTLE_SECONDS = 0.05
BUILD_WARM_UP, BUILD_ROUNDS, BUILD_RATIO = 1, 5, 1.05
DOWNLOAD_WARM_UP, DOWNLOAD_ROUNDS, DOWNLOAD_MB_PER_SECOND = 1, 5, 200
PROXY_VARIABLES = {
    "http_proxy": mock_host.PROXY_URL,
    "HTTPS_PROXY": mock_host.PROXY_URL,
    # Where the console is.
    "NO_PROXY": "127.0.0.1",
}
# Each way's name, the machine's variables, and curl's flags.
DOWNLOADS: tuple[tuple[str, dict[str, str], tuple[str, ...]], ...] = (
    ("with no proxy", {}, ()),
    ("through a proxy", PROXY_VARIABLES, ()),
    ("through a proxy's tunnel", PROXY_VARIABLES, ("--proxytunnel",)),
)


def start(binary: Path, folder: Path) -> list[Row]:
    agent = OwnersAgent(binary, folder)
    rows = [row for files in CHECKOUT_FILES for row in _start_rows(agent, files)]
    agent.stop()
    shutil.rmtree(folder)
    return rows


def _start_rows(agent: OwnersAgent, files: int) -> list[Row]:
    checkout = agent.add_checkout(files)

    def local(*wrapper: Arg) -> float:
        return time_command(agent.directly(*wrapper, "true"), agent.agent_env, checkout)

    def settled(once: Callable[[], float]) -> float:
        time.sleep(SETTLE_SECONDS)
        return once()

    samplers: list[Callable[[], float]] = [
        partial(agent.time_job, checkout, "workspace_write"),
        partial(agent.time_job, checkout, "full_access"),
        partial(local, *bubblewrap(checkout)),
        local,
        partial(local, agent.binary, "sandbox", "--"),
    ]
    confined, free, wrapped, plain, command = medians(
        START_WARM_UP, START_ROUNDS, *(partial(settled, it) for it in samplers)
    )
    ours, theirs = (confined - free) * 1e3, (wrapped - plain) * 1e3
    size, target = f"{files:,} files", f"at most bubblewrap's {theirs:.1f} ms"
    return [
        Row(f"Sandbox's cost for a job, {size}", "ms", ours, None, target, ours <= theirs),
        Row(f"`ac-agent sandbox -- true`, {size}", "ms", command * 1e3),
    ]


def build(binary: Path, folder: Path) -> list[Row]:
    agent = OwnersAgent(binary, folder)
    checkout = agent.repos / "project"
    c_project.write(checkout)
    agent.commit(checkout)
    agent.run_flags = ("--repo", checkout.name, "--permission", "workspace_write")
    results = set()

    def clean_build(argv: list[Arg], env: Env) -> float:
        seconds = time_command(argv, env, checkout)
        results.add(output(*agent.directly(checkout / c_project.PROGRAM)))
        shutil.rmtree(checkout / c_project.PROGRAM.parent)
        return seconds

    confined, direct = medians(
        BUILD_WARM_UP,
        BUILD_ROUNDS,
        partial(clean_build, agent.client(*c_project.MAKE), agent.env),
        partial(clean_build, agent.directly(*c_project.MAKE), agent.agent_env),
    )
    if len(results) != 1:
        raise BenchError(f"the builds' programs printed different results: {results}")
    agent.stop()
    shutil.rmtree(folder)

    ratio, target = confined / direct, f"at most {BUILD_RATIO}"
    return [
        Row("A build, run directly", "s", direct),
        Row("A build in a job", "s", confined),
        Row(
            "A build in a job, against directly", "times", ratio, None, target, ratio <= BUILD_RATIO
        ),
    ]


def download(binary: Path, folder: Path) -> list[Row]:
    folder.mkdir()
    rows, target = [], f"at least {DOWNLOAD_MB_PER_SECOND} MB/s"
    with mock_host.running(folder / "mock-host.log"):
        for number, (way, variables, flags) in enumerate(DOWNLOADS):
            agent = OwnersAgent(binary, folder / str(number), **variables)
            agent.run_flags = ("--permission", "workspace_write")
            curl = (
                *("curl", "--silent", "--show-error", "--fail", "--output", "/dev/null", *flags),
                *("--write-out", "%{size_download} %{time_total} %header{client}", mock_host.URL),
            )
            client = mock_host.ADDRESS if variables else mock_host.MACHINE_ADDRESS
            confined, direct = medians(
                DOWNLOAD_WARM_UP,
                DOWNLOAD_ROUNDS,
                partial(_download_rate, agent.client(*curl), agent.env, client),
                partial(_download_rate, agent.directly(*curl), agent.agent_env, client),
            )
            agent.stop()
            holds = confined >= DOWNLOAD_MB_PER_SECOND
            rows += [
                Row(f"A download {way}, run directly", "MB/s", direct),
                Row(f"A download {way}, in a job", "MB/s", confined, None, target, holds),
            ]
    shutil.rmtree(folder)
    return rows


def _download_rate(curl: list[Arg], env: Env, expected_client: str) -> float:
    """In MB/s. The client that the server saw shows whether the proxy was used."""
    size, seconds, client = output(*curl, env=env).split()
    if (int(size), client) != (mock_host.BODY_BYTES, expected_client):
        raise BenchError(f"a download had {size} bytes, and reached its server from {client}")
    return int(size) / 1e6 / float(seconds)
