-- The lock table as a queue: a row for each request, waiting or holding. Times
-- and leases are in microseconds, the times since the Unix epoch.
DROP TABLE IF EXISTS sqllock_locks;
CREATE TABLE IF NOT EXISTS sqllock_locks (
    name       TEXT NOT NULL,
    position   INTEGER NOT NULL,
    id         TEXT NOT NULL,
    owner      TEXT NOT NULL,
    mode       INTEGER NOT NULL, -- 0 exclusive, -1 shared, or the number of permits
    token      INTEGER NOT NULL,
    state      TEXT NOT NULL,    -- waiting, eager or granted
    ended      TEXT,             -- revoked or released, while the row stays
    since      INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    heartbeat  INTEGER,          -- if set, the row also lasts a lease past its latest beat
    lease      INTEGER NOT NULL,
    under      TEXT,             -- the locks that cannot end before this wait does
    PRIMARY KEY (name, position)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS sqllock_locks_unshared ON sqllock_locks (name, position) WHERE mode <> -1;

-- Its one row has the last token that was drawn.
CREATE TABLE IF NOT EXISTS sqllock_tokens (
    id    INTEGER PRIMARY KEY CHECK (id = 1),
    token INTEGER NOT NULL
);

CREATE TABLE IF NOT EXISTS sqllock_heartbeats (
    id         INTEGER PRIMARY KEY,
    beat_at    INTEGER NOT NULL,
    expires_at INTEGER NOT NULL -- from then on it keeps no row alive
);

CREATE TABLE IF NOT EXISTS sqllock_ticks (
    name TEXT NOT NULL PRIMARY KEY,
    tick INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE IF NOT EXISTS sqllock_endings (
    name     TEXT NOT NULL,
    token    INTEGER NOT NULL,
    owner    TEXT NOT NULL,
    since    INTEGER NOT NULL,
    ended_at INTEGER NOT NULL,
    reason   TEXT NOT NULL,    -- expired, revoked or forced
    report   INTEGER NOT NULL, -- 0 until a reaper has reported it
    PRIMARY KEY (name, token)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS sqllock_endings_report ON sqllock_endings (report);
