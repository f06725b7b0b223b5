-- One row for each name. Times are microseconds since the Unix epoch.
CREATE TABLE IF NOT EXISTS sqllock_locks (
    name        TEXT NOT NULL PRIMARY KEY,
    holder      TEXT,
    owner       TEXT NOT NULL DEFAULT '',
    token       INTEGER NOT NULL,
    acquired_at INTEGER NOT NULL,
    expires_at  INTEGER NOT NULL,
    version     INTEGER NOT NULL DEFAULT 0,
    last_tick   INTEGER,
    state       TEXT
) WITHOUT ROWID;
