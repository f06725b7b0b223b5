-- The lock table as a queue: a row for each request, waiting or holding. The next
-- two migrations call this procedure and drop it. Times are in UTC.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_migrate_v1() SQL SECURITY INVOKER
BEGIN
    DECLARE v_old, v_open INT;
    DECLARE v_epoch DATETIME(6) DEFAULT TIMESTAMP '1970-01-01 00:00:00';
    DECLARE v_top BIGINT;

    CREATE TABLE IF NOT EXISTS sqllock_heartbeats (
        id         BIGINT NOT NULL PRIMARY KEY,
        beat_at    DATETIME(6) NOT NULL,
        expires_at DATETIME(6) NOT NULL -- from then on it keeps no row alive
    ) ENGINE = InnoDB;

    CREATE TABLE IF NOT EXISTS sqllock_ticks (
        name VARBINARY(512) NOT NULL PRIMARY KEY,
        tick DATETIME(6) NOT NULL
    ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

    CREATE TABLE IF NOT EXISTS sqllock_endings (
        name     VARBINARY(512) NOT NULL,
        token    BIGINT NOT NULL,
        owner    VARCHAR(255) CHARACTER SET utf8mb4 NOT NULL,
        since    DATETIME(6) NOT NULL,
        ended_at DATETIME(6) NOT NULL,
        reason   VARCHAR(8) CHARACTER SET utf8mb4 NOT NULL, -- expired, revoked or forced
        report   BIGINT NOT NULL,                         -- 0 until a reaper has reported it
        PRIMARY KEY (name, token),
        KEY report (report),
        KEY ended_at (ended_at)
    ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

    -- Always empty. A guard inserts a row and deletes it, and the lock on that
    -- key tells which session has the guard, for as long as it does.
    CREATE TABLE IF NOT EXISTS sqllock_sessions (
        position BIGINT NOT NULL,
        session  BIGINT UNSIGNED NOT NULL,
        PRIMARY KEY (position, session)
    ) ENGINE = InnoDB;

    -- Each step commits, so each leaves a state that is safe and that a second call
    -- finishes. The name sqllock_locks is never free for migration 1 to take again.
    SELECT COUNT(*) INTO v_old FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = 'sqllock_locks' AND column_name = 'holder';
    IF v_old THEN
        -- Renaming a column waits for the writes under way, and fails all later ones.
        SELECT COUNT(*) INTO v_open FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = 'sqllock_locks' AND column_name = 'name';
        IF v_open THEN
            ALTER TABLE sqllock_locks RENAME COLUMN name TO old_name, RENAME COLUMN expires_at TO old_expires_at;
        END IF;
        SELECT COUNT(*) INTO v_open FROM information_schema.columns WHERE table_schema = DATABASE() AND table_name = 'sqllock_holders' AND column_name = 'name';
        IF v_open THEN
            ALTER TABLE sqllock_holders RENAME COLUMN name TO old_name, RENAME COLUMN expires_at TO old_expires_at;
        END IF;
        DROP TABLE IF EXISTS sqllock_guards, sqllock_locks_new, sqllock_locks_old; -- waits for every open guard

        -- A guard share-locks a row's entry in the index "guard" and nothing else, so
        -- the row can be edited beside it, but not deleted.
        CREATE TABLE sqllock_locks_new (
            name       VARBINARY(512) NOT NULL,
            position   BIGINT NOT NULL AUTO_INCREMENT,
            id         VARBINARY(64) NOT NULL,
            version    INT NOT NULL DEFAULT 0,     -- falls, so that a new entry of "guard" lands in the row's own gap
            owner      VARCHAR(255) CHARACTER SET utf8mb4 NOT NULL,
            mode       INT NOT NULL,               -- 0 exclusive, -1 shared, or the number of permits
            token      BIGINT,                     -- if NULL, the position
            state      VARCHAR(8) CHARACTER SET utf8mb4 NOT NULL, -- waiting, eager or granted
            ended      VARCHAR(8) CHARACTER SET utf8mb4,          -- revoked, forced or released, while the row stays
            since      DATETIME(6) NOT NULL,
            expires_at DATETIME(6) NOT NULL,
            heartbeat  BIGINT,                     -- if set, the row also lasts a lease past its latest beat
            lease      BIGINT NOT NULL,            -- in microseconds
            bound      BIGINT,                     -- no row that counts against this one has a lower position; if NULL, the position
            number     BIGINT NOT NULL DEFAULT 0,  -- one more than that of the row ahead
            under      MEDIUMTEXT CHARACTER SET utf8mb4, -- the locks that cannot end before this wait does
            PRIMARY KEY (name, position),
            UNIQUE KEY guard (position, version, id)
        ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

        INSERT INTO sqllock_ticks (name, tick) SELECT old_name, last_tick FROM sqllock_locks WHERE last_tick IS NOT NULL
        ON DUPLICATE KEY UPDATE tick = GREATEST(tick, last_tick);

        -- A hold keeps its id and its token, and the name until its lease ends.
        INSERT INTO sqllock_locks_new (name, position, id, owner, mode, token, state, ended, since, expires_at, lease, bound, number)
        SELECT name, ROW_NUMBER() OVER (ORDER BY token, id), id, owner, mode, token, 'granted', IF(revoked, 'revoked', NULL),
            since, expires_at, 0, 0, ROW_NUMBER() OVER (PARTITION BY name ORDER BY token, id) - 1
        FROM (
            SELECT old_name AS name, holder AS id, CAST(owner AS BINARY) AS owner, 0 AS mode, token,
                CAST(JSON_UNQUOTE(JSON_EXTRACT(state, '$.revoked')) AS BINARY) = holder AS revoked, acquired_at AS since, old_expires_at AS expires_at
            FROM sqllock_locks WHERE LENGTH(holder) > 0 AND holder NOT LIKE 'group:%' AND holder NOT LIKE 'readers-%' AND holder NOT LIKE 'permits-%'
            UNION ALL
            SELECT l.old_name, CAST(m.id AS BINARY), CAST(m.owner AS BINARY), IFNULL(CAST(JSON_EXTRACT(l.state, '$.limit') AS SIGNED), -1), m.token, m.revoked,
                v_epoch + INTERVAL m.acquired MICROSECOND, v_epoch + INTERVAL m.expires MICROSECOND
            FROM sqllock_locks l, JSON_TABLE(l.state, '$.holders[*]' COLUMNS (id VARCHAR(64) CHARACTER SET utf8mb4 PATH '$.id',
                owner VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.owner', token BIGINT PATH '$.token', acquired BIGINT PATH '$.acquired',
                expires BIGINT PATH '$.expires', revoked INT EXISTS PATH '$.revoked')) m
            WHERE l.holder LIKE 'group:%' AND l.old_expires_at > UTC_TIMESTAMP(6)
            UNION ALL
            SELECT l.old_name, m.id, m.owner, IF(l.holder LIKE 'permits-%', CAST(SUBSTRING_INDEX(SUBSTRING(l.holder, 9), '-', 1) AS SIGNED), -1), m.token,
                m.revoked OR CAST(JSON_UNQUOTE(JSON_EXTRACT(l.state, '$.revoked')) AS BINARY) = l.holder, m.acquired_at, m.old_expires_at
            FROM sqllock_locks l JOIN sqllock_holders m ON m.old_name = l.old_name AND m.group_id = l.holder
            WHERE LENGTH(m.id) > 0 AND l.old_expires_at > UTC_TIMESTAMP(6)
        ) holds WHERE expires_at > UTC_TIMESTAMP(6);
        DELETE w FROM sqllock_locks_new l STRAIGHT_JOIN sqllock_rows w FORCE INDEX (PRIMARY) ON w.name = l.name;

        -- A row that comes and goes starts the counter above every token.
        SELECT GREATEST(TIMESTAMPDIFF(MICROSECOND, v_epoch, UTC_TIMESTAMP(6)),
            (SELECT IFNULL(MAX(token), 0) FROM sqllock_locks), (SELECT IFNULL(MAX(token), 0) FROM sqllock_holders)) INTO v_top;
        INSERT INTO sqllock_locks_new (name, position, id, owner, mode, state, since, expires_at, lease)
        VALUES ('draw', v_top, 'draw', 'sqllock', 0, 'waiting', v_epoch, v_epoch, 0);
        DELETE FROM sqllock_locks_new WHERE name = 'draw' AND position = v_top;

        RENAME TABLE sqllock_locks TO sqllock_locks_old, sqllock_locks_new TO sqllock_locks;
    END IF;
    DROP TABLE IF EXISTS sqllock_locks_old, sqllock_guards, sqllock_waiters, sqllock_holders;
END;
