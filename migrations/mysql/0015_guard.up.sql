-- Runs in the application's transaction. It share-locks the rows, so that they
-- stay ahead until it ends, and checks that its snapshot is from after their
-- grant, so that it has every earlier holder's writes. It answers only for a
-- failure, and then rolls back, since a miss locks a gap. With p_release, the
-- commit is also the release, and the answer is "done". A p_tick is recorded
-- for the first name.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_guard_v1(p_rows JSON, p_release BOOL, p_tick BIGINT) SQL SECURITY INVOKER
BEGIN
    DECLARE v_count INT DEFAULT JSON_LENGTH(p_rows);
    DECLARE v_i, v_version, v_seen, v_stands INT;
    DECLARE v_position, v_token, v_first BIGINT;
    DECLARE v_name VARBINARY(512);
    DECLARE v_id VARBINARY(64);
    DECLARE v_outcome VARCHAR(16) CHARACTER SET utf8mb4;
    DECLARE requests CURSOR FOR
        SELECT r.i, r.name, r.position, IFNULL(r.version, 0), r.id, r.token, r.first
        FROM JSON_TABLE(p_rows, '$[*]' COLUMNS (i FOR ORDINALITY, name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$.name', position BIGINT PATH '$.position',
            version INT PATH '$.version', id VARCHAR(64) CHARACTER SET utf8mb4 PATH '$.id', token BIGINT PATH '$.token', first BIGINT PATH '$.first')) r;
    DECLARE CONTINUE HANDLER FOR NOT FOUND, 1792 BEGIN END; -- 1792: a read-only transaction can leave no trace
    -- Outside a transaction a savepoint is gone at once, as a lock would be.
    DECLARE EXIT HANDLER FOR 1305 SELECT CAST('[{"outcome": "no_transaction"}]' AS BINARY);
    SAVEPOINT sqllock_guard;
    RELEASE SAVEPOINT sqllock_guard;

    IF v_count > 1 THEN
        OPEN requests;
    END IF;
    request: LOOP
        SET v_i = NULL;
        IF v_count > 1 THEN
            FETCH requests INTO v_i, v_name, v_position, v_version, v_id, v_token, v_first;
        ELSEIF v_name IS NULL THEN
            SET v_i = 1, v_name = JSON_UNQUOTE(JSON_EXTRACT(p_rows, '$[0].name')), v_position = JSON_EXTRACT(p_rows, '$[0].position'),
                v_version = IFNULL(JSON_EXTRACT(p_rows, '$[0].version'), 0), v_id = JSON_UNQUOTE(JSON_EXTRACT(p_rows, '$[0].id')),
                v_token = JSON_EXTRACT(p_rows, '$[0].token'), v_first = JSON_EXTRACT(p_rows, '$[0].first');
        END IF;
        IF v_i IS NULL THEN
            LEAVE request;
        END IF;
        SELECT COUNT(*) INTO v_stands FROM sqllock_locks FORCE INDEX (guard) WHERE position = v_position AND version = v_version AND id = v_id LOCK IN SHARE MODE;
        -- A grant that was written has its version. An eager one has only the rule.
        SELECT COUNT(*) INTO v_seen FROM sqllock_locks FORCE INDEX (guard) WHERE position = v_position AND version = v_version AND id = v_id;
        IF v_seen AND v_first IS NOT NULL THEN
            SELECT COUNT(*) = 0 INTO v_seen FROM sqllock_locks FORCE INDEX (PRIMARY) WHERE name = v_name AND position >= v_first AND position < v_position;
        END IF;
        IF v_stands AND v_seen AND p_release THEN
            BEGIN
                DECLARE EXIT HANDLER FOR 1792 SET p_release = FALSE;
                DELETE FROM sqllock_locks WHERE name = v_name AND position = v_position AND ended IS NULL;
                SET v_stands = ROW_COUNT();
            END;
        END IF;
        IF NOT (v_stands AND v_seen) THEN
            ROLLBACK AND NO CHAIN NO RELEASE;
            SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
            START TRANSACTION READ ONLY; -- so that no later write of the caller commits by itself
            SET v_outcome = IF(v_stands, 'stale', 'gone');
            SELECT ended INTO v_outcome FROM sqllock_locks WHERE name = v_name AND position = v_position AND ended IS NOT NULL;
            SELECT reason INTO v_outcome FROM sqllock_endings WHERE name = v_name AND token = v_token;
            LEAVE request;
        END IF;
        INSERT INTO sqllock_sessions (position, session) VALUES (v_position, CONNECTION_ID());
        DELETE FROM sqllock_sessions WHERE position = v_position AND session = CONNECTION_ID();
    END LOOP;

    IF v_outcome IS NULL AND p_tick <> 0 THEN
        BEGIN
            DECLARE v_tick DATETIME(6) DEFAULT TIMESTAMP '1970-01-01 00:00:00' + INTERVAL p_tick MICROSECOND;
            DECLARE EXIT HANDLER FOR 1792 SET v_outcome = 'read_only';
            INSERT INTO sqllock_ticks (name, tick) VALUES (v_name, v_tick) ON DUPLICATE KEY UPDATE tick = GREATEST(tick, v_tick);
        END;
    END IF;
    SELECT CAST(JSON_ARRAY(JSON_OBJECT('i', v_i + 0, 'outcome', IFNULL(v_outcome, IF(p_release, 'done', NULL)))) AS BINARY);
END;
