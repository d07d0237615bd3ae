"""A whole MCP server with no dependency: one JSON-RPC message on each line of stdin and stdout."""

import json
import os
import sys
from pathlib import Path
from typing import Any

Json = dict[str, Any]
NOTES = Path(os.environ["AC_EXTENSION_DATA"], "notes.txt")
TOOLS = {"add": ("Keeps a note.", "note"), "search": ("Gives the notes that have a word.", "word")}


def describe(name: str) -> Json:
    description, argument = TOOLS[name]
    schema = {
        "type": "object",
        "properties": {argument: {"type": "string"}},
        "required": [argument],
    }
    return {"name": name, "description": description, "inputSchema": schema}


def call(name: str, arguments: Json) -> str:
    notes = NOTES.read_text("utf-8").splitlines() if NOTES.exists() else []
    text = " ".join(arguments[TOOLS[name][1]].split())
    if name == "search":
        return "\n".join(note for note in notes if text.lower() in note.lower())
    if text not in notes:
        with NOTES.open("a", encoding="utf-8") as file:
            print(text, file=file)
    return "kept"


def answer(method: str, params: Json) -> Json:
    if method == "initialize":
        about = {"name": "notes", "version": "1"}
        return {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
    if method == "tools/list":
        return {"tools": [describe(name) for name in TOOLS]}
    if method != "tools/call":
        return {}
    try:
        return {"content": [{"type": "text", "text": call(params["name"], params["arguments"])}]}
    except (KeyError, AttributeError) as error:
        return {"content": [{"type": "text", "text": f"bad arguments: {error}"}], "isError": True}


for line in sys.stdin.buffer:
    request = json.loads(line)
    if "id" in request:
        result = answer(request["method"], request.get("params", {}))
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}), flush=True)
