-- The rows that Rows and LockTx lock, one for each name in recent use.
CREATE TABLE IF NOT EXISTS sqllock_rows (
    name    text COLLATE "C" PRIMARY KEY,
    used_at timestamptz NOT NULL
) WITH (fillfactor = 70);
