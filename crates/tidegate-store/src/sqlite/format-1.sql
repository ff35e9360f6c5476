-- Times are microseconds since 1970. Inputs and outputs are JSON text, and come last in their rows
-- so that reading the other columns never follows an overflow page.

CREATE TABLE head (
    identity TEXT NOT NULL,
    turn INTEGER NOT NULL,
    last_run INTEGER NOT NULL,
    wall INTEGER NOT NULL,
    steady INTEGER NOT NULL,
    -- The last turn whose tally has gone.
    folded INTEGER NOT NULL
);
INSERT INTO head VALUES (lower(hex(randomblob(8))), 0, 0, 0, 0, 0);

CREATE TABLE records (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, name)
) WITHOUT ROWID;

-- As they were submitted. What has become of them is in `blocks` and `tallies`.
CREATE TABLE runs (
    id INTEGER PRIMARY KEY,
    job TEXT NOT NULL,
    key TEXT NOT NULL,
    priority INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    position INTEGER NOT NULL,
    expires_at INTEGER,
    not_before INTEGER NOT NULL,
    submitted_at INTEGER NOT NULL,
    scheduled_at INTEGER NOT NULL,
    submitter TEXT NOT NULL,
    idempotency_key TEXT,
    trace TEXT,
    input TEXT NOT NULL
);

-- The starts of each turn that still has an attempt in flight.
CREATE TABLE starts (
    turn INTEGER PRIMARY KEY,
    body BLOB NOT NULL
);

-- The standings of 256 ids, and how many of those runs have tickets.
CREATE TABLE blocks (
    block INTEGER PRIMARY KEY,
    open INTEGER NOT NULL,
    body BLOB NOT NULL
);
CREATE INDEX open_blocks ON blocks (block) WHERE open > 0;

-- Attempts that have ended, other than the brief ones in standings.
CREATE TABLE attempts (
    run INTEGER NOT NULL,
    number INTEGER NOT NULL,
    started_at INTEGER NOT NULL,
    ended_at INTEGER NOT NULL,
    node TEXT NOT NULL,
    worker TEXT,
    outcome TEXT NOT NULL,
    message TEXT,
    output TEXT,
    PRIMARY KEY (run, number)
) WITHOUT ROWID;

-- Which blocks have runs in a final state: a filter of their jobs, and the time from which retention
-- must look there.
CREATE TABLE endings (
    state TEXT NOT NULL,
    block INTEGER NOT NULL,
    jobs INTEGER NOT NULL,
    oldest INTEGER NOT NULL,
    PRIMARY KEY (state, block)
) WITHOUT ROWID;
CREATE INDEX endings_by_age ON endings (state, oldest);

CREATE TABLE totals (
    job TEXT NOT NULL,
    state TEXT NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (job, state)
) WITHOUT ROWID;

-- What each turn adds to totals, rollups and key_filters, and its changes to blocks, until they are folded in.
CREATE TABLE tallies (
    turn INTEGER PRIMARY KEY,
    first_run INTEGER NOT NULL,
    last_run INTEGER NOT NULL,
    body BLOB NOT NULL,
    changes BLOB NOT NULL
);

-- Sums of finished runs, for spans of `grain` seconds.
CREATE TABLE rollups (
    grain INTEGER NOT NULL,
    at INTEGER NOT NULL,
    job TEXT NOT NULL,
    submitter TEXT NOT NULL,
    assignment TEXT NOT NULL,
    state TEXT NOT NULL,
    runs INTEGER NOT NULL,
    tried INTEGER NOT NULL,
    waited_ms INTEGER NOT NULL,
    longest_wait_ms INTEGER NOT NULL,
    ran_us INTEGER NOT NULL,
    longest_run_us INTEGER NOT NULL,
    last_at INTEGER NOT NULL,
    PRIMARY KEY (grain, at, job, submitter, assignment, state)
) WITHOUT ROWID;

-- A filter of the keys in each segment of 1,024 ids that has any.
CREATE TABLE key_filters (
    segment INTEGER PRIMARY KEY,
    bits BLOB NOT NULL
);

CREATE TABLE idempotency (
    job TEXT NOT NULL,
    key TEXT NOT NULL,
    run INTEGER NOT NULL,
    PRIMARY KEY (job, key)
) WITHOUT ROWID;

CREATE TABLE logs (
    run INTEGER NOT NULL,
    attempt INTEGER NOT NULL,
    start INTEGER NOT NULL,
    bytes BLOB NOT NULL,
    UNIQUE (run, attempt, start)
);

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    at INTEGER NOT NULL,
    type TEXT NOT NULL,
    subject TEXT NOT NULL,
    body TEXT NOT NULL
);
