-- The lock table as a queue: a row for each request, waiting or holding.
DO $$
DECLARE
    v_path text := current_setting('search_path');
    v_top bigint := date_part('epoch', clock_timestamp()) * 1000000;
    v_carries boolean;
    v_new_counter boolean;
BEGIN
    PERFORM set_config('search_path', format('%I, pg_temp', current_schema()), true); -- drop nothing of another schema

    -- The tables of migrations 1 to 5 are locked, which waits for every open guard
    -- and write, and are carried over and dropped in this same transaction.
    v_carries := EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = to_regclass('sqllock_locks') AND attname = 'holder');
    IF v_carries THEN
        LOOP
            BEGIN
                LOCK TABLE sqllock_locks, sqllock_guards, sqllock_waiters, sqllock_holders;
                EXIT;
            EXCEPTION WHEN deadlock_detected THEN
            END;
        END LOOP;
        IF current_setting('transaction_isolation') IN ('repeatable read', 'serializable') AND pg_relation_size('sqllock_locks') > 0 THEN
            RAISE 'sqllock: run this migration under READ COMMITTED, since an older snapshot could miss a holder';
        END IF;
        ALTER TABLE sqllock_locks RENAME TO sqllock_locks_old;
    END IF;

    v_new_counter := to_regclass('sqllock_tokens') IS NULL;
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
    CREATE INDEX IF NOT EXISTS sqllock_endings_ended_at ON sqllock_endings (ended_at);

    IF v_carries THEN
        INSERT INTO sqllock_ticks AS t (name, tick) SELECT name, last_tick FROM sqllock_locks_old WHERE last_tick IS NOT NULL
        ON CONFLICT (name) DO UPDATE SET tick = greatest(t.tick, excluded.tick);

        -- A hold keeps its id and its token, and the name until its lease ends.
        WITH held AS (
            SELECT *, holder ~ '^(group:|readers-|permits-)' AS grouped, state ->> 'revoked' = holder AS revoked
            FROM sqllock_locks_old WHERE holder <> '' AND expires_at > now()
        ), holds (name, id, owner, mode, token, revoked, since, expires_at) AS (
            SELECT name, holder, owner, 0, token, revoked, acquired_at, expires_at FROM held WHERE NOT grouped
            UNION ALL
            SELECT l.name, m.id, m.owner, coalesce((l.state ->> 'limit')::integer, -1), m.token, m.revoked,
                timestamptz 'epoch' + m.acquired * interval '1 microsecond', timestamptz 'epoch' + m.expires * interval '1 microsecond'
            FROM held l, json_to_recordset(l.state -> 'holders') AS m (id text, owner text, token bigint, acquired bigint, expires bigint, revoked boolean)
            WHERE l.holder LIKE 'group:%'
            UNION ALL
            SELECT l.name, m.id, m.owner, coalesce(substring(l.holder FROM '^permits-([0-9]+)')::integer, -1), m.token, m.revoked OR l.revoked,
                m.acquired_at, m.expires_at
            FROM held l JOIN sqllock_holders m ON m.name = l.name AND m.group_id = l.holder WHERE m.id <> ''
        )
        INSERT INTO sqllock_locks (name, position, id, owner, mode, token, state, ended, since, expires_at, lease, bound, number)
        SELECT name, row_number() OVER (ORDER BY token, id), id, owner, mode, token, 'granted', CASE WHEN revoked THEN 'revoked' END,
            since, expires_at, '0', 0, row_number() OVER (PARTITION BY name ORDER BY token, id) - 1
        FROM holds WHERE expires_at > now();

        DELETE FROM sqllock_rows WHERE name IN (SELECT name FROM sqllock_locks);
        v_top := greatest(v_top, (SELECT max(token) FROM sqllock_locks_old), (SELECT max(token) FROM sqllock_holders));
    END IF;
    DROP TABLE IF EXISTS sqllock_locks_old, sqllock_guards, sqllock_waiters, sqllock_holders;

    -- The counter starts above every token. One that is in use is left to the routines.
    IF v_carries OR v_new_counter THEN
        PERFORM setval('sqllock_tokens', greatest(v_top, nextval('sqllock_tokens'), (SELECT max(token) FROM sqllock_locks)));
    END IF;
    PERFORM set_config('search_path', v_path, true);
END $$;
