"""An ACP agent that answers a prompt with many events: thoughts, tool calls and Markdown."""

import json
import sys
from collections.abc import Iterator
from typing import Any

EVENTS, EVENTS_PER_STEP = 5_000, 4
LAST_MESSAGE = "That was the last step."
RESULTS: dict[str, dict[str, Any]] = {
    "initialize": {"protocolVersion": 1, "agentCapabilities": {}},
    "session/new": {"sessionId": "s"},
    "session/prompt": {"stopReason": "end_turn"},
}


def main() -> None:
    for request in map(json.loads, sys.stdin):
        if request.get("method") == "session/prompt":
            for update in _updates():
                _send(method="session/update", params={"sessionId": "s", "update": update})
        if "id" in request and "method" in request:
            _send(id=request["id"], result=RESULTS.get(request["method"], {}))


def _updates() -> Iterator[dict[str, Any]]:
    for step in range(EVENTS // EVENTS_PER_STEP):
        call: dict[str, Any] = {"toolCallId": f"call-{step}"}
        output = {"type": "content", "content": _text("test parser::reads_a_line ... ok\n" * 10)}
        thought = f"Step {step} changed the parser, so its tests must run again."
        message = f"Step **{step}** passes:\n\n- `parse` reads a line\n- `emit` writes it\n\n"
        yield {"sessionUpdate": "agent_thought_chunk", "content": _text(thought)}
        yield call | {
            "sessionUpdate": "tool_call",
            "title": "cargo test",
            "kind": "execute",
            "rawInput": {"command": "cargo test"},
        }
        yield call | {
            "sessionUpdate": "tool_call_update",
            "status": "completed",
            "content": [output],
        }
        yield {"sessionUpdate": "agent_message_chunk", "content": _text(message)}
    yield {"sessionUpdate": "agent_message_chunk", "content": _text(LAST_MESSAGE)}


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def _send(**message: Any) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


if __name__ == "__main__":
    main()
