-- The lock table as a queue: a row for each request, waiting or holding. Times
-- and leases are in microseconds, the times since the Unix epoch.
SAVEPOINT sqllock_queue;
ALTER TABLE sqllock_locks RENAME TO sqllock_locks_old;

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
CREATE INDEX IF NOT EXISTS sqllock_endings_ended_at ON sqllock_endings (ended_at);

-- The old table is that of migration 1 or, if this file runs twice, the one above.
-- The join with no rows gives it the columns of both, with NULL in those that it lacks.
CREATE VIEW sqllock_old AS SELECT * FROM sqllock_locks_old NATURAL LEFT JOIN (
    SELECT NULL AS holder, NULL AS acquired_at, NULL AS last_tick, NULL AS position, NULL AS id, NULL AS mode,
        NULL AS ended, NULL AS since, NULL AS heartbeat, NULL AS lease, NULL AS under WHERE 0);

INSERT INTO sqllock_locks (name, position, id, owner, mode, token, state, ended, since, expires_at, heartbeat, lease, under)
SELECT name, position, id, owner, mode, token, state, ended, since, expires_at, heartbeat, lease, under FROM sqllock_old WHERE position IS NOT NULL;

-- A hold keeps its id and its token, and the name until its lease ends.
WITH held AS (
    SELECT name, holder, owner, token, acquired_at, expires_at, iif(json_valid(state), state, NULL) AS state FROM sqllock_old WHERE holder <> ''
), holds (name, id, owner, mode, token, revoked, since, expires_at) AS (
    SELECT name, holder, owner, 0, token, state ->> 'revoked' = holder, acquired_at, expires_at FROM held WHERE holder NOT LIKE 'group:%'
    UNION ALL
    SELECT l.name, m.value ->> 'id', m.value ->> 'owner', ifnull(l.state ->> 'limit', -1), m.value ->> 'token', m.value ->> 'revoked',
        m.value ->> 'acquired', m.value ->> 'expires'
    FROM held l, json_each(l.state, '$.holders') m WHERE l.holder LIKE 'group:%'
)
INSERT INTO sqllock_locks (name, position, id, owner, mode, token, state, ended, since, expires_at, lease)
SELECT name, row_number() OVER (ORDER BY token, id), id, owner, mode, token, 'granted', iif(revoked, 'revoked', NULL), since, expires_at, 0
FROM holds WHERE expires_at > unixepoch() * 1000000;

INSERT INTO sqllock_ticks (name, tick) SELECT name, last_tick FROM sqllock_old WHERE last_tick IS NOT NULL
ON CONFLICT DO UPDATE SET tick = max(tick, excluded.tick);

INSERT INTO sqllock_tokens (id, token) SELECT 1, ifnull(max(token), 0) FROM sqllock_old WHERE true
ON CONFLICT DO UPDATE SET token = max(token, excluded.token);

DROP VIEW sqllock_old;
DROP TABLE sqllock_locks_old;
CREATE INDEX IF NOT EXISTS sqllock_locks_unshared ON sqllock_locks (name, position) WHERE mode <> -1;
RELEASE sqllock_queue;
