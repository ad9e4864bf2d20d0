-- Whose a memory is. '' stands for every agent, every user, or no conversation.
-- No key is ever used twice, so a process can tell what it has not yet cached.
CREATE TABLE memory_scopes (
    key          INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant       TEXT NOT NULL,
    agent        TEXT NOT NULL,
    user_id      TEXT NOT NULL,
    conversation TEXT NOT NULL,
    size         INTEGER NOT NULL DEFAULT 0,
    newest       INTEGER NOT NULL DEFAULT 0,
    UNIQUE (tenant, user_id, conversation, agent)
);

CREATE TABLE memory_files (
    key    INTEGER PRIMARY KEY AUTOINCREMENT,
    tenant TEXT NOT NULL,
    agent  TEXT NOT NULL,
    path   TEXT NOT NULL,
    digest BLOB NOT NULL,  -- empty once a chunk is deleted, so that the file is indexed again
    UNIQUE (tenant, agent, path)
);

CREATE TABLE memories (
    key     INTEGER PRIMARY KEY AUTOINCREMENT,
    id      TEXT NOT NULL UNIQUE,
    tenant  TEXT NOT NULL,
    scope   INTEGER NOT NULL,
    author  TEXT,           -- the user from whom it was learnt, and with whom it is erased
    origin  TEXT,           -- the conversation in which it was learnt, or else the run
    file    INTEGER,        -- only for knowledge
    digest  BLOB,           -- only for a note
    created REAL NOT NULL,
    model   TEXT NOT NULL,  -- what made the vector
    vector  BLOB NOT NULL,  -- of length 1, in little-endian 16-bit floats
    source  TEXT,
    content TEXT NOT NULL
);
CREATE INDEX memories_by_tenant ON memories (tenant, key);
CREATE INDEX memories_by_scope ON memories (scope);
CREATE INDEX memories_by_author ON memories (tenant, author) WHERE author IS NOT NULL;
CREATE INDEX memories_by_file ON memories (file) WHERE file IS NOT NULL;
CREATE UNIQUE INDEX memories_by_digest ON memories (scope, digest) WHERE digest IS NOT NULL;
