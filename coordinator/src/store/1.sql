-- A column that holds JSON names the type that reads it.

CREATE TABLE jobs (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    title TEXT NOT NULL,
    spec TEXT NOT NULL, -- JobSpec
    secrets BLOB NOT NULL, -- sealed
    standalone INTEGER NOT NULL, -- a restarted coordinator resumes it
    state TEXT NOT NULL, -- JobState
    verdict TEXT, -- Verdict
    error TEXT, -- Error
    survey TEXT, -- Survey
    progress TEXT NOT NULL, -- Progress
    run INTEGER NOT NULL,
    trace TEXT NOT NULL DEFAULT '', -- the traceparent of its root span
    stop_requested TEXT, -- the JobState that another process wants it to end in
    idempotency_key TEXT UNIQUE,
    submitted TEXT NOT NULL, -- Timestamp, as are the next two
    started TEXT,
    finished TEXT
) STRICT;

CREATE TABLE plans (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER NOT NULL,
    plan TEXT NOT NULL, -- Plan
    tiled INTEGER NOT NULL DEFAULT 0 -- its shards cover the whole range
) STRICT;
CREATE INDEX plans_of_job ON plans (job);

-- One table against one target.
CREATE TABLE results (
    key INTEGER PRIMARY KEY,
    job INTEGER NOT NULL,
    position INTEGER NOT NULL, -- in the survey's tables
    side INTEGER NOT NULL,
    plan INTEGER,
    pairing TEXT, -- Paired; NULL until the target has been seen
    error TEXT, -- Error, from planning
    UNIQUE (job, position, side)
) STRICT;
CREATE INDEX results_of_plan ON results (plan, side);

CREATE TABLE shards (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    plan INTEGER NOT NULL,
    number INTEGER NOT NULL, -- within the job
    shard TEXT NOT NULL, -- Shard
    run INTEGER -- the last that executed it
) STRICT;
CREATE INDEX shards_of_plan ON shards (plan);

-- One shard for one target. It becomes done in the transaction that makes its differences count.
CREATE TABLE units (
    shard INTEGER NOT NULL,
    result INTEGER NOT NULL,
    state INTEGER NOT NULL DEFAULT 0, -- 0 pending, 1 done, 2 failed
    job INTEGER NOT NULL,
    ending INTEGER, -- the order in which the job's units ended
    attempt INTEGER,
    source_rows INTEGER NOT NULL DEFAULT 0,
    target_rows INTEGER NOT NULL DEFAULT 0,
    matched INTEGER NOT NULL DEFAULT 0,
    missing INTEGER NOT NULL DEFAULT 0,
    extra INTEGER NOT NULL DEFAULT 0,
    changed INTEGER NOT NULL DEFAULT 0,
    tolerated INTEGER NOT NULL DEFAULT 0,
    unsettled INTEGER NOT NULL DEFAULT 0,
    source_written INTEGER NOT NULL DEFAULT 0,
    changes TEXT, -- Changes
    read_from INTEGER, -- microseconds since 1970
    read_until INTEGER,
    error TEXT, -- Error
    PRIMARY KEY (shard, result)
) STRICT, WITHOUT ROWID;
CREATE INDEX units_by_ending ON units (job, ending) WHERE ending IS NOT NULL;

-- They count only while their unit is done.
CREATE TABLE differences (
    key INTEGER PRIMARY KEY,
    result INTEGER NOT NULL,
    shard INTEGER NOT NULL,
    batch BLOB NOT NULL -- rowcall.v1.DifferenceBatch
) STRICT;
CREATE INDEX differences_of_unit ON differences (result, shard);

-- Keys of a unit under way that wait for another look.
CREATE TABLE doubts (
    key INTEGER PRIMARY KEY,
    result INTEGER NOT NULL,
    shard INTEGER NOT NULL,
    due INTEGER NOT NULL, -- milliseconds since 1970
    batch BLOB NOT NULL
) STRICT;
CREATE INDEX doubts_of_unit ON doubts (result, shard, due);

-- Where several shards can report one key, the first to finish answers for it.
CREATE TABLE claims (
    result INTEGER NOT NULL,
    key BLOB NOT NULL,
    shard INTEGER NOT NULL,
    PRIMARY KEY (result, key)
) STRICT, WITHOUT ROWID;

-- A job that names one of these stores none of its secrets, and looks it up again at each run.
CREATE TABLE databases (
    name TEXT PRIMARY KEY,
    url TEXT NOT NULL,
    schema TEXT,
    description TEXT,
    enabled INTEGER NOT NULL,
    has_password INTEGER NOT NULL,
    secrets BLOB NOT NULL, -- sealed
    created TEXT NOT NULL, -- Timestamp, as is the next
    updated TEXT NOT NULL
) STRICT;
