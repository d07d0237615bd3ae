"""Gives a stopped console a long history, by copying the rows of its one machine and one job."""

import hashlib
import json
import sqlite3
from collections.abc import Callable, Iterable
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

Columns = dict[str, Any]

FAILED_EVERY, USAGE_EVERY = 20, 10
USAGE_DAYS, USAGE_MODEL = 28, "bench-model"
USAGE_AGENTS = ("claude", "reviewer")
USAGE = {"requests": 12, "inputTokens": 40_000, "outputTokens": 3_000, "microUsd": 165_000}


def job_id(number: int) -> str:
    return _digest("job", number).hex()[:20]


def machine_id(number: int) -> str:
    return _digest("machine", number).hex()[:20]


def fill(database: Path, jobs: int, machines: int) -> None:
    """The originals are number 1. The copies of the job go to those of the machine in turn."""
    with closing(sqlite3.connect(database)) as db, db:
        db.row_factory = sqlite3.Row
        machine, credential, job = (
            dict(db.execute(f"SELECT * FROM {table}").fetchone())
            for table in ("machines", "credentials", "jobs")
        )
        requests = db.execute("SELECT * FROM requests WHERE seq = ?", [job["request"]])
        request = dict(requests.fetchone())
        (last_request,) = db.execute("SELECT max(seq) FROM requests").fetchone()
        (words,) = db.execute("SELECT words FROM job_words").fetchone()
        state, today = json.loads(job["job"]), datetime.now(UTC).date()

        def place(n: int) -> Columns:
            return {"id": job_id(n), "machine": machine_id(2 + n % (machines - 1))}

        def copy_of_job(n: int) -> Columns:
            status = job["status"] if n % FAILED_EVERY else "failed"
            return {
                **job,
                **place(n),
                "seq": n,
                "request": last_request + n,
                "status": status,
                "job": json.dumps(state | {"id": job_id(n), "status": status}),
            }

        def search_text(n: int) -> Columns:
            return {"rowid": n, "words": words.replace(job["id"].lower(), job_id(n))}

        def usage(n: int) -> Columns:
            day = today - timedelta(days=(jobs - n) * USAGE_DAYS // jobs)
            turn = n // USAGE_EVERY
            return {
                "job": n,
                "day": str(day),
                "machine": place(turn)["machine"],
                "agent": USAGE_AGENTS[turn % len(USAGE_AGENTS)],
                "model": USAGE_MODEL,
                "usage": json.dumps(USAGE),
            }

        new_machines, new_jobs = range(2, machines + 1), range(2, jobs + 1)
        tables: dict[str, Iterable[Columns]] = {
            "machines": (
                machine | {"id": machine_id(n), "name": f"worker-{n:04}"} for n in new_machines
            ),
            "credentials": (
                credential | {"seq": None, "hash": _digest("secret", n), "machine": machine_id(n)}
                for n in new_machines
            ),
            "requests": (request | place(n) | {"seq": last_request + n} for n in new_jobs),
            "jobs": map(copy_of_job, new_jobs),
            "job_words": map(search_text, new_jobs),
            "usage": (usage(n) for n in new_jobs if n % USAGE_EVERY == 0),
        }
        for table, rows in tables.items():
            insert(db, table, rows)


def fill_statements(jobs: int, machines: int) -> str:
    """What `fill` does for the lists, as a script for psql."""

    def id_of(kind: str, number: str) -> str:
        return f"left(encode(sha256(CAST('{kind} ' || {number} AS bytea)), 'hex'), 20)"

    def copy(table: str, count: int, changes: dict[str, str], where: str = "true") -> str:
        return f"""SELECT format(
            'INSERT INTO {table} (%s) SELECT %s FROM (SELECT * FROM {table} WHERE %s) AS it, %s',
            string_agg(column_name, ','),
            string_agg(coalesce(CAST($${json.dumps(changes)}$$ AS json) ->> column_name,
                column_name), ','),
            $${where}$$, 'generate_series(2, {count}) AS n')
        FROM information_schema.columns
        WHERE table_name = '{table}' AND is_generated = 'NEVER' \\gexec"""

    job, machine, request = id_of("job", "n"), id_of("machine", "n"), "1000 + n"
    place = {"id": job, "machine": id_of("machine", f"2 + n % {machines - 1}")}
    status = f"CASE n % {FAILED_EVERY} WHEN 0 THEN 'failed' ELSE status END"
    record = f"CAST(job AS jsonb) || jsonb_build_object('id', {job}, 'status', {status})"
    secret = "sha256(CAST('secret ' || n AS bytea))"
    words = f"replace(words, (SELECT lower(id) FROM jobs WHERE seq = 1), {job})"
    statements = [
        # Foreign keys and triggers have nothing to add to these copies.
        "SET session_replication_role = replica;",
        copy("machines", machines, {"id": machine, "name": "'worker-' || to_char(n, 'FM0000')"}),
        copy("credentials", machines, {"seq": "n", "hash": secret, "machine": machine}),
        copy("requests", jobs, place | {"seq": request}, "verb = 'jobs.start'"),
        copy(
            "jobs", jobs, place | {"seq": "n", "request": request, "status": status, "job": record}
        ),
        # An index is built many times faster than it is added to.
        "SELECT indexdef FROM pg_indexes WHERE indexname = 'job_words_words_idx' \\gset",
        "DROP INDEX job_words_words_idx;",
        copy("job_words", jobs, {"rowid": "n", "words": words}),
        ":indexdef;",
        "VACUUM ANALYZE;",
    ]
    return "\n".join(statements)


def label(database: Path, labels: Callable[[int], list[str]]) -> None:
    """Gives each machine the labels for its place in the order of names."""
    with closing(sqlite3.connect(database)) as db, db:
        ids = db.execute("SELECT id FROM machines ORDER BY name").fetchall()
        rows = [(json.dumps(sorted(labels(n))), it) for n, (it,) in enumerate(ids)]
        db.executemany("UPDATE machines SET labels = ? WHERE id = ?", rows)


def record_starts(database: Path) -> None:
    """Adds to the activity the start of each job that `fill` has made."""
    with closing(sqlite3.connect(database)) as db, db:
        db.row_factory = sqlite3.Row
        start = dict(db.execute("SELECT * FROM actions WHERE what = 'jobs.start'").fetchone())
        jobs = db.execute("SELECT id AS job, machine FROM jobs WHERE seq > 1").fetchall()
        insert(db, "actions", (start | {"seq": None, "request": None} | dict(it) for it in jobs))


def insert(db: sqlite3.Connection, table: str, rows: Iterable[Columns]) -> None:
    """Leaves out generated columns, which this pragma does not list."""
    stored = {column[1] for column in db.execute(f"PRAGMA table_info({table})")} | {"rowid"}
    for row in rows:
        names = [name for name in row if name in stored]
        sql = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))})"
        db.execute(sql, [row[name] for name in names])


def _digest(kind: str, number: int) -> bytes:
    return hashlib.sha256(f"{kind} {number}".encode()).digest()
