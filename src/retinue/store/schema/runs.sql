-- Times are seconds since 1970, and money is in billionths of a dollar.
-- Every row of content carries its tenant and user ('' for none), so that it can be erased.

CREATE TABLE runs (
    key          INTEGER PRIMARY KEY AUTOINCREMENT,
    id           TEXT NOT NULL UNIQUE,
    app          TEXT NOT NULL,
    tenant       TEXT NOT NULL,
    user_id      TEXT NOT NULL,
    conversation TEXT,
    follows      INTEGER,           -- the run whose history this one inherits
    forked_from  INTEGER,
    target       TEXT NOT NULL,
    roster       TEXT NOT NULL,
    attended     INTEGER NOT NULL,  -- whether its caller drives it
    status       TEXT NOT NULL,
    reason       TEXT,
    tokens       INTEGER NOT NULL DEFAULT 0,
    cost         INTEGER,
    created      REAL NOT NULL,
    updated      REAL NOT NULL,
    epoch        INTEGER NOT NULL,  -- rises with each driver; an append under an older one is refused
    lease_until  REAL,
    due          REAL,              -- from when a worker should drive it
    orders       BLOB,              -- what was asked of that drive
    held_tokens  INTEGER NOT NULL DEFAULT 0,  -- open reservations, kept only under a quota
    held_cost    INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX runs_by_tenant ON runs (tenant, created);
CREATE INDEX runs_by_user ON runs (tenant, user_id, created) WHERE user_id != '';
CREATE INDEX runs_by_conversation ON runs (tenant, user_id, conversation, key) WHERE conversation IS NOT NULL;
CREATE INDEX runs_by_follows ON runs (follows) WHERE follows IS NOT NULL;
CREATE INDEX runs_by_source ON runs (forked_from) WHERE forked_from IS NOT NULL;
CREATE INDEX runs_in_progress ON runs (tenant) WHERE lease_until IS NOT NULL OR held_tokens > 0;
CREATE INDEX runs_due ON runs (tenant, app, due) WHERE due IS NOT NULL;

-- Digests of the idempotency keys with which runs were asked for.
CREATE TABLE requests (
    id      TEXT PRIMARY KEY,
    content TEXT NOT NULL,
    run     INTEGER NOT NULL
) WITHOUT ROWID;
CREATE INDEX requests_by_run ON requests (run);

CREATE TABLE events (
    run     INTEGER NOT NULL,
    seq     INTEGER NOT NULL,
    tenant  TEXT NOT NULL,
    user_id TEXT NOT NULL,
    body    BLOB NOT NULL,          -- JSON, without the run id and seq
    PRIMARY KEY (run, seq)
);

CREATE TABLE rosters (
    hash   TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    body   BLOB NOT NULL
);

CREATE TABLE blobs (
    tenant  TEXT NOT NULL,
    user_id TEXT NOT NULL,
    hash    TEXT NOT NULL,
    body    BLOB NOT NULL,
    PRIMARY KEY (tenant, user_id, hash)
);

CREATE TABLE blob_uses (
    run     INTEGER NOT NULL,
    tenant  TEXT NOT NULL,
    user_id TEXT NOT NULL,
    hash    TEXT NOT NULL,
    PRIMARY KEY (run, hash)
) WITHOUT ROWID;
CREATE INDEX blob_uses_by_blob ON blob_uses (tenant, user_id, hash);

-- What others want of a run, until its driver has turned it into events.
CREATE TABLE inbox (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    run     INTEGER NOT NULL,
    tenant  TEXT NOT NULL,
    user_id TEXT NOT NULL,
    body    BLOB NOT NULL
);
CREATE INDEX inbox_by_run ON inbox (run);

-- Only the undecided ones. Whoever deletes a row has made the decision.
CREATE TABLE approvals (
    id      TEXT PRIMARY KEY,
    run     INTEGER NOT NULL,
    seq     INTEGER NOT NULL,
    tenant  TEXT NOT NULL,
    user_id TEXT NOT NULL,
    expires REAL
) WITHOUT ROWID;
CREATE INDEX approvals_by_run ON approvals (run);
CREATE INDEX approvals_by_expiry ON approvals (expires) WHERE expires IS NOT NULL;

-- Every version of the catalog's definitions. Those for all tenants have '', and a removal has the body null.
CREATE TABLE definitions (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    app     TEXT NOT NULL,
    tenant  TEXT NOT NULL,
    kind    TEXT NOT NULL,
    name    TEXT NOT NULL,
    version INTEGER NOT NULL,
    body    BLOB NOT NULL,
    time    REAL NOT NULL
);
CREATE INDEX definitions_by_name ON definitions (app, tenant, kind, name, version);

-- A log: the last row for a kind and name says whether that switch is on.
CREATE TABLE switches (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    kind   TEXT NOT NULL,
    name   TEXT NOT NULL,
    is_on  INTEGER NOT NULL,
    reason TEXT NOT NULL,
    time   REAL NOT NULL
);

-- The last minute's runs of the tenants whose rate is limited. Erasing a run does not give its place back.
CREATE TABLE starts (
    tenant TEXT NOT NULL,
    time   REAL NOT NULL
);
CREATE INDEX starts_by_tenant ON starts (tenant, time);

-- One row a model call. It names no user and holds no content, so nothing ever has to change it.
CREATE TABLE ledger (
    tenant             TEXT NOT NULL,
    agent              TEXT NOT NULL,
    model              TEXT NOT NULL,
    input_tokens       INTEGER NOT NULL,
    output_tokens      INTEGER NOT NULL,
    cache_read_tokens  INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    reasoning_tokens   INTEGER NOT NULL,
    cost               INTEGER,
    estimated          INTEGER NOT NULL,
    time               REAL NOT NULL,
    run                INTEGER NOT NULL
);

-- The ledger's sums, so that a quota or an invoice need not read every call.
CREATE TABLE ledger_days (
    tenant             TEXT NOT NULL,
    day                INTEGER NOT NULL,
    agent              TEXT NOT NULL,
    model              TEXT NOT NULL,
    calls              INTEGER NOT NULL,
    input_tokens       INTEGER NOT NULL,
    output_tokens      INTEGER NOT NULL,
    cache_read_tokens  INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    reasoning_tokens   INTEGER NOT NULL,
    cost               INTEGER NOT NULL,
    unpriced_calls     INTEGER NOT NULL,
    estimated_calls    INTEGER NOT NULL,
    shard              INTEGER NOT NULL,  -- so that writers who are at work together seldom want the same row
    PRIMARY KEY (tenant, day, agent, model, shard)
) WITHOUT ROWID;
