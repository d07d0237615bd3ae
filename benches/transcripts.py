"""Synthetic Claude Code transcripts, with the real ones' fields and totals that are known."""

import json
import random
import sysconfig
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

PROJECTS = 20
MODELS = ("claude-opus-5-6", "claude-sonnet-5-6", "claude-haiku-4-5-20251001")
# The parameters of log-normal sizes. A session's median is 2 MB, and a subagent's 0.4 MB.
SESSION_BYTES, SUBAGENT_BYTES = (14.5, 1.0), (12.9, 0.8)
# A tool result's median is 1.8 kB, and a block of an answer's 0.3 kB.
RESULT_CHARACTERS, BLOCK_CHARACTERS = (7.5, 1.4), (5.7, 1.1)
MAX_SUBAGENTS = 6
LONGEST_LINE = 50 * 10**6

Json = dict[str, Any]


@dataclass
class Corpus:
    files: list[Path]
    size: int = 0
    messages: int = 0


def write(root: Path, size: int) -> Corpus:
    """Writes sessions with their subagents until there are `size` bytes. One line has 50 MB."""
    writer, corpus = _Writer(), Corpus([])
    dice = writer.dice
    while corpus.size < size:
        session = root / f"-home-user-repos-app{dice.randrange(PROJECTS)}" / writer.new_id()
        plan = {session.with_suffix(".jsonl"): SESSION_BYTES}
        for _ in range(dice.randint(0, MAX_SUBAGENTS)):
            plan[session / "subagents" / f"agent-{writer.new_id()[:8]}.jsonl"] = SUBAGENT_BYTES
        for path, spread in plan.items():
            writer.write(path, min(dice.lognormvariate(*spread), size - corpus.size), corpus)
    return corpus


class _Writer:
    def __init__(self) -> None:
        self.dice = random.Random(1)
        # Source code has the quotes, backslashes and line breaks that make JSON slow to read.
        sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
        self._text = "".join(path.read_text(errors="replace") for path in sources)

    def new_id(self) -> str:
        return str(uuid.UUID(int=self.dice.getrandbits(128)))

    def write(self, path: Path, size: float, corpus: Corpus) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        model, prompt = self.dice.choice(MODELS), 20_000
        with path.open("wb") as file:
            if not corpus.files:
                file.write(self._line({"type": "user", "message": {"content": "A" * LONGEST_LINE}}))
                size += LONGEST_LINE
            while file.tell() < size:
                prompt = prompt + self.dice.randrange(3000) if prompt < 160_000 else 20_000
                file.writelines(map(self._line, self._turn(model, prompt)))
                corpus.messages += 1
            corpus.size += file.tell()
        corpus.files.append(path)

    def _turn(self, model: str, prompt: int) -> Iterator[Json]:
        """A message with a line for each of its blocks, then the result of its tool."""
        usage = {
            "input_tokens": 3,
            "cache_creation_input_tokens": 900,
            "cache_read_input_tokens": prompt,
            "output_tokens": self.dice.randrange(1, 900),
            "server_tool_use": {"web_search_requests": 0, "web_fetch_requests": 0},
            "service_tier": "standard",
            "cache_creation": {"ephemeral_1h_input_tokens": 900, "ephemeral_5m_input_tokens": 0},
        }
        message = {"id": f"msg_{self.new_id()}", "role": "assistant", "model": model}
        for _ in range(self.dice.randint(1, 3)):
            content = [{"type": "text", "text": self._excerpt(BLOCK_CHARACTERS)}]
            yield {"message": {**message, "content": content, "usage": usage}, "type": "assistant"}
        result = self._excerpt(RESULT_CHARACTERS)
        content = [{"type": "tool_result", "tool_use_id": self.new_id(), "content": result}]
        yield {
            "type": "user",
            "message": {"role": "user", "content": content},
            "toolUseResult": {"stdout": result, "stderr": "", "interrupted": False},
        }

    def _excerpt(self, spread: tuple[float, float]) -> str:
        start = self.dice.randrange(len(self._text))
        return self._text[start : start + int(self.dice.lognormvariate(*spread))]

    def _line(self, record: Json) -> bytes:
        whole = {
            "parentUuid": self.new_id(),
            "isSidechain": False,
            **record,
            "uuid": self.new_id(),
            "timestamp": "2026-01-01T12:00:00.000Z",
            "userType": "external",
            "cwd": "/home/user/repos/app",
            "sessionId": self.new_id(),
            "version": "2.1.358",
            "gitBranch": "main",
        }
        return json.dumps(whole, separators=(",", ":"), ensure_ascii=False).encode() + b"\n"
