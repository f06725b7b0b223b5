-- Deletes the dead rows of some names, unless they are locked, and records the
-- holds among them as endings. v_now is older than the snapshot, so a beat that
-- was answered before its deadline is seen. A guard that has outlived its lock
-- by a lease has its session ended.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_expire_v1(p_names JSON, p_report BIGINT) SQL SECURITY INVOKER
BEGIN
    DECLARE v_now DATETIME(6) DEFAULT UTC_TIMESTAMP(6);
    DECLARE v_dead, v_free JSON;
    DECLARE v_i, v_waiters INT DEFAULT 0;
    DECLARE v_overdue BOOL;
    DECLARE v_position BIGINT;
    DECLARE v_outcome VARCHAR(16) CHARACTER SET utf8mb4;
    DECLARE v_answers LONGTEXT CHARACTER SET utf8mb4 DEFAULT ' ';
    DECLARE guarded CURSOR FOR
        SELECT r.i, l.position, GREATEST(l.expires_at, IFNULL(h.beat_at + INTERVAL l.lease MICROSECOND, l.expires_at)) + INTERVAL l.lease MICROSECOND < v_now
        FROM JSON_TABLE(p_names, '$[*]' COLUMNS (i FOR ORDINALITY, name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$')) r
        STRAIGHT_JOIN sqllock_locks l FORCE INDEX (PRIMARY) ON l.name = CAST(r.name AS BINARY) LEFT JOIN sqllock_heartbeats h FORCE INDEX (PRIMARY) ON h.id = l.heartbeat
        WHERE GREATEST(l.expires_at, IFNULL(h.beat_at + INTERVAL l.lease MICROSECOND, l.expires_at)) < v_now AND l.state <> 'waiting';
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK AND NO CHAIN NO RELEASE; RESIGNAL; END;

    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    START TRANSACTION;
    -- The heartbeats are read here, since a locking read would hold up their beats.
    SELECT JSON_ARRAYAGG(JSON_OBJECT('position', l.position, 'version', l.version, 'id', CONVERT(l.id USING utf8mb4),
        'ago', TIMESTAMPDIFF(MICROSECOND, GREATEST(l.expires_at, IFNULL(h.beat_at + INTERVAL l.lease MICROSECOND, l.expires_at)), v_now),
        'held', IF(l.state = 'granted' OR l.state = 'eager' AND (
            SELECT 1 FROM sqllock_locks a FORCE INDEX (PRIMARY) WHERE a.name = l.name AND a.position < l.position LIMIT 1) IS NULL, 1, 0)))
    INTO v_dead FROM JSON_TABLE(p_names, '$[*]' COLUMNS (name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$')) r
    STRAIGHT_JOIN sqllock_locks l FORCE INDEX (PRIMARY) ON l.name = CAST(r.name AS BINARY) LEFT JOIN sqllock_heartbeats h FORCE INDEX (PRIMARY) ON h.id = l.heartbeat
    WHERE GREATEST(l.expires_at, IFNULL(h.beat_at + INTERVAL l.lease MICROSECOND, l.expires_at)) < v_now;

    IF v_dead IS NOT NULL THEN
        SELECT JSON_ARRAYAGG(JSON_OBJECT('position', d.position, 'version', d.version, 'id', d.id, 'ago', d.ago, 'held', d.held)), IFNULL(SUM(NOT d.held), 0)
        INTO v_free, v_waiters FROM JSON_TABLE(v_dead, '$[*]' COLUMNS (position BIGINT PATH '$.position', version INT PATH '$.version',
            id VARCHAR(64) CHARACTER SET utf8mb4 PATH '$.id', ago BIGINT PATH '$.ago', held INT PATH '$.held')) d
        STRAIGHT_JOIN sqllock_locks l FORCE INDEX (guard) ON l.position = d.position AND l.version = d.version AND l.id = CAST(d.id AS BINARY)
        WHERE l.expires_at < v_now FOR UPDATE /*!80000 OF l */ SKIP LOCKED;
    END IF;
    IF v_free IS NOT NULL THEN
        INSERT IGNORE INTO sqllock_endings (name, token, owner, since, ended_at, reason, report)
        SELECT l.name, IFNULL(l.token, l.position), l.owner, l.since, v_now - INTERVAL d.ago MICROSECOND, IFNULL(l.ended, 'expired'), p_report
        FROM JSON_TABLE(v_free, '$[*]' COLUMNS (position BIGINT PATH '$.position', version INT PATH '$.version',
            id VARCHAR(64) CHARACTER SET utf8mb4 PATH '$.id', ago BIGINT PATH '$.ago', held INT PATH '$.held')) d
        STRAIGHT_JOIN sqllock_locks l FORCE INDEX (guard) ON l.position = d.position AND l.version = d.version AND l.id = CAST(d.id AS BINARY)
        WHERE d.held AND IFNULL(l.ended, 'revoked') = 'revoked';
        DELETE /*+ SET_VAR(sql_safe_updates = OFF) */ l FROM JSON_TABLE(v_free, '$[*]' COLUMNS (position BIGINT PATH '$.position', version INT PATH '$.version', id VARCHAR(64) CHARACTER SET utf8mb4 PATH '$.id')) d
        STRAIGHT_JOIN sqllock_locks l FORCE INDEX (guard) ON l.position = d.position AND l.version = d.version AND l.id = CAST(d.id AS BINARY);
    END IF;
    COMMIT AND NO CHAIN NO RELEASE;

    IF JSON_LENGTH(v_dead) > IFNULL(JSON_LENGTH(v_free), 0) THEN
        OPEN guarded;
        request: LOOP
            SET v_i = NULL, v_outcome = 'locked';
            FETCH guarded INTO v_i, v_position, v_overdue;
            IF v_i IS NULL THEN
                LEAVE request;
            ELSEIF v_overdue THEN
                CALL sqllock_end_guards_v1(v_position, v_outcome);
            END IF;
            SET v_answers = CONCAT(v_answers, ',', JSON_OBJECT('i', v_i + 0, 'outcome', v_outcome));
        END LOOP;
    END IF;
    SELECT CAST(CONCAT('[', JSON_OBJECT('outcome', 'done', 'deleted', IFNULL(JSON_LENGTH(v_free), 0), 'waiters', v_waiters + 0), v_answers, ']') AS BINARY);
END;
