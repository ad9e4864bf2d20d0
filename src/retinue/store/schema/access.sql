-- Only a key's hash is kept. The operator's keys have the tenant ''.
CREATE TABLE api_keys (
    id      TEXT PRIMARY KEY,
    app     TEXT NOT NULL,
    tenant  TEXT NOT NULL,
    user_id TEXT NOT NULL,
    hash    TEXT NOT NULL UNIQUE,
    body    BLOB NOT NULL
);
CREATE INDEX api_keys_by_tenant ON api_keys (tenant, id);

-- `tenant` is whom an action was about. `user_id` is who did it, if anybody was named, and erasure blanks it.
CREATE TABLE audit (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    app     TEXT NOT NULL,
    tenant  TEXT NOT NULL,
    user_id TEXT NOT NULL,
    actor   TEXT NOT NULL,
    action  TEXT NOT NULL,
    subject TEXT NOT NULL,
    time    REAL NOT NULL
);
CREATE INDEX audit_by_tenant ON audit (tenant, id);
CREATE INDEX audit_by_action ON audit (action, id);

-- A key that is replaced gets a new id, which is how other processes notice.
CREATE TABLE provider_keys (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    app      TEXT NOT NULL,
    tenant   TEXT NOT NULL,
    provider TEXT NOT NULL,
    sealed   BLOB NOT NULL,
    hint     TEXT NOT NULL,
    time     REAL NOT NULL,
    UNIQUE (tenant, app, provider)
);

-- The console's sign-ins, and the one-time links that lead to one, by their tokens' hashes.
CREATE TABLE sessions (
    hash    TEXT PRIMARY KEY,
    key_id  TEXT NOT NULL,
    expires REAL NOT NULL
);
