-- Counts::flagged
ALTER TABLE units ADD COLUMN flagged INTEGER NOT NULL DEFAULT 0;
CREATE INDEX claims_of_shard ON claims (shard);
