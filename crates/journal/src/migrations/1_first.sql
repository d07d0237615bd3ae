-- A journal of version 1 has these tables, and no record of having had this migration.

CREATE TABLE IF NOT EXISTS journal (
    -- Renewed when `place` no longer describes this file.
    id TEXT NOT NULL,
    place TEXT NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS pairings (
    key TEXT PRIMARY KEY,
    grants TEXT,
    -- The newest issue time among the receipts that have aged out, by the console's clock.
    horizon INTEGER,
    -- The digest of the credential that the console said is revoked.
    revoked TEXT
) STRICT;

CREATE TABLE IF NOT EXISTS jobs (
    seq INTEGER PRIMARY KEY,
    -- Marks the job's processes and names its folders.
    tag TEXT NOT NULL UNIQUE,
    pairing TEXT NOT NULL,
    id TEXT NOT NULL,
    -- open, then ended, then settled once the console has the result, then deleted.
    phase TEXT NOT NULL,
    job TEXT NOT NULL,
    -- Once the job has ended, only what it takes to continue it or to publish its work.
    plan TEXT,
    cancel_requested INTEGER NOT NULL DEFAULT 0,
    -- It was open when this file was copied, so it belongs to the original.
    inherited INTEGER NOT NULL DEFAULT 0,
    stream_end INTEGER NOT NULL DEFAULT 0,
    disk_bytes INTEGER NOT NULL DEFAULT 0,
    ended_at INTEGER,
    UNIQUE (id, pairing)
) STRICT;
CREATE INDEX IF NOT EXISTS jobs_by_phase ON jobs (phase);

CREATE TABLE IF NOT EXISTS receipts (
    pairing TEXT NOT NULL,
    plugin TEXT NOT NULL,
    id TEXT NOT NULL,
    -- Of the verb and body. A tombstone has none.
    digest BLOB,
    issued_at INTEGER NOT NULL,
    -- The later of the issue time and our own clock, so that no skew shortens a receipt's life.
    dated INTEGER NOT NULL,
    -- The answer is the job of the same id.
    is_job INTEGER NOT NULL,
    answer BLOB,
    code TEXT,
    PRIMARY KEY (pairing, plugin, id)
) STRICT;
CREATE INDEX IF NOT EXISTS receipts_by_date ON receipts (dated);

CREATE TABLE IF NOT EXISTS schedules (
    seq INTEGER PRIMARY KEY,
    pairing TEXT NOT NULL,
    plugin TEXT NOT NULL,
    id TEXT NOT NULL,
    -- The id of the job that it is starting just now.
    underway TEXT,
    schedule TEXT NOT NULL,
    UNIQUE (pairing, id)
) STRICT;

PRAGMA user_version = 0x00010001;
