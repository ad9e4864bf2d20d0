-- A schedule of the file has only its state here: no body and no user. Times are the app's clock's, but for held_until.
CREATE TABLE schedules (
    id         TEXT PRIMARY KEY,
    app        TEXT NOT NULL,
    tenant     TEXT NOT NULL,
    user_id    TEXT NOT NULL,
    name       TEXT NOT NULL,
    source     TEXT NOT NULL,     -- file, operator or tenant
    body       BLOB,
    seat       INTEGER,           -- one of the few that a tenant has for its own
    edition    TEXT,              -- whose workers fire it: '' for any, null for none
    timing     TEXT NOT NULL,     -- the expression and zone that next_tick came from
    paused     INTEGER NOT NULL,
    next_tick  REAL,              -- the first that is not yet in the history
    planned    REAL NOT NULL,     -- when that was worked out
    due        REAL,              -- from when a worker should look at it
    behind     TEXT,              -- the run for whose end a tick waits
    held_by    TEXT,
    held_until REAL NOT NULL DEFAULT 0
);
CREATE UNIQUE INDEX schedules_of_operator ON schedules (app, tenant, name) WHERE source != 'tenant';
CREATE UNIQUE INDEX schedules_of_tenant ON schedules (app, tenant, user_id, name) WHERE source = 'tenant';
CREATE UNIQUE INDEX schedules_by_seat ON schedules (app, tenant, seat) WHERE seat IS NOT NULL;
CREATE INDEX schedules_by_tenant ON schedules (tenant, id);
CREATE INDEX schedules_due ON schedules (app, edition, due);
CREATE INDEX schedules_planned ON schedules (app, edition, planned);
CREATE INDEX schedules_behind ON schedules (app, edition, behind) WHERE behind IS NOT NULL;

-- The history. A tick is here, as pending, before its run is asked for.
CREATE TABLE schedule_ticks (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    schedule TEXT NOT NULL,
    tenant   TEXT NOT NULL,
    user_id  TEXT NOT NULL,
    request  TEXT NOT NULL UNIQUE,  -- its run's idempotency key
    kind     TEXT NOT NULL,         -- cron, catch_up or manual
    time     REAL NOT NULL,
    since    REAL NOT NULL,         -- from when it has been free to start
    outcome  TEXT NOT NULL,
    reason   TEXT,
    detail   TEXT,
    through  REAL,                  -- the last of the missed ticks that this row stands for
    retry    REAL,
    run      TEXT
);
CREATE INDEX schedule_ticks_by_schedule ON schedule_ticks (schedule, id);
CREATE INDEX schedule_ticks_by_owner ON schedule_ticks (tenant, user_id);

-- The workers that are alive, each with a digest of the schedules in its file. These times are real.
CREATE TABLE schedule_workers (
    id      TEXT PRIMARY KEY,
    app     TEXT NOT NULL,
    edition TEXT NOT NULL,
    since   REAL NOT NULL,  -- from when that edition has had a worker
    expires REAL NOT NULL
);
