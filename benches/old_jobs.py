"""Gives a stopped agent a long past, by copying the row, receipt and folder of its one job."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from harness import call
from history import Columns, insert, job_id


def fill(state: Path, jobs: int) -> None:
    """The original is number 1, and each copy is a second older than the one after it."""
    with closing(sqlite3.connect(state / "journal.db")) as db, db:
        db.row_factory = sqlite3.Row
        job, receipt = (
            dict(db.execute(f"SELECT * FROM {table}").fetchone()) for table in ("jobs", "receipts")
        )
        view, copies = json.loads(job["job"]), range(2, jobs + 1)

        def backdated(row: Columns, n: int, *times: str) -> Columns:
            return row | {"id": job_id(n)} | {key: row[key] - (jobs - n) * 1000 for key in times}

        def copy_of_job(n: int) -> Columns:
            own_view = json.dumps(backdated(view, n, "createdAt", "startedAt", "endedAt"))
            return backdated(job, n, "ended_at") | {"seq": n, "tag": _tag(n), "job": own_view}

        insert(db, "jobs", map(copy_of_job, copies))
        insert(db, "receipts", (backdated(receipt, n, "issued_at", "dated") for n in copies))

    original = state / "jobs" / job["tag"]
    files = {path.name: path.read_bytes() for path in original.iterdir() if path.is_file()}
    for n in copies:
        folder = original.with_name(_tag(n))
        folder.mkdir(mode=0o700)
        for name, content in files.items():
            (folder / name).write_bytes(content)
    # Otherwise a measured sync would pay for these writes.
    call("sync", "--file-system", state)


def count_settled(state: Path) -> int:
    """The finished jobs that the console has acknowledged and retention has left alone."""
    with closing(sqlite3.connect(state / "journal.db")) as db:
        return int(db.execute("SELECT count(*) FROM jobs WHERE phase = 'settled'").fetchone()[0])


def _tag(number: int) -> str:
    return job_id(number)[:16]
