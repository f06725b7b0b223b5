-- The lock table as a queue: a row for each request, waiting or holding.
DO $$
BEGIN
    -- What earlier migrations made is moved aside, which ends its use by their
    -- processes, and is dropped below once it has been carried over.
    IF EXISTS (SELECT FROM information_schema.columns
        WHERE table_schema = current_schema() AND table_name = 'sqllock_locks' AND column_name = 'holder') THEN
        ALTER TABLE sqllock_locks RENAME TO sqllock_locks_old;
    END IF;

    CREATE SEQUENCE IF NOT EXISTS sqllock_tokens;

    CREATE TABLE IF NOT EXISTS sqllock_locks (
        name       text COLLATE "C" NOT NULL,
        position   bigint NOT NULL,
        id         text COLLATE "C" NOT NULL,
        owner      text NOT NULL,
        mode       integer NOT NULL,  -- 0 exclusive, -1 shared, or the number of permits
        token      bigint NOT NULL,
        state      text NOT NULL,     -- waiting, eager or granted
        ended      text,              -- revoked, forced or released, while the row stays
        since      timestamptz NOT NULL,
        expires_at timestamptz NOT NULL,
        heartbeat  bigint,            -- if set, the row also lasts a lease past its latest beat
        lease      interval NOT NULL,
        bound      bigint NOT NULL,   -- no row that counts against this one has a lower position
        number     bigint NOT NULL,   -- one more than that of the row ahead
        under      text,              -- the locks that cannot end before this wait does
        CONSTRAINT sqllock_locks_key PRIMARY KEY (name, position)
    ) WITH (autovacuum_vacuum_scale_factor = 0.02, vacuum_truncate = false);

    CREATE TABLE IF NOT EXISTS sqllock_heartbeats (
        id         bigint PRIMARY KEY,
        beat_at    timestamptz NOT NULL,
        expires_at timestamptz NOT NULL  -- from then on it keeps no row alive
    ) WITH (fillfactor = 50);

    CREATE TABLE IF NOT EXISTS sqllock_ticks (
        name text COLLATE "C" PRIMARY KEY,
        tick timestamptz NOT NULL
    );

    CREATE TABLE IF NOT EXISTS sqllock_endings (
        name     text COLLATE "C" NOT NULL,
        token    bigint NOT NULL,
        owner    text NOT NULL,
        since    timestamptz NOT NULL,
        ended_at timestamptz NOT NULL,
        reason   text NOT NULL,    -- expired, revoked or forced
        report   bigint NOT NULL,  -- 0 until a reaper has reported it
        PRIMARY KEY (name, token)
    );
    CREATE INDEX IF NOT EXISTS sqllock_endings_report ON sqllock_endings (report);

    DROP TABLE IF EXISTS sqllock_locks_old, sqllock_guards, sqllock_waiters, sqllock_holders;
END $$;
