"""Fetches a project and its tools once, and makes the project a git repository."""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import home
from command import call
from projects import Project
from work import OWNER, USER_NAME, Work


def fetch(work: Work, project: Project) -> None:
    source = work.clean_copy(project.name)
    # Written last, so that an interrupted fetch starts again.
    stamp = source.with_name(f"{project.name}.fetched")
    recipe = repr((project.source, project.tools))
    if stamp.exists() and stamp.read_text() == recipe:
        return

    print(f"fetching {project.name}", file=sys.stderr)
    stamp.unlink(missing_ok=True)
    if source.exists():
        shutil.rmtree(source)
    source.parent.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=work.root) as scratch:
        project.source.download(work, Path(scratch)).rename(source)
    _commit(source)
    home.restore(work)
    for tool in project.tools:
        tool.install(work, source)
    call("chown", "--recursive", "--no-dereference", OWNER, source)
    home.save(work)
    stamp.write_text(recipe)


def _commit(source: Path) -> None:
    git = ("git", "-c", f"user.name={USER_NAME}", "-c", f"user.email={USER_NAME}@localhost")
    for arguments in ("init --initial-branch=main", "add --all --force", "commit --message=Import"):
        call(*git, *arguments.split(), cwd=source, GIT_CONFIG_GLOBAL="/dev/null")
    (source / ".git/info").mkdir(exist_ok=True)
    (source / ".git/info/exclude").write_text("node_modules/\n")
