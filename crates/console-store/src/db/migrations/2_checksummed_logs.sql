-- The features that its machine must have, as a JSON array.
ALTER TABLE requests ADD COLUMN requires TEXT;
-- Its verb is one that a viewer may call.
ALTER TABLE requests ADD COLUMN is_read INTEGER NOT NULL DEFAULT 0;
UPDATE requests SET is_read = 1 WHERE verb IN (
    'jobs.diff', 'jobs.get', 'jobs.list', 'repos.list', 'repos.status', 'schedules.get',
    'schedules.list', 'skills.list', 'worktrees.list'
);
DROP INDEX requests_open;
CREATE INDEX requests_open ON requests (machine, verb, seq) WHERE NOT answered;
-- SQLite uses a partial index only for a query that words its condition in the same way.
DROP INDEX requests_unsent;
CREATE INDEX requests_unsent ON requests (wait_until) WHERE NOT answered AND NOT sent;
DROP INDEX jobs_open;
CREATE INDEX jobs_open ON jobs (machine, status) WHERE NOT ended;
CREATE INDEX jobs_by_outcome ON jobs (machine, status) WHERE ended;
DROP INDEX jobs_adopted;
CREATE INDEX jobs_adopted ON jobs (machine) WHERE NOT ended AND request IS NULL;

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

-- The index of a log's lines, which covers its first `indexed_bytes`.
ALTER TABLE jobs ADD COLUMN indexed_bytes INTEGER NOT NULL DEFAULT 0;
CREATE INDEX jobs_unindexed ON jobs (seq) WHERE log_bytes - indexed_bytes > 1048576;
CREATE TABLE log_seek_points (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    position INTEGER NOT NULL,
    lines INTEGER NOT NULL,
    state TEXT NOT NULL,
    PRIMARY KEY (job, position)
) STRICT, WITHOUT ROWID;
CREATE INDEX log_seek_points_by_line ON log_seek_points (job, lines, position);
-- The lines that start and end its sections.
CREATE TABLE log_markers (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    line INTEGER NOT NULL,
    marker TEXT NOT NULL,
    PRIMARY KEY (job, line)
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

-- Who started it, without the name of a token after that of its person.
ALTER TABLE jobs ADD COLUMN actor TEXT AS (substr(started_by, 1, instr(started_by || '/', '/') - 1));
CREATE INDEX jobs_by_actor ON jobs (actor COLLATE NOCASE, ended_at) WHERE is_coding;

-- A row of usage keeps the names that it was summed under, so that it can be subtracted again.
ALTER TABLE usage ADD COLUMN machine TEXT NOT NULL DEFAULT '';
ALTER TABLE usage ADD COLUMN repo TEXT NOT NULL DEFAULT '';
ALTER TABLE usage ADD COLUMN agent TEXT NOT NULL DEFAULT '';
ALTER TABLE usage ADD COLUMN runtime TEXT NOT NULL DEFAULT '';
ALTER TABLE usage ADD COLUMN person TEXT NOT NULL DEFAULT '';
DROP INDEX usage_by_day;
-- `agent` is the named agent, or else the runtime.
CREATE VIEW usage_names AS SELECT seq, machine, coalesce(job ->> 'repo', '') AS repo,
    coalesce(agent, job ->> '$.conversation.runtime', '') AS agent,
    coalesce(job ->> '$.conversation.runtime', '') AS runtime, coalesce(actor, '') AS person FROM jobs;
UPDATE usage SET (machine, repo, agent, runtime, person) = (it.machine, it.repo, it.agent, it.runtime, it.person)
    FROM usage_names AS it WHERE it.seq = usage.job;

-- The sums of `usage` over jobs, which the triggers below keep. A row of `usage` is never updated.
CREATE TABLE daily_usage (
    day TEXT NOT NULL,
    machine TEXT NOT NULL,
    repo TEXT NOT NULL,
    agent TEXT NOT NULL,
    runtime TEXT NOT NULL,
    model TEXT NOT NULL,
    person TEXT NOT NULL,
    jobs INTEGER NOT NULL,
    requests INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cache_read_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    micro_usd INTEGER NOT NULL,
    estimated_micro_usd INTEGER NOT NULL,
    unpriced_requests INTEGER NOT NULL,
    PRIMARY KEY (day, machine, repo, agent, runtime, model, person)
) STRICT, WITHOUT ROWID;
-- Inserting here adds a row of `usage` to the sums, or with a `sign` of -1 subtracts it. Each count
-- is limited, so that no machine can make a sum overflow.
CREATE VIEW usage_changes (sign, day, machine, repo, agent, runtime, model, person, usage) AS
    SELECT 1, day, machine, repo, agent, runtime, model, person, usage FROM usage;
CREATE TRIGGER usage_changed INSTEAD OF INSERT ON usage_changes BEGIN
    INSERT INTO daily_usage VALUES (
        new.day, new.machine, new.repo, new.agent, new.runtime, new.model, new.person, new.sign,
        new.sign * min(coalesce(new.usage ->> 'requests', 0), 1000000000000),
        new.sign * min(coalesce(new.usage ->> 'inputTokens', 0), 1000000000000),
        new.sign * min(coalesce(new.usage ->> 'outputTokens', 0), 1000000000000),
        new.sign * min(coalesce(new.usage ->> 'cacheReadTokens', 0), 1000000000000),
        new.sign * min(coalesce(new.usage ->> 'cacheWriteTokens', 0), 1000000000000),
        new.sign * min(coalesce(new.usage ->> 'microUsd', 0), 1000000000000),
        new.sign * min(coalesce(new.usage ->> 'estimatedMicroUsd', 0), 1000000000000),
        new.sign * max(min(coalesce(new.usage ->> 'unpricedRequests', 0), 1000000000000), -1000000000000)
    ) ON CONFLICT DO UPDATE SET
        jobs = jobs + excluded.jobs,
        requests = requests + excluded.requests,
        input_tokens = input_tokens + excluded.input_tokens,
        output_tokens = output_tokens + excluded.output_tokens,
        cache_read_tokens = cache_read_tokens + excluded.cache_read_tokens,
        cache_write_tokens = cache_write_tokens + excluded.cache_write_tokens,
        micro_usd = micro_usd + excluded.micro_usd,
        estimated_micro_usd = estimated_micro_usd + excluded.estimated_micro_usd,
        unpriced_requests = unpriced_requests + excluded.unpriced_requests;
    DELETE FROM daily_usage WHERE jobs = 0 AND (day, machine, repo, agent, runtime, model, person)
        = (new.day, new.machine, new.repo, new.agent, new.runtime, new.model, new.person);
END;
CREATE TRIGGER usage_added AFTER INSERT ON usage BEGIN
    INSERT INTO usage_changes
        VALUES (1, new.day, new.machine, new.repo, new.agent, new.runtime, new.model, new.person, new.usage);
END;
CREATE TRIGGER usage_deleted AFTER DELETE ON usage BEGIN
    INSERT INTO usage_changes
        VALUES (-1, old.day, old.machine, old.repo, old.agent, old.runtime, old.model, old.person, old.usage);
END;
INSERT INTO usage_changes SELECT * FROM usage_changes;

-- A removed machine is in no list. Its row stays for as long as its jobs do.
ALTER TABLE machines ADD COLUMN is_forgotten INTEGER NOT NULL DEFAULT 0;
CREATE INDEX machines_listed ON machines (id) WHERE NOT is_forgotten;

-- For a verb: its request until that is answered, and then what became of it.
ALTER TABLE actions ADD COLUMN request INTEGER;
ALTER TABLE actions ADD COLUMN outcome TEXT;
ALTER TABLE actions ADD COLUMN subject TEXT;
CREATE INDEX actions_waiting ON actions (request) WHERE request IS NOT NULL;
CREATE INDEX actions_by_machine ON actions (machine);
CREATE INDEX actions_by_job ON actions (job, machine);
DROP INDEX actions_by_who;
-- `who`, without the name of a token after that of its person.
ALTER TABLE actions ADD COLUMN actor TEXT AS (substr(who, 1, instr(who || '/', '/') - 1));
CREATE INDEX actions_by_actor ON actions (actor COLLATE NOCASE);
CREATE INDEX actions_without_machines ON actions (actor COLLATE NOCASE) WHERE machine IS NULL;
-- The IP address of the request.
ALTER TABLE actions ADD COLUMN address TEXT;

-- The kinds of entry that are few among those of jobs.
ALTER TABLE actions ADD COLUMN kind TEXT AS (CASE
    WHEN what GLOB 'machine.*' OR what GLOB 'pairing.*' OR what IN ('enrolment.used', 'update.start') THEN 'machines'
    WHEN what GLOB 'token.*' OR what GLOB 'secret.*' OR what GLOB 'enrolment*' OR what GLOB 'people.*'
        OR what GLOB 'session.*' OR what IN ('grants.changed', 'signed-in', 'login-link.issued') THEN 'access'
END);
CREATE INDEX actions_by_kind ON actions (kind) WHERE kind IS NOT NULL;
CREATE INDEX actions_failed ON actions (seq) WHERE outcome ->> 'state' = 'failed';

-- A job by label has no machine while it waits.
ALTER TABLE jobs ALTER COLUMN machine DROP NOT NULL;
CREATE INDEX jobs_without_machines ON jobs (actor COLLATE NOCASE) WHERE machine IS NULL;
CREATE TABLE label_jobs (
    job_seq INTEGER PRIMARY KEY REFERENCES jobs ON DELETE CASCADE,
    -- Its caller, and what it needs of a machine.
    lane TEXT NOT NULL,
    is_waiting INTEGER NOT NULL DEFAULT 0,
    wait_ms INTEGER NOT NULL,
    deadline INTEGER NOT NULL,
    -- How often a machine has given it back.
    returns INTEGER NOT NULL DEFAULT 0,
    -- The fault with which the last machine refused it, if one did.
    refusal TEXT,
    -- It is neither given back nor retried, as after a cancel.
    is_last INTEGER NOT NULL DEFAULT 0,
    input TEXT NOT NULL
) STRICT;
CREATE INDEX label_jobs_by_lane ON label_jobs (lane, job_seq) WHERE is_waiting;
CREATE INDEX label_jobs_by_deadline ON label_jobs (deadline) WHERE is_waiting;
CREATE INDEX label_jobs_refused ON label_jobs (job_seq) WHERE is_waiting AND refusal NOTNULL;
-- The lanes in which jobs wait, which the trigger keeps.
CREATE TABLE lanes (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    lane TEXT NOT NULL UNIQUE,
    waiting INTEGER NOT NULL,
    arrivals INTEGER NOT NULL
) STRICT;
CREATE TRIGGER label_job_moved AFTER UPDATE OF is_waiting ON label_jobs WHEN new.is_waiting != old.is_waiting BEGIN
    INSERT INTO lanes (lane, waiting, arrivals) VALUES (new.lane, new.is_waiting - old.is_waiting, new.is_waiting)
        ON CONFLICT DO UPDATE SET waiting = waiting + excluded.waiting, arrivals = arrivals + excluded.arrivals;
    DELETE FROM lanes WHERE lane = new.lane AND waiting = 0;
END;

-- A machine that has refused a lane's job gets no other of that lane until some time.
CREATE TABLE refusals (
    lane TEXT NOT NULL,
    machine TEXT NOT NULL,
    reason TEXT NOT NULL,
    until INTEGER NOT NULL,
    PRIMARY KEY (lane, machine)
) STRICT, WITHOUT ROWID;

CREATE TABLE secrets (
    name TEXT PRIMARY KEY,
    labels TEXT NOT NULL,
    set_at INTEGER NOT NULL,
    set_by TEXT NOT NULL,
    -- Encrypted, under a key that is in a file of its own.
    sealed BLOB NOT NULL
) STRICT;

-- The sets of files in `blobs/`. One is kept while something uses it, or else until `keep_until`.
CREATE TABLE manifests (
    name TEXT PRIMARY KEY,
    bytes INTEGER NOT NULL,
    is_complete INTEGER NOT NULL DEFAULT 0,
    keep_until INTEGER NOT NULL
) STRICT;
CREATE INDEX manifests_incomplete ON manifests (keep_until) WHERE NOT is_complete;
-- A manifest is among its own blobs.
CREATE TABLE manifest_blobs (
    manifest TEXT NOT NULL REFERENCES manifests ON DELETE CASCADE,
    blob TEXT NOT NULL,
    size INTEGER NOT NULL,
    PRIMARY KEY (manifest, blob)
) STRICT, WITHOUT ROWID;
-- How many manifests have each blob, and the size of the blobs that any has. The triggers keep both.
CREATE TABLE blobs (name TEXT PRIMARY KEY, uses INTEGER NOT NULL) STRICT, WITHOUT ROWID;
CREATE INDEX blobs_unused ON blobs (name) WHERE uses = 0;
ALTER TABLE console ADD COLUMN blob_bytes INTEGER NOT NULL DEFAULT 0;
CREATE TRIGGER blob_used AFTER INSERT ON manifest_blobs BEGIN
    INSERT INTO blobs VALUES (new.blob, 1) ON CONFLICT DO UPDATE SET uses = uses + 1;
    UPDATE console SET blob_bytes = blob_bytes + new.size WHERE (SELECT uses FROM blobs WHERE name = new.blob) = 1;
END;
CREATE TRIGGER blob_released AFTER DELETE ON manifest_blobs BEGIN
    UPDATE blobs SET uses = uses - 1 WHERE name = old.blob;
    UPDATE console SET blob_bytes = blob_bytes - old.size WHERE (SELECT uses FROM blobs WHERE name = old.blob) = 0;
END;

-- What a job names: a `secret`, or the manifest of its `files` or of its `artifacts`. Artifacts
-- are `arriving` until they are all stored.
CREATE TABLE job_uses (
    job INTEGER NOT NULL REFERENCES jobs ON DELETE CASCADE,
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    PRIMARY KEY (job, kind, name)
) STRICT, WITHOUT ROWID;
CREATE INDEX job_uses_by_manifest ON job_uses (name) WHERE kind != 'secret';
-- The same for the schedules that this console has added. Until the machine has answered `request`,
-- a schedule's id is unknown.
CREATE TABLE schedule_uses (
    machine TEXT NOT NULL REFERENCES machines ON DELETE CASCADE,
    request INTEGER,
    schedule TEXT,
    kind TEXT NOT NULL,
    name TEXT NOT NULL
) STRICT;
CREATE INDEX schedule_uses_by_machine ON schedule_uses (machine);
CREATE INDEX schedule_uses_by_name ON schedule_uses (name);

-- Who has offered a blob, and whether they have shown that they have its content.
CREATE TABLE blob_senders (
    blob TEXT NOT NULL REFERENCES blobs ON DELETE CASCADE,
    sender TEXT NOT NULL,
    has_sent INTEGER NOT NULL,
    PRIMARY KEY (blob, sender)
) STRICT, WITHOUT ROWID;

-- Who asked, for the machine's audit log.
ALTER TABLE requests ADD COLUMN who TEXT;
ALTER TABLE conversations ADD COLUMN machine TEXT;
UPDATE conversations SET machine = (SELECT machine FROM jobs WHERE seq = first);
CREATE INDEX conversations_by_machine ON conversations (machine, last);

-- The rules that admit people. `who` is an address, `@DOMAIN` or `group:NAME`.
CREATE TABLE admissions (who TEXT PRIMARY KEY, admission TEXT NOT NULL) STRICT;
CREATE TABLE people (
    address TEXT PRIMARY KEY,
    -- Random. It stands where a token's hash would, as the issuer of their sessions.
    key BLOB NOT NULL UNIQUE,
    -- Their account at the provider, by which an address that has changed hands is noticed.
    issuer TEXT NOT NULL,
    subject TEXT NOT NULL,
    groups TEXT NOT NULL,
    is_removed INTEGER NOT NULL,
    -- NULL from their removal until they sign in again.
    signed_in_at INTEGER
) STRICT;
ALTER TABLE tokens ADD COLUMN person TEXT AS (token ->> 'person');
ALTER TABLE tokens ADD COLUMN last_used_at INTEGER;
ALTER TABLE notifiers ADD COLUMN person TEXT;
ALTER TABLE notifiers ADD COLUMN must_be_public INTEGER NOT NULL DEFAULT 0;

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    hash BLOB NOT NULL UNIQUE,
    -- Of the part that all of an MCP client's refresh tokens have in common.
    family_hash BLOB UNIQUE,
    -- With this, the present refresh token follows from the one before it.
    salt TEXT,
    rotated_at INTEGER,
    -- The hash of the token whose rights it has, or a person's key.
    issuer BLOB NOT NULL,
    kind TEXT NOT NULL,
    client TEXT NOT NULL,
    address TEXT,
    created_at INTEGER NOT NULL,
    last_used_at INTEGER,
    expires_at INTEGER NOT NULL,
    mcp TEXT
) STRICT;
CREATE INDEX sessions_by_issuer ON sessions (issuer);
-- In version 1 a session was a ticket, and lasted seven days.
INSERT INTO sessions (id, hash, issuer, kind, client, created_at, expires_at)
SELECT lower(hex(randomblob(12))), hash, issuer, '"browser"', '', expires_at - 7 * 86400000, expires_at FROM tickets WHERE kind = 'acs';
DELETE FROM tickets WHERE kind = 'acs';
CREATE INDEX tickets_by_expiry ON tickets (expires_at);
-- Command lines that wait to be signed in.
CREATE TABLE sign_ins (
    device_hash BLOB PRIMARY KEY,
    user_code TEXT NOT NULL UNIQUE,
    request TEXT NOT NULL,
    expires_at INTEGER NOT NULL,
    is_decided INTEGER NOT NULL,
    -- The session that approved it.
    approver TEXT
) STRICT;

ALTER TABLE machines ADD COLUMN paired_by TEXT;
ALTER TABLE machines ADD COLUMN is_private INTEGER NOT NULL DEFAULT 0;
ALTER TABLE machines ADD COLUMN is_shared_by_console INTEGER NOT NULL DEFAULT 0;
-- A removed machine's labels still decide who sees its jobs.
ALTER TABLE machines ADD COLUMN last_labels TEXT;
ALTER TABLE machines ADD COLUMN role_labels TEXT AS (coalesce(last_labels, labels));
DROP INDEX machines_to_weigh;
CREATE INDEX machines_to_weigh ON machines (id, labels, slots, is_private, paired_by);
CREATE INDEX machines_for_roles ON machines (id, is_forgotten, role_labels, paired_by, is_private, is_shared_by_console);
CREATE INDEX machines_private ON machines (id) WHERE is_private;
CREATE INDEX machines_by_person ON machines (paired_by) WHERE paired_by NOTNULL;
CREATE TABLE shares (
    machine TEXT NOT NULL REFERENCES machines,
    person TEXT NOT NULL,
    role TEXT NOT NULL,
    PRIMARY KEY (machine, person)
) STRICT, WITHOUT ROWID;
CREATE INDEX shares_by_person ON shares (person);
-- Changes with all that decides who has a role on which machine. It is random, so that a transaction
-- which is rolled back cannot have had the value of a later one.
ALTER TABLE console ADD COLUMN access_revision INTEGER NOT NULL DEFAULT 0;
CREATE TRIGGER machine_added AFTER INSERT ON machines BEGIN UPDATE console SET access_revision = random(); END;
CREATE TRIGGER machine_deleted AFTER DELETE ON machines BEGIN UPDATE console SET access_revision = random(); END;
CREATE TRIGGER machine_changed AFTER UPDATE OF labels, is_forgotten, paired_by, is_private ON machines BEGIN
    UPDATE console SET access_revision = random();
END;
CREATE TRIGGER share_added AFTER INSERT ON shares BEGIN UPDATE console SET access_revision = random(); END;
CREATE TRIGGER share_deleted AFTER DELETE ON shares BEGIN UPDATE console SET access_revision = random(); END;

PRAGMA user_version = 0x00020002;
