"""Keeps the user's home as it was installed, so that no run reuses what another built."""

import json
import os
import shutil
from pathlib import Path

from command import call
from work import OWNER, Work


def save(work: Work) -> None:
    """Gives the home to the user, and lists the files that it has now."""
    call("chown", "--recursive", "--no-dereference", OWNER, work.home)
    paths = [str(path.relative_to(work.home)) for path in work.home.rglob("*")]
    partial = _listing(work).with_suffix(".partial")
    partial.write_text(json.dumps(paths))
    partial.replace(_listing(work))


def restore(work: Work) -> None:
    """Removes what was added since `save`: checkouts, caches and the agent's own state."""
    if not _listing(work).exists():
        return
    saved = set(json.loads(_listing(work).read_text()))
    for parent, folders, files in os.walk(work.home):
        for name in (*folders, *files):
            path = Path(parent, name)
            if str(path.relative_to(work.home)) not in saved:
                _remove(path)


def _listing(work: Work) -> Path:
    return work.root / "home.json"


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()
