-- Times are microseconds since 1970. Inputs and outputs are JSON text, and come last in their rows
-- so that reading the other columns never follows an overflow page.

CREATE TABLE head (
    identity TEXT NOT NULL,
    turn INTEGER NOT NULL,
    last_run INTEGER NOT NULL,
    wall INTEGER NOT NULL,
    steady INTEGER NOT NULL
);
INSERT INTO head VALUES (lower(hex(randomblob(8))), 0, 0, 0, 0);

CREATE TABLE records (
    kind TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, name)
) WITHOUT ROWID;

-- Unfinished runs.
CREATE TABLE live (
    id INTEGER PRIMARY KEY,
    job TEXT NOT NULL,
    key TEXT NOT NULL,
    priority INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    position INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    expires_at INTEGER,
    phase INTEGER NOT NULL,
    not_before INTEGER NOT NULL,
    used INTEGER NOT NULL,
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

-- Finished runs, each with the attempt that finished it, if one did.
CREATE TABLE history (
    id INTEGER PRIMARY KEY,
    job TEXT NOT NULL,
    key TEXT NOT NULL,
    priority INTEGER NOT NULL,
    cost INTEGER NOT NULL,
    position INTEGER NOT NULL,
    attempts INTEGER NOT NULL,
    submitted_at INTEGER NOT NULL,
    scheduled_at INTEGER NOT NULL,
    submitter TEXT NOT NULL,
    idempotency_key TEXT,
    state TEXT NOT NULL,
    ended_at INTEGER NOT NULL,
    started_at INTEGER,
    node TEXT,
    worker TEXT,
    outcome TEXT,
    message TEXT,
    output TEXT,
    input TEXT NOT NULL
);

-- Failed runs that hold up an ordered line.
CREATE TABLE blocking (run INTEGER PRIMARY KEY);

-- Every other attempt that has ended.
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

-- Which blocks of 256 ids have history of a state: a filter of their jobs, and the time from which
-- retention must look there.
CREATE TABLE blocks (
    state TEXT NOT NULL,
    block INTEGER NOT NULL,
    jobs INTEGER NOT NULL,
    oldest INTEGER NOT NULL,
    PRIMARY KEY (state, block)
) WITHOUT ROWID;
CREATE INDEX blocks_by_age ON blocks (state, oldest);

CREATE TABLE totals (
    job TEXT NOT NULL,
    state TEXT NOT NULL,
    count INTEGER NOT NULL,
    PRIMARY KEY (job, state)
) WITHOUT ROWID;

-- What each turn adds to totals, rollups and key_filters, until it is folded into them.
CREATE TABLE tallies (
    turn INTEGER PRIMARY KEY,
    body BLOB NOT NULL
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
