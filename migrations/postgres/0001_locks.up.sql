-- One row for each name. No index covers a column that changes, and each page
-- keeps room, so that updates stay on their page.
CREATE TABLE IF NOT EXISTS sqllock_locks (
    name        text COLLATE "C" PRIMARY KEY,
    holder      text,
    owner       text NOT NULL DEFAULT '',
    token       bigint NOT NULL,
    acquired_at timestamptz NOT NULL,
    expires_at  timestamptz NOT NULL,
    version     bigint NOT NULL DEFAULT 0,
    last_tick   timestamptz,
    state       json
) WITH (fillfactor = 70);
