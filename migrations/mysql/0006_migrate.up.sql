-- The lock table as a queue: a row for each request, waiting or holding. The next
-- two migrations call this procedure and drop it. Times are in UTC.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_migrate_v1() SQL SECURITY INVOKER
BEGIN
    DECLARE v_old INT;
    -- What earlier migrations made is moved aside, which ends its use by their
    -- processes, and is dropped below once it has been carried over.
    SELECT COUNT(*) INTO v_old FROM information_schema.columns
    WHERE table_schema = DATABASE() AND table_name = 'sqllock_locks' AND column_name = 'holder';
    IF v_old THEN
        RENAME TABLE sqllock_locks TO sqllock_locks_old;
    END IF;

    -- A guard share-locks a row's entry in the index "guard" and nothing else, so
    -- the row can be edited beside it, but not deleted.
    CREATE TABLE IF NOT EXISTS sqllock_locks (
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
        KEY report (report)
    ) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;

    -- Always empty. A guard inserts a row and deletes it, and the lock on that
    -- key tells which session has the guard, for as long as it does.
    CREATE TABLE IF NOT EXISTS sqllock_sessions (
        position BIGINT NOT NULL,
        session  BIGINT UNSIGNED NOT NULL,
        PRIMARY KEY (position, session)
    ) ENGINE = InnoDB;

    DROP TABLE IF EXISTS sqllock_locks_old, sqllock_guards, sqllock_waiters, sqllock_holders;
END;
