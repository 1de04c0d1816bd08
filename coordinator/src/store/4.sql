-- Rows that have left the source, in any attempt.
ALTER TABLE results ADD COLUMN moved INTEGER NOT NULL DEFAULT 0;
