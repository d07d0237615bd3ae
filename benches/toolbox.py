"""Measures of the MCP door and its toolbox, through a client on one open connection."""

import http.client
import json
import random
import shutil
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from ac_agent import AcAgent
from harness import BenchError
from report import Row

WARM_UP_CALLS, CALLS, CALL_MS = 100, 2000, 1
FOLDERS, FILES_PER_FOLDER, LINES_PER_FILE = 1000, 50, 200
SEARCH_RUNS, SEARCH_RATIO, MATCHES = 11, 1.5, 50
PATTERNS = {"a word": "frobnicate_widget", "a regex": r"fn \w+_widget\(\w+: u\d+\)"}
NEEDLE = "fn frobnicate_widget(count: u32) {\n"


class McpClient:
    """A new token's client, which keeps no session."""

    def __init__(self, agent: AcAgent, root: Path) -> None:
        agent.locally("policy", "allow", "agent.tools.filesystem")
        issued = json.loads(agent.locally("token", "add", "bench", "--paths", str(root), "--json"))
        url = urlsplit(issued["local"])
        self._path, self._connection = url.path, http.client.HTTPConnection(url.netloc)

    def call(self, tool: str, **arguments: Any) -> tuple[float, str]:
        """The seconds that it took, and its text."""
        params = {"name": tool, "arguments": arguments}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        body, headers = json.dumps(message).encode(), {"Content-Type": "application/json"}
        start = time.perf_counter()
        self._connection.request("POST", self._path, body, headers)
        events = self._connection.getresponse().read()
        seconds = time.perf_counter() - start
        result = json.loads(events.split(b"data: ", 1)[1])["result"]
        if result.get("isError"):
            raise BenchError(f"{tool} failed: {result}")
        return seconds, result["content"][0]["text"]


def tool_call(binary: Path, folder: Path) -> list[Row]:
    agent, note = AcAgent(binary, folder), folder / "work/note.txt"
    note.parent.mkdir()
    note.write_text("hello\n")
    client = McpClient(agent, note.parent)
    runs = [client.call("read_file", path=str(note)) for _ in range(WARM_UP_CALLS + CALLS)]
    agent.stop()
    shutil.rmtree(folder)
    if {text for _, text in runs} != {"hello\n"}:
        raise BenchError("read_file did not give the file")
    micros = statistics.median(seconds for seconds, _ in runs[WARM_UP_CALLS:]) * 1e6
    target = f"under {CALL_MS} ms"
    return [
        Row("A tool call over MCP, p50", "µs", round(micros), None, target, micros < CALL_MS * 1e3)
    ]


def search(binary: Path, folder: Path) -> list[Row]:
    agent, root = AcAgent(binary, folder), folder / "tree"
    megabytes = _write_tree(root) / 1e6
    client, rows = McpClient(agent, root), []
    for name, pattern in PATTERNS.items():
        ours, theirs = [], []
        for _ in range(SEARCH_RUNS):
            seconds, text = client.call("search_code", path=str(root), pattern=pattern)
            ours.append(seconds)
            start = time.perf_counter()
            found = subprocess.check_output(["rg", "--line-number", pattern, root], text=True)
            theirs.append(time.perf_counter() - start)
            if {text.count(NEEDLE.strip()), found.count(NEEDLE)} != {MATCHES}:
                raise BenchError(f"the searches did not both find {MATCHES} lines")
        own, ripgrep = statistics.median(ours) * 1e3, statistics.median(theirs) * 1e3
        label = f"`search_code` for {name} in {megabytes:.0f} MB"
        target = f"within {SEARCH_RATIO} times ripgrep's {ripgrep:.0f} ms"
        rows.append(Row(label, "ms", own, None, target, own <= ripgrep * SEARCH_RATIO))
    agent.stop()
    shutil.rmtree(folder)
    return rows


def _write_tree(root: Path) -> int:
    """Gives the bytes written."""
    chance, total = random.Random(1), 0
    words = [
        "".join(chance.choices("abcdefghijklmnop", k=chance.randint(3, 9))) for _ in range(999)
    ]
    lines = [
        "fn {}_{}({}: u32) -> {} {{ {} }}\n".format(*chance.choices(words, k=5))
        for _ in range(9999)
    ]
    (root / ".git").mkdir(parents=True)
    (root / ".gitignore").write_text("*.o\ntarget/\n")
    for number in range(FOLDERS):
        folder = root / f"crate{number // 20}/module{number}"
        folder.mkdir(parents=True)
        for index in range(FILES_PER_FOLDER):
            has_needle = index == 0 and number % (FOLDERS // MATCHES) == 0
            text = "".join(chance.choices(lines, k=LINES_PER_FILE)) + NEEDLE * has_needle
            total += (folder / f"file{index}.rs").write_text(text)
    return total
