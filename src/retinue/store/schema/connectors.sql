-- The operator's have the tenant ''. A token is kept as its hash, and any other secret is sealed by the vault.
CREATE TABLE connectors (
    id          TEXT PRIMARY KEY,
    app         TEXT NOT NULL,
    tenant      TEXT NOT NULL,
    user_id     TEXT NOT NULL,
    name        TEXT NOT NULL,
    kind        TEXT NOT NULL,
    events      TEXT,           -- for an outbound one, the types that it is sent, each between spaces
    disabled    TEXT,           -- why
    body        BLOB NOT NULL,
    secret      BLOB NOT NULL,
    old_secret  BLOB,
    grace_until REAL,
    UNIQUE (tenant, app, name)
);
CREATE INDEX connectors_listening ON connectors (tenant) WHERE events IS NOT NULL AND disabled IS NULL;

-- The outbox, and its history. A row points at its event and copies none of it.
CREATE TABLE deliveries (
    connector TEXT NOT NULL,
    id        TEXT NOT NULL,
    run       INTEGER NOT NULL,
    seq       INTEGER NOT NULL,
    tenant    TEXT NOT NULL,
    user_id   TEXT NOT NULL,
    type      TEXT NOT NULL,
    status    TEXT NOT NULL DEFAULT 'pending',
    attempts  INTEGER NOT NULL DEFAULT 0,
    due       REAL,             -- the next attempt, or while one is made, the end of its claim
    updated   REAL NOT NULL,
    response  INTEGER,
    error     TEXT,
    PRIMARY KEY (connector, id)
) WITHOUT ROWID;
CREATE INDEX deliveries_due ON deliveries (connector, due) WHERE due IS NOT NULL;
CREATE INDEX deliveries_by_run ON deliveries (run);
CREATE INDEX deliveries_by_age ON deliveries (updated);
