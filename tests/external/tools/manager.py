#!/usr/bin/env python3
"""Plays launchctl, or Task Scheduler's three programs, as its name says. It holds one service.

It reads the definitions with real parsers, and runs the launcher script in Node against a small
script host, so that a mistake in quoting shows.
"""

import os
import plistlib
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

STATE = Path.home() / "manager"
KEEPER, TASK = STATE / "keeper", STATE / "task"
DOMAIN = STATE / "domain"
NO_DESKTOP = Path.home() / "no-desktop"
SCRIPT_HOST = r"""
const fs = require("fs"), { spawnSync } = require("child_process"), environment = {};
const local = (path) => path.replaceAll("\\", "/").replace(/\.exe$/, "");
const objects = {
  "WScript.Shell": {
    Environment: () => environment,
    Run(line) {
      const expanded = line.replace(/%(\w+)%/g, (all, name) => environment[name] ?? all);
      const [program, ...words] = [...expanded.matchAll(/"([^"]*)"/g)].map((it) => it[1]);
      spawnSync(local(program), words, { stdio: "ignore" });
    },
  },
  "Scripting.FileSystemObject": {
    FolderExists: fs.existsSync,
    OpenTextFile: (path) => ({ ReadLine: () => fs.readlinkSync(local(path)), Close() {} }),
  },
};
const WScript = {
  CreateObject: (name) => objects[name],
  Sleep: (ms) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms),
};
// Only JScript can assign to a call.
eval(fs.readFileSync(process.argv[1], "ascii").replace(/\.Item\((.*?)\) =/, "[$1] ="));
"""


def start(command):
    quiet = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.DEVNULL)
    KEEPER.write_text(str(subprocess.Popen(command, start_new_session=True, **quiet).pid))


def stop(kill):
    kill(int(KEEPER.read_text()), signal.SIGTERM)
    KEEPER.unlink()


def launchctl(verb, target, plist=None):
    domain, _user, *service = target.split("/")
    if domain == "gui" and NO_DESKTOP.exists():
        sys.exit(125)
    is_loaded = KEEPER.exists() and DOMAIN.read_text() == domain
    if verb == "bootstrap" and not is_loaded:
        definition = plistlib.loads(Path(plist).read_bytes())
        assert definition["RunAtLoad"] and definition["KeepAlive"]
        session = {"gui": "Aqua", "user": "Background"}[domain]
        assert definition.get("LimitLoadToSessionType", "Aqua") == session
        DOMAIN.write_text(domain)
        start([sys.executable, __file__, "--keep-alive", *definition["ProgramArguments"]])
    elif verb in ("enable", "print-disabled") or (verb == "print" and not service):
        pass
    elif verb == "bootstrap" or not is_loaded:
        sys.exit(113)
    elif verb == "bootout":
        stop(os.killpg)
    elif verb == "print":
        print("ac-agent = {\n\tstate = running\n}")


def schtasks(verb, _flag, _name, *rest):
    if verb == "/Create":
        shutil.copy(rest[1], TASK)
    elif verb == "/Run" and not KEEPER.exists():
        arguments = ElementTree.parse(TASK).findtext(".//{*}Arguments")
        start(["node", "-e", SCRIPT_HOST, re.fullmatch(r'//B //E:JScript "(.*)"', arguments)[1]])
    elif verb == "/End":
        stop(os.kill)  # As there, the script's child lives on.
    elif verb == "/Delete":
        TASK.unlink()


def taskkill(_force, _flag, pid):
    os.kill(int(pid), signal.SIGKILL)


def powershell(*words):
    if not TASK.exists():
        sys.exit(1)
    if words[-1].endswith(".State"):
        print("Running" if KEEPER.exists() else "Ready")
    elif "Export-ScheduledTask" in words[-1]:
        sys.stdout.buffer.write(TASK.read_text("utf-16").encode())


STATE.mkdir(exist_ok=True)
while sys.argv[1] == "--keep-alive":
    subprocess.run(sys.argv[2:], check=False)
    time.sleep(0.2)
globals()[Path(sys.argv[0]).name](*sys.argv[1:])
