-- A job of rowcall.yaml goes by its file's path and its name, since unrelated files may share a state folder.
-- Times are milliseconds since 1970.

CREATE TABLE named_jobs (
    file TEXT NOT NULL,
    name TEXT NOT NULL,
    mark TEXT, -- Mark; NULL while it has no schedule
    skipped INTEGER NOT NULL DEFAULT 0,
    last_job INTEGER, -- the newest that has ended. It may have been deleted since, and keys are never reused
    last_verdict TEXT, -- Verdict
    last_ended INTEGER,
    PRIMARY KEY (file, name)
) STRICT, WITHOUT ROWID;

-- The jobs that are runs of a named one.
CREATE TABLE named_runs (
    job INTEGER PRIMARY KEY,
    file TEXT NOT NULL,
    name TEXT NOT NULL
) STRICT;
CREATE INDEX runs_of_name ON named_runs (file, name);

-- One run's message to one channel, queued in the transaction that ends the run. It names the channel, whose URL and
-- secrets are looked up at each attempt.
CREATE TABLE deliveries (
    key INTEGER PRIMARY KEY AUTOINCREMENT,
    job INTEGER NOT NULL,
    run INTEGER NOT NULL,
    file TEXT NOT NULL,
    channel TEXT NOT NULL,
    state TEXT NOT NULL, -- DeliveryState
    attempts INTEGER NOT NULL DEFAULT 0,
    queued INTEGER NOT NULL,
    tried INTEGER,
    due INTEGER, -- NULL unless it is pending, as is the notice
    error TEXT,
    notice TEXT, -- Notice
    UNIQUE (job, run, channel)
) STRICT;
CREATE INDEX pending_deliveries ON deliveries (file, channel) WHERE due IS NOT NULL;
CREATE INDEX deliveries_by_attempt ON deliveries (file, channel, tried);
