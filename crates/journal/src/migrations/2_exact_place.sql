-- `place` with the file's birth time, which `place` itself can lack. That column must stay as it
-- is, or the release that wrote it would take the journal for a copy after a rollback.
ALTER TABLE journal ADD COLUMN exact_place TEXT;

PRAGMA user_version = 0x00010002;
