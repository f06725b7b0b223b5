-- Changes rows that are alive, in a way that passes a guard. The action is:
--   confirm  a request that has seen itself hold gets its full lease
--   fix      the same, and no heartbeat renews it
--   extend   it lasts at least the span
--   keep     it lasts exactly the span, and counts as released
--   detach   it lasts exactly the span
--   revoke   its holder is told to stop
--   under    it says under which locks it waits
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_edit_v1(p_rows JSON) SQL SECURITY INVOKER
BEGIN
    DECLARE v_i, v_mode, v_version, v_found INT;
    DECLARE v_holds, v_confirms BOOL;
    DECLARE v_position, v_token, v_span, v_bound, v_heartbeat, v_lease, v_unused BIGINT;
    DECLARE v_expires DATETIME(6);
    DECLARE v_name VARBINARY(512);
    DECLARE v_id VARBINARY(64);
    DECLARE v_holder VARCHAR(255) CHARACTER SET utf8mb4;
    DECLARE v_action, v_state, v_ended, v_outcome VARCHAR(16) CHARACTER SET utf8mb4;
    DECLARE v_answers LONGTEXT CHARACTER SET utf8mb4 DEFAULT ' ';
    DECLARE requests CURSOR FOR
        SELECT r.i, r.name, r.position, r.id, r.token, r.action, IFNULL(r.span, 0)
        FROM JSON_TABLE(p_rows, '$[*]' COLUMNS (i FOR ORDINALITY, name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$.name', position BIGINT PATH '$.position',
            id VARCHAR(64) CHARACTER SET utf8mb4 PATH '$.id', token BIGINT PATH '$.token', action VARCHAR(16) CHARACTER SET utf8mb4 PATH '$.action', span BIGINT PATH '$.span')) r;
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK AND NO CHAIN NO RELEASE; RESIGNAL; END;

    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    START TRANSACTION;
    OPEN requests;
    request: LOOP
        SET v_i = NULL, v_state = NULL, v_holds = TRUE;
        FETCH requests INTO v_i, v_name, v_position, v_id, v_token, v_action, v_span;
        IF v_i IS NULL THEN
            LEAVE request;
        END IF;
        SELECT state, ended, mode, IFNULL(bound, position), version, IFNULL(token, position), heartbeat, lease, expires_at
        INTO v_state, v_ended, v_mode, v_bound, v_version, v_token, v_heartbeat, v_lease, v_expires FROM sqllock_locks FORCE INDEX (PRIMARY)
        WHERE name = v_name AND position = v_position AND COALESCE(id = v_id, IFNULL(token, position) = v_token, TRUE) FOR UPDATE SKIP LOCKED;
        SET v_confirms = v_action IN ('confirm', 'fix');
        IF v_confirms AND v_state <> 'granted' THEN
            CALL sqllock_rule_v1(v_name, v_mode, v_bound, v_position, v_holds, v_unused, v_unused, v_holder, v_unused);
        END IF;
        IF v_state IS NOT NULL AND v_expires < UTC_TIMESTAMP(6) THEN
            SELECT beat_at + INTERVAL v_lease MICROSECOND INTO v_expires FROM sqllock_heartbeats WHERE id = v_heartbeat;
        END IF;

        IF v_state IS NULL THEN
            SELECT COUNT(*) INTO v_found FROM sqllock_locks FORCE INDEX (PRIMARY)
            WHERE name = v_name AND position = v_position AND COALESCE(id = v_id, IFNULL(token, position) = v_token, TRUE);
            SELECT IF(v_found, 'locked', IFNULL(MIN(reason), 'gone')) INTO v_outcome FROM sqllock_endings WHERE name = v_name AND token = v_token;
        ELSEIF v_ended = 'forced' OR v_ended = 'revoked' AND v_action <> 'revoke' OR v_ended = 'released' AND v_action NOT IN ('keep', 'revoke') THEN
            SET v_outcome = v_ended;
        ELSEIF v_expires < UTC_TIMESTAMP(6) THEN
            SET v_outcome = 'expired';
        ELSEIF NOT v_holds THEN
            SET v_outcome = 'waits'; -- a crash has undone a release
        ELSE
            -- An eager row may have a guard by now, so its version stays.
            SET v_outcome = 'done', v_version = v_version - (v_confirms AND v_state = 'waiting');
            UPDATE sqllock_locks FORCE INDEX (PRIMARY) SET version = v_version, state = IF(v_confirms, 'granted', state), lease = IF(v_confirms, v_span, lease),
                since = IF(v_confirms AND v_state <> 'granted', UTC_TIMESTAMP(6), since),
                under = IF(v_action = 'under', JSON_UNQUOTE(JSON_EXTRACT(p_rows, CONCAT('$[', v_i - 1, '].under'))), IF(v_confirms, NULL, under)),
                expires_at = CASE WHEN v_action IN ('keep', 'detach') THEN UTC_TIMESTAMP(6) + INTERVAL v_span MICROSECOND
                    WHEN v_span > 0 THEN GREATEST(expires_at, UTC_TIMESTAMP(6) + INTERVAL v_span MICROSECOND) ELSE expires_at END,
                heartbeat = IF(v_action IN ('fix', 'keep', 'detach'), NULL, heartbeat),
                ended = CASE v_action WHEN 'keep' THEN 'released' WHEN 'revoke' THEN 'revoked' END
            WHERE name = v_name AND position = v_position;
        END IF;
        SET v_answers = CONCAT(v_answers, ',', JSON_OBJECT('i', v_i + 0, 'outcome', v_outcome, 'token', v_token + 0, 'version', v_version + 0));
    END LOOP;
    COMMIT AND NO CHAIN NO RELEASE;
    SELECT CAST(CONCAT('[', SUBSTRING(v_answers, 3), ']') AS BINARY);
END;
