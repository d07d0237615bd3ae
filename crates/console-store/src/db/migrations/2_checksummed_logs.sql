-- The features that its machine must have, as a JSON array.
ALTER TABLE requests ADD COLUMN requires TEXT;
-- Its verb is one that a viewer may call.
ALTER TABLE requests ADD COLUMN is_read INTEGER NOT NULL DEFAULT 0;
UPDATE requests SET is_read = 1 WHERE verb IN (
    'jobs.diff', 'jobs.get', 'jobs.list', 'repos.list', 'repos.status', 'schedules.get',
    'schedules.list', 'skills.list', 'worktrees.list'
);
DROP INDEX requests_open;
CREATE INDEX requests_open ON requests (machine, verb, seq) WHERE answered = 0;

ALTER TABLE credentials ADD COLUMN revoked_at INTEGER;
UPDATE credentials SET revoked_at = unixepoch() * 1000 WHERE revoked;
CREATE INDEX credentials_revoked ON credentials (revoked_at) WHERE revoked;

-- What its machine calls it, if that is not `id`. Another machine's job has that id here.
ALTER TABLE jobs ADD COLUMN remote_id TEXT;
CREATE UNIQUE INDEX jobs_by_remote_id ON jobs (machine, remote_id) WHERE remote_id IS NOT NULL;
-- What the first `log_bytes` of its log hold.
ALTER TABLE jobs ADD COLUMN log_events INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN stdout_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN stderr_bytes INTEGER NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN log_capped INTEGER NOT NULL DEFAULT 0;
CREATE INDEX jobs_with_capped_logs ON jobs (ended_at) WHERE log_capped AND log_bytes > 0;

-- The same counts at places along a log, from which a reader can start.
CREATE TABLE log_checkpoints (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    log_bytes INTEGER NOT NULL,
    log_events INTEGER NOT NULL,
    stdout_bytes INTEGER NOT NULL,
    stderr_bytes INTEGER NOT NULL,
    PRIMARY KEY (job, log_bytes)
) STRICT, WITHOUT ROWID;

-- The files in `logs/` that nothing needs any more, until they are gone.
CREATE TABLE files_to_remove (name TEXT PRIMARY KEY) STRICT;

-- The logs that are still in the format of version 1. The console converts them before it serves.
CREATE TABLE logs_to_convert (job INTEGER PRIMARY KEY) STRICT;
INSERT INTO logs_to_convert SELECT seq FROM jobs WHERE log_bytes > 0 OR NOT ended;

-- Finds any part of a job's id, repository, command or prompt. A row has its job's `seq`.
DROP TRIGGER job_added;
DROP TRIGGER job_reworded;
DROP TRIGGER job_forgotten;
DROP TABLE job_words;
CREATE VIRTUAL TABLE job_words USING fts5 (words, columnsize = 0, tokenize = 'trigram');
INSERT INTO job_words (rowid, words)
    SELECT seq, words || iif(job ->> 'label' LIKE '%…' AND json_valid(input), ' ' || lower(concat_ws(' ',
        (SELECT group_concat(value, ' ') FROM json_each(input, '$.command')), input ->> 'prompt'
    )), '')
    FROM (SELECT j.seq, words, job, CAST(body AS TEXT) AS input FROM jobs AS j LEFT JOIN requests AS r ON r.seq = request);
ALTER TABLE jobs DROP COLUMN words;
CREATE TRIGGER job_forgotten AFTER DELETE ON jobs BEGIN
    DELETE FROM job_words WHERE rowid = old.seq;
END;

PRAGMA user_version = 0x00020002;
