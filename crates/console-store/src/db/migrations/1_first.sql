-- A database of version 1 has these tables, and no record of having had this migration.

CREATE TABLE IF NOT EXISTS console (
    id TEXT NOT NULL,
    -- Tells this file from a copy of it, such as a backup.
    place TEXT NOT NULL,
    retention TEXT
) STRICT;

CREATE TABLE IF NOT EXISTS machines (
    id TEXT PRIMARY KEY,
    name TEXT NOT NULL UNIQUE COLLATE NOCASE,
    profile TEXT NOT NULL,
    grants TEXT NOT NULL,
    -- The journal that it last connected with.
    journal TEXT,
    -- The address of its own port for a legacy console.
    relay_port TEXT,
    paired_at INTEGER NOT NULL,
    last_seen_at INTEGER,
    -- It may have been paired again since.
    revoked_at INTEGER,
    labels TEXT NOT NULL DEFAULT '[]',
    last_error TEXT,
    -- How many jobs it runs at once, which repeats a part of `profile`.
    slots INTEGER NOT NULL DEFAULT 0
) STRICT;
-- A dispatch weighs the whole fleet, and reads only this.
CREATE INDEX IF NOT EXISTS machines_to_weigh ON machines (id, labels, slots);

-- A revoked credential is kept, so that its holder can be told so.
CREATE TABLE IF NOT EXISTS credentials (
    seq INTEGER PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    machine TEXT NOT NULL REFERENCES machines,
    revoked INTEGER NOT NULL DEFAULT 0
) STRICT;
CREATE INDEX IF NOT EXISTS credentials_by_machine ON credentials (machine, revoked);

CREATE TABLE IF NOT EXISTS applications (
    device_hash BLOB PRIMARY KEY,
    user_code TEXT NOT NULL UNIQUE,
    applicant TEXT NOT NULL,
    -- NULL until someone decides.
    decision TEXT,
    expires_at INTEGER NOT NULL,
    polled_at INTEGER
) STRICT;

-- Enrolment tokens, sign-in links and browser sessions.
CREATE TABLE IF NOT EXISTS tickets (
    hash BLOB PRIMARY KEY,
    kind TEXT NOT NULL,
    content TEXT NOT NULL,
    -- The hash of the token that it was issued under, and lasts no longer than.
    issuer BLOB NOT NULL,
    expires_at INTEGER NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS requests (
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
CREATE INDEX IF NOT EXISTS requests_open ON requests (machine, seq) WHERE answered = 0;
CREATE INDEX IF NOT EXISTS requests_unsent ON requests (wait_until) WHERE answered = 0 AND sent = 0;
CREATE INDEX IF NOT EXISTS requests_by_age ON requests (issued_at) WHERE verb != 'jobs.start';

CREATE TABLE IF NOT EXISTS jobs (
    -- Names its log file.
    seq INTEGER PRIMARY KEY,
    id TEXT NOT NULL UNIQUE,
    machine TEXT NOT NULL REFERENCES machines,
    -- NULL for a job that the machine told of, as after a restore from a backup.
    request INTEGER REFERENCES requests,
    ended INTEGER NOT NULL DEFAULT 0,
    -- These five repeat parts of `job`, for the lists.
    status TEXT NOT NULL,
    plugin TEXT NOT NULL,
    asks INTEGER NOT NULL DEFAULT 0,
    words TEXT NOT NULL,
    ended_at INTEGER,
    started_by TEXT,
    agent TEXT,
    log_expired INTEGER NOT NULL DEFAULT 0,
    -- How far the machine's stream is durably in the log, and the log's length at that point.
    stream_offset INTEGER NOT NULL DEFAULT 0,
    log_bytes INTEGER NOT NULL DEFAULT 0,
    gaps INTEGER NOT NULL DEFAULT 0,
    -- How much of its log `usage` and `limits` have taken in.
    ledger_bytes INTEGER NOT NULL DEFAULT 0,
    is_coding INTEGER NOT NULL DEFAULT 0,
    job TEXT NOT NULL
) STRICT;
CREATE INDEX IF NOT EXISTS jobs_by_machine ON jobs (machine, seq);
CREATE INDEX IF NOT EXISTS jobs_open ON jobs (machine, status) WHERE ended = 0;
CREATE INDEX IF NOT EXISTS jobs_adopted ON jobs (machine) WHERE ended = 0 AND request IS NULL;
CREATE INDEX IF NOT EXISTS jobs_by_request ON jobs (request);
CREATE INDEX IF NOT EXISTS jobs_by_status ON jobs (status);
CREATE INDEX IF NOT EXISTS jobs_asking ON jobs (seq) WHERE asks;
CREATE INDEX IF NOT EXISTS jobs_unread ON jobs (seq) WHERE is_coding AND ledger_bytes < log_bytes;
CREATE INDEX IF NOT EXISTS jobs_with_logs ON jobs (ended_at, log_bytes) WHERE log_bytes > 0;
CREATE INDEX IF NOT EXISTS jobs_with_unasked_logs ON jobs (machine, ended_at, log_bytes) WHERE log_bytes > 0 AND request IS NULL;
CREATE INDEX IF NOT EXISTS jobs_by_plugin ON jobs (plugin);
CREATE INDEX IF NOT EXISTS jobs_without_logs ON jobs (ended_at) WHERE ended_at IS NOT NULL AND log_bytes = 0;

-- Finds any part of a job's `words`, which are in lower case already.
CREATE VIRTUAL TABLE IF NOT EXISTS job_words USING fts5 (
    words, content = jobs, content_rowid = seq, columnsize = 0, tokenize = 'trigram case_sensitive 1'
);
CREATE TRIGGER IF NOT EXISTS job_added AFTER INSERT ON jobs BEGIN
    INSERT INTO job_words (rowid, words) VALUES (new.seq, new.words);
END;
CREATE TRIGGER IF NOT EXISTS job_reworded AFTER UPDATE OF words ON jobs WHEN new.words != old.words BEGIN
    INSERT INTO job_words (job_words, rowid, words) VALUES ('delete', old.seq, old.words);
    INSERT INTO job_words (rowid, words) VALUES (new.seq, new.words);
END;
CREATE TRIGGER IF NOT EXISTS job_forgotten AFTER DELETE ON jobs BEGIN
    INSERT INTO job_words (job_words, rowid, words) VALUES ('delete', old.seq, old.words);
END;

-- These two are derived from the logs, and can be made again from them.
CREATE TABLE IF NOT EXISTS usage (
    job INTEGER NOT NULL REFERENCES jobs,
    -- In UTC.
    day TEXT NOT NULL,
    model TEXT NOT NULL,
    usage TEXT NOT NULL,
    PRIMARY KEY (job, day, model)
) STRICT;

CREATE INDEX IF NOT EXISTS usage_by_day ON usage (day);

CREATE TABLE IF NOT EXISTS limits (
    machine TEXT NOT NULL REFERENCES machines,
    runtime TEXT NOT NULL,
    name TEXT NOT NULL,
    at INTEGER NOT NULL,
    report TEXT NOT NULL,
    PRIMARY KEY (machine, runtime, name)
) STRICT;

CREATE TABLE IF NOT EXISTS tokens (
    name TEXT PRIMARY KEY COLLATE NOCASE,
    hash BLOB NOT NULL UNIQUE,
    token TEXT NOT NULL
) STRICT;

-- Who did what.
CREATE TABLE IF NOT EXISTS actions (
    seq INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    who TEXT NOT NULL,
    what TEXT NOT NULL,
    machine TEXT REFERENCES machines,
    job TEXT,
    detail TEXT NOT NULL
) STRICT;
CREATE INDEX IF NOT EXISTS actions_by_who ON actions (who);

CREATE TABLE IF NOT EXISTS agents (
    name TEXT PRIMARY KEY,
    agent TEXT NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS bindings (
    machine TEXT NOT NULL REFERENCES machines,
    agent TEXT NOT NULL REFERENCES agents,
    repo TEXT NOT NULL,
    skill TEXT NOT NULL,
    PRIMARY KEY (machine, agent, repo, skill)
) STRICT;
CREATE INDEX IF NOT EXISTS bindings_by_agent ON bindings (agent);

-- The machines on which anything was ever bound. A row outlasts the bindings, so that an empty set is sent.
CREATE TABLE IF NOT EXISTS binding_sets (
    machine TEXT PRIMARY KEY REFERENCES machines,
    revision INTEGER NOT NULL DEFAULT 1,
    -- The last revision that the machine answered, and why if it refused.
    answered INTEGER NOT NULL DEFAULT 0,
    refusal TEXT
) STRICT;

-- The jobs whose machine or settings the console chose, so that a resend does not choose again.
CREATE TABLE IF NOT EXISTS dispatches (
    id TEXT PRIMARY KEY,
    at INTEGER NOT NULL,
    digest BLOB NOT NULL,
    outcome TEXT NOT NULL
) STRICT;

CREATE TABLE IF NOT EXISTS notifiers (
    name TEXT PRIMARY KEY COLLATE NOCASE,
    notifier TEXT NOT NULL,
    last_error TEXT
) STRICT;

-- Written with the change that they tell of, so that a restart loses none.
CREATE TABLE IF NOT EXISTS notices (
    id TEXT PRIMARY KEY,
    notifier TEXT NOT NULL COLLATE NOCASE REFERENCES notifiers ON DELETE CASCADE,
    due_at INTEGER NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0,
    notice TEXT NOT NULL
) STRICT;

PRAGMA user_version = 0x00010001;
