CREATE TABLE console (
    id TEXT NOT NULL,
    -- Tells this file from a copy of it, such as a backup.
    place TEXT NOT NULL
) STRICT;

CREATE TABLE machines (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE COLLATE NOCASE,
    profile TEXT NOT NULL,
    grants TEXT NOT NULL,
    -- The journal that it last connected with.
    journal TEXT,
    -- The address of its own port for a legacy console.
    relay_port TEXT,
    paired_at INTEGER NOT NULL,
    last_seen_at INTEGER
) STRICT;

-- A revoked credential is kept, so that its holder can be told so.
CREATE TABLE credentials (
    seq INTEGER PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    machine TEXT NOT NULL REFERENCES machines,
    revoked INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX credentials_by_machine ON credentials (machine, revoked);

CREATE TABLE applications (
    device_hash BLOB PRIMARY KEY,
    user_code TEXT NOT NULL UNIQUE,
    applicant TEXT NOT NULL,
    -- NULL until someone decides.
    decision TEXT,
    expires_at INTEGER NOT NULL,
    polled_at INTEGER
) STRICT;

-- Enrolment tokens, sign-in links and browser sessions.
CREATE TABLE tickets (
    hash BLOB PRIMARY KEY,
    kind TEXT NOT NULL,
    content TEXT NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;

CREATE TABLE requests (
    seq INTEGER PRIMARY KEY,
    machine TEXT NOT NULL REFERENCES machines,
    plugin TEXT NOT NULL,
    id TEXT NOT NULL,
    verb TEXT NOT NULL,
    wait_until INTEGER,
    -- Both are set as early as they are known, so that a backup cannot make it look newer.
    issued_at INTEGER NOT NULL,
    journal TEXT,
    sent INTEGER NOT NULL,
    answered INTEGER NOT NULL DEFAULT 0,
    signature TEXT,
    body BLOB NOT NULL,
    answer BLOB,
    UNIQUE (machine, plugin, id)
) STRICT;
CREATE INDEX requests_open ON requests (machine, seq) WHERE answered = 0;
CREATE INDEX requests_unsent ON requests (wait_until) WHERE answered = 0 AND sent = 0;

CREATE TABLE jobs (
    -- Names its log file.
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    machine TEXT NOT NULL REFERENCES machines,
    -- NULL for a job that the machine told of, as after a restore from a backup.
    request INTEGER REFERENCES requests,
    ended INTEGER NOT NULL DEFAULT 0,
    job TEXT NOT NULL,
    -- How far the machine's stream is durably in the log, and the log's length at that point.
    stream_offset INTEGER NOT NULL DEFAULT 0,
    log_bytes INTEGER NOT NULL DEFAULT 0,
    gaps INTEGER NOT NULL DEFAULT 0,
    -- How much of its log `usage` and `limits` have taken in.
    ledger_bytes INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX jobs_by_machine ON jobs (machine, seq);
CREATE INDEX jobs_open ON jobs (machine) WHERE ended = 0;

-- These two are derived from the logs, and can be made again from them.
CREATE TABLE usage (
    job INTEGER NOT NULL REFERENCES jobs,
    -- In UTC.
    day TEXT NOT NULL,
    model TEXT NOT NULL,
    usage TEXT NOT NULL,
    PRIMARY KEY (job, day, model)
) STRICT;

CREATE TABLE limits (
    machine TEXT NOT NULL REFERENCES machines,
    runtime TEXT NOT NULL,
    name TEXT NOT NULL,
    at INTEGER NOT NULL,
    report TEXT NOT NULL,
    PRIMARY KEY (machine, runtime, name)
) STRICT;
