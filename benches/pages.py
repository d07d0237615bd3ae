"""Measures of the console's web pages."""

import http.client
import shutil
import statistics
import subprocess
import time
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

import history
import talker
from ac_agent import AcAgent, Console
from browser import Browser
from harness import BenchError, job_inputs, output
from report import Row
from workloads import lines_file

LOG_LINES = 1_000_000
OPEN_MS, LATER_OPENINGS, RESTARTS = 300, 9, 5
# The heap is compared from the first of these on, since the page holds less at the tail.
SCROLLED_LINES = (5_000, 50_000)
HELD_LINES, HEAP_SLACK_MIB = 1000, 2
FIRST_LINE = "Number(document.querySelector('.lines [id^=L]').id.slice(1))"
COUNT_HELD = """{
    const view = document.querySelector(".lines");
    const count = () => view.querySelectorAll("[id^=L]").length;
    window.mostHeld = count();
    new MutationObserver(() => (mostHeld = Math.max(mostHeld, count())))
        .observe(view, { childList: true, subtree: true });
}"""


class Size(NamedTuple):
    jobs: int
    machines: int


SMALL, LARGE = Size(10_000, 100), Size(100_000, 1_000)
LIST_WARM_UP, LIST_RUNS = 5, 101
LIST_FACTOR, LIST_SLACK_MS = 1.5, 1
JOB_LINK = 'href="job?id='
# By name: each page's address, and a text that it must hold so many times.
Pages = dict[str, tuple[str, str, int]]
LISTS = {
    "Home": ("", "<h1>", 1),
    "Machines": ("machines", 'href="machine?id=', 50),
    "Jobs": ("jobs", JOB_LINK, 50),
    "Failed jobs": ("jobs?status=failed", JOB_LINK, 50),
    "Jobs of one machine": (f"jobs?machine={history.machine_id(50)}", JOB_LINK, 50),
    "Deep page of jobs": (f"jobs?before={history.job_id(100)}", JOB_LINK, 50),
    "Search with no match": ("jobs?q=nowhere", "No job matches.", 1),
    "One machine": (f"machine?id={history.machine_id(50)}", JOB_LINK, 5),
    "Activity": ("activity", "<h1>", 1),
}
# The page has a row for each machine, so both histories are those of one fleet.
USAGE_SIZES = Size(SMALL.jobs, 10), Size(LARGE.jobs, 10)
USAGE = {"Usage": ("usage", f'href="usage?model={history.USAGE_MODEL}"', 1)}


class PlainAgent(AcAgent):
    """Its console serves plain HTTP, so that a browser has no certificate to refuse."""

    CONSOLE_FLAGS = ()


class TalkingAgent(PlainAgent):
    PAIR_FLAGS = ("--allow", "agent.exec.talker")


class Session:
    """Signed in to a console's pages, on one open connection."""

    def __init__(self, console: Console, *flags: str) -> None:
        link = urlsplit(console.ask("login", *flags)["url"])
        self._connection = http.client.HTTPConnection(link.netloc)
        self._connection.request("GET", f"{link.path}?{link.query}")
        response = self._connection.getresponse()
        response.read()
        cookie = response.getheader("Set-Cookie", "").partition(";")[0]
        form = f"{link.query}&form_token={cookie.partition('=')[2]}"
        headers = {"Cookie": cookie, "Content-Type": "application/x-www-form-urlencoded"}
        self._connection.request("POST", link.path, form, headers)
        response = self._connection.getresponse()
        response.read()
        self._headers = {"Cookie": response.getheader("Set-Cookie", "").partition(";")[0]}

    def time_page(self, path: str, text: str, times: int) -> float:
        """Milliseconds until the whole page has arrived."""
        start = time.perf_counter()
        self._connection.request("GET", f"/{path}", headers=self._headers)
        response = self._connection.getresponse()
        page = response.read()
        seconds = time.perf_counter() - start
        found = page.count(text.encode())
        if (response.status, found) != (200, times):
            raise BenchError(f"/{path} answered {response.status} with {found} of `{text}`")
        return seconds * 1e3


def long_log(binary: Path, tools: Path, work: Path) -> list[Row]:
    folder = work / "long-log"
    console = console_after(binary, folder, "head", "-n", str(LOG_LINES), str(lines_file()))
    console.start()
    (job,) = console.ask("jobs")
    browser = Browser(tools)

    last_line = f"document.getElementById('L{LOG_LINES}')"
    openings = _openings("a million-line log", console, browser, f"job?id={job['id']}", last_line)

    browser.step("read", COUNT_HELD)
    heaps = [browser.step("heap") / 2**20]
    for lines in SCROLLED_LINES:
        while (first := browser.step("read", FIRST_LINE)) > LOG_LINES - lines:
            browser.step("read", "document.querySelector('.lines').scrollTop = 0")
            browser.step("until", f"{FIRST_LINE} < {first}")
        heaps.append(browser.step("heap") / 2**20)
    held = browser.step("read", "mostHeld")
    browser.stop()
    console.stop()
    shutil.rmtree(folder)

    tail, near, far = heaps
    near_name, far_name = (f"Page's heap, {lines:,} lines back" for lines in SCROLLED_LINES)
    flat = f"at most {HEAP_SLACK_MIB} MiB more"
    return [
        *openings,
        Row("Most lines in the page", "", held, None, f"at most {HELD_LINES}", held <= HELD_LINES),
        Row("Page's heap, at the tail", "MiB", tail),
        Row(near_name, "MiB", near),
        Row(far_name, "MiB", far, None, flat, far <= near + HEAP_SLACK_MIB),
    ]


def long_conversation(binary: Path, tools: Path, folder: Path) -> list[Row]:
    agent = TalkingAgent(binary, folder)
    script = shutil.copy(talker.__file__, job_inputs())
    agent.configure("runtimes.talker", command=["python3", str(script)])
    console = agent.console
    grant = console.command("grant", "worker", "agent.exec.talker", "--plugin", "console")
    output(*grant, env=agent.env)
    run = console.command("run", "worker", "--runtime", "talker", "--prompt", "Go on.", "--json")
    events = len(output(*run, env=agent.env).splitlines())
    agent.stop()
    if events < talker.EVENTS:
        raise BenchError(f"the conversation has only {events} events")
    console.start()
    (job,) = console.ask("jobs")
    browser = Browser(tools)
    last_message = f"""[...document.querySelectorAll('main p')]
        .findLast(it => it.textContent.includes('{talker.LAST_MESSAGE}'))"""
    name = f"a conversation of {talker.EVENTS:,} events"
    rows = _openings(name, console, browser, f"conversation?id={job['id']}", last_message)
    browser.stop()
    console.stop()
    shutil.rmtree(folder)
    return rows


def lists(binary: Path, folder: Path) -> list[Row]:
    return _fill_and_compare(binary, folder, (SMALL, LARGE), LISTS)


def usage(binary: Path, folder: Path) -> list[Row]:
    return _fill_and_compare(binary, folder, USAGE_SIZES, USAGE)


def _openings(name: str, console: Console, browser: Browser, page: str, last: str) -> list[Row]:
    """Times a page until the element that the script `last` finds is laid out."""

    def time_opening(restart: bool) -> float:
        if restart:
            console.stop()
            console.start()
        browser.step("open", console.ask("login")["url"])
        browser.step("press", "Sign in")
        browser.step("see", "Sign out")
        start = time.perf_counter()
        browser.step("open", f"{console.url}/{page}")
        browser.step("until", f"{last}?.getBoundingClientRect().height > 0")
        return (time.perf_counter() - start) * 1e3

    openings = {
        "first": time_opening(restart=False),
        "after a restart": statistics.median(time_opening(restart=True) for _ in range(RESTARTS)),
        "again": statistics.median(time_opening(restart=False) for _ in range(LATER_OPENINGS)),
    }
    return [
        Row(f"Opening {name}, {when}", "ms", ms, None, f"under {OPEN_MS} ms", ms < OPEN_MS)
        for when, ms in openings.items()
    ]


def _fill_and_compare(
    binary: Path, folder: Path, sizes: tuple[Size, Size], pages: Pages
) -> list[Row]:
    consoles = []
    for size in sizes:
        console = console_after(binary, folder / str(size.jobs), "echo", "one of many jobs")
        history.fill(console.database, *size)
        console.start()
        consoles.append(console)
    rows = compare(consoles, sizes, pages)
    shutil.rmtree(folder)
    return rows


def compare(consoles: list[Console], sizes: tuple[Size, Size], pages: Pages) -> list[Row]:
    """Times some pages with a short history and a long one, and stops the consoles."""
    sessions = [Session(console) for console in consoles]
    target = f"at most {LIST_FACTOR} times, or {LIST_SLACK_MS} ms more"
    rows = []
    for name, page in pages.items():
        # In turns, so that drift in the machine hits both.
        runs = [[it.time_page(*page) for it in sessions] for _ in range(LIST_WARM_UP + LIST_RUNS)]
        small, large = map(statistics.median, zip(*runs[LIST_WARM_UP:], strict=True))
        holds = large <= max(small * LIST_FACTOR, small + LIST_SLACK_MS)
        rows += [
            Row(f"{name}, {sizes[0].jobs:,} jobs", "ms", small),
            Row(f"{name}, {sizes[1].jobs:,} jobs", "ms", large, None, target, holds),
        ]
    for console in consoles:
        console.stop()
    return rows


def console_after(binary: Path, folder: Path, *argv: str) -> Console:
    """A new console, stopped once its one machine has run one job."""
    agent, null = PlainAgent(binary, folder), subprocess.DEVNULL
    subprocess.run(agent.client(*argv), env=agent.env, stdin=null, stdout=null, check=True)
    agent.stop()
    return agent.console
