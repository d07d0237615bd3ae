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

-- A conversation is named by its first job, which is kept for as long as any of the others.
CREATE TABLE conversations (
    first INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    -- The job that joined last, which orders the list.
    last INTEGER NOT NULL,
    -- The count and the sum of the turns that have ended, including those that are forgotten.
    turns INTEGER NOT NULL DEFAULT 0,
    usage TEXT NOT NULL DEFAULT '{}',
    pull_request TEXT,
    -- `pull_request` leads to the page that opens one.
    needs_opening INTEGER NOT NULL DEFAULT 0,
    -- The job whose changes were pushed last.
    pushed INTEGER
) STRICT;
CREATE INDEX conversations_by_last ON conversations (last);
-- The `first` of its conversation.
ALTER TABLE jobs ADD COLUMN conversation INTEGER;
CREATE INDEX jobs_by_conversation ON jobs (conversation, seq) WHERE conversation IS NOT NULL;
ALTER TABLE jobs ADD COLUMN session_key TEXT;
CREATE INDEX jobs_by_session_key ON jobs (session_key) WHERE session_key IS NOT NULL;
CREATE INDEX jobs_by_agent ON jobs (agent, ended_at) WHERE agent IS NOT NULL;

-- In version 1 a job only named the one that it continued.
CREATE TEMP TABLE turns AS
    SELECT j.seq, earlier.seq AS earlier FROM jobs AS j
    LEFT JOIN jobs AS earlier ON earlier.id = j.job ->> '$.conversation.continues'
        AND earlier.machine = j.machine AND earlier.seq < j.seq AND earlier.is_coding
    WHERE j.is_coding;
CREATE INDEX temp.turns_by_earlier ON turns (earlier);
WITH RECURSIVE chain (seq, first) AS (
    SELECT seq, seq FROM turns WHERE earlier IS NULL
    UNION ALL SELECT turns.seq, first FROM chain JOIN turns ON earlier = chain.seq
)
UPDATE jobs SET conversation = first FROM chain WHERE chain.seq = jobs.seq;
DROP TABLE turns;
INSERT INTO conversations (first, last, turns, usage)
    SELECT conversation, max(seq), sum(ended AND job ->> 'startedAt' IS NOT NULL), json_object(
        'requests', CAST(total(spent ->> 'requests') AS INTEGER),
        'inputTokens', CAST(total(spent ->> 'inputTokens') AS INTEGER),
        'outputTokens', CAST(total(spent ->> 'outputTokens') AS INTEGER),
        'cacheReadTokens', CAST(total(spent ->> 'cacheReadTokens') AS INTEGER),
        'cacheWriteTokens', CAST(total(spent ->> 'cacheWriteTokens') AS INTEGER),
        'microUsd', CAST(total(spent ->> 'microUsd') AS INTEGER),
        'estimatedMicroUsd', CAST(total(spent ->> 'estimatedMicroUsd') AS INTEGER),
        'unpricedRequests', CAST(total(spent ->> 'unpricedRequests') AS INTEGER)
    )
    FROM (SELECT *, iif(ended, job -> '$.conversation.usage', NULL) AS spent FROM jobs WHERE is_coding)
    GROUP BY conversation;
-- The link is in the answer to `jobs.publish`, if that is still kept.
UPDATE conversations SET pull_request = url, pushed = seq FROM (
    SELECT conversation, max(j.seq) AS seq, url FROM (
        SELECT machine, CAST(body AS TEXT) ->> 'id' AS id, CAST(answer AS TEXT) ->> 'url' AS url
        FROM requests WHERE verb = 'jobs.publish'
            AND json_valid(CAST(body AS TEXT)) AND json_valid(CAST(answer AS TEXT))
    ) JOIN jobs AS j USING (machine, id) WHERE url LIKE 'https://%' OR url LIKE 'http://%'
    GROUP BY conversation
) WHERE conversation = first;
-- The same for a command with a worktree of its own, which has no conversation.
CREATE TABLE command_pull_requests (
    job INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    url TEXT NOT NULL,
    needs_opening INTEGER NOT NULL
) STRICT;
INSERT OR REPLACE INTO command_pull_requests SELECT j.seq, url, 0 FROM (
    SELECT machine, CAST(body AS TEXT) ->> 'id' AS id, CAST(answer AS TEXT) ->> 'url' AS url
    FROM requests WHERE verb = 'jobs.publish'
        AND json_valid(CAST(body AS TEXT)) AND json_valid(CAST(answer AS TEXT))
) JOIN jobs AS j USING (machine, id)
WHERE conversation IS NULL AND (url LIKE 'https://%' OR url LIKE 'http://%');

-- Patches, which count as a part of their job's log and are removed with it.
CREATE TABLE diffs (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    is_turn INTEGER NOT NULL,
    masked INTEGER NOT NULL,
    patch BLOB NOT NULL,
    PRIMARY KEY (job, is_turn)
) STRICT;
ALTER TABLE jobs ADD COLUMN diff_bytes INTEGER NOT NULL DEFAULT 0;
CREATE INDEX jobs_with_diffs ON jobs (ended_at, diff_bytes) WHERE diff_bytes > 0;

-- A removed machine is in no list. Its row stays for as long as its jobs do.
ALTER TABLE machines ADD COLUMN is_forgotten INTEGER NOT NULL DEFAULT 0;

-- For a verb: its request until that is answered, and then what became of it.
ALTER TABLE actions ADD COLUMN request INTEGER;
ALTER TABLE actions ADD COLUMN outcome TEXT;
ALTER TABLE actions ADD COLUMN subject TEXT;
CREATE INDEX actions_waiting ON actions (request) WHERE request IS NOT NULL;
CREATE INDEX actions_by_machine ON actions (machine);
CREATE INDEX actions_by_job ON actions (job, machine);
DROP INDEX actions_by_who;
CREATE INDEX actions_by_who ON actions (who COLLATE NOCASE);

PRAGMA user_version = 0x00020002;
