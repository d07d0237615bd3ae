-- `place` with the file's birth time, which `place` itself can lack. That column must stay as it
-- is, or the release that wrote it would take the journal for a copy after a rollback.
ALTER TABLE journal ADD COLUMN exact_place TEXT;

-- What each named agent's jobs have cost, for its daily budget.
CREATE TABLE agent_spending (
    pairing TEXT NOT NULL,
    agent TEXT NOT NULL,
    -- Since 1970, in UTC.
    day INTEGER NOT NULL,
    micro_usd INTEGER NOT NULL,
    PRIMARY KEY (pairing, agent, day)
) STRICT;

PRAGMA user_version = 0x00010002;
