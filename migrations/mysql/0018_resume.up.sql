-- Gives a detached row a new id and token, once no guard has it locked. The rows
-- that wait behind it get new tokens too, so that tokens rise in the order of grants.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_resume_v1(p_heartbeat BIGINT, p_name VARBINARY(512), p_from VARBINARY(64), p_id VARBINARY(64),
    p_owner VARBINARY(1020), p_mode INT, p_lease BIGINT, p_fixed BOOL) SQL SECURITY INVOKER
BEGIN
    DECLARE v_mutex VARCHAR(64) CHARACTER SET utf8mb4 DEFAULT CONCAT('sqllock:', SHA2(CONCAT(CAST(DATABASE() AS BINARY), '/', CAST(p_name AS BINARY)), 224));
    DECLARE v_version, v_free INT DEFAULT 0;
    DECLARE v_position, v_token, v_behind, v_later BIGINT;
    DECLARE v_id VARBINARY(64);
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK AND NO CHAIN NO RELEASE; DO RELEASE_LOCK(v_mutex); RESIGNAL; END;

    SET v_free = GET_LOCK(v_mutex, 1);
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    START TRANSACTION;
    SELECT l.position, l.version, l.id, IFNULL(l.token, l.position) INTO v_position, v_version, v_id, v_token
    FROM sqllock_locks l FORCE INDEX (PRIMARY) LEFT JOIN sqllock_heartbeats h FORCE INDEX (PRIMARY) ON h.id = l.heartbeat
    WHERE l.name = p_name AND l.id IN (p_from, p_id) AND l.mode = p_mode AND l.ended IS NULL
        AND GREATEST(l.expires_at, IFNULL(h.beat_at + INTERVAL l.lease MICROSECOND, l.expires_at)) > UTC_TIMESTAMP(6) LIMIT 1;
    IF v_free THEN
        SELECT COUNT(*) INTO v_free FROM sqllock_locks FORCE INDEX (guard)
        WHERE position = v_position AND version = v_version AND id = v_id AND ended IS NULL FOR UPDATE SKIP LOCKED;
    END IF;

    IF v_free AND v_id = p_from THEN
        CALL sqllock_draw_v1(p_name, v_token);
        SET v_version = v_version - 1, v_behind = v_position;
        waiter: LOOP
            SELECT MIN(position) INTO v_behind FROM sqllock_locks FORCE INDEX (PRIMARY) WHERE name = p_name AND position > v_behind AND state <> 'granted';
            IF v_behind IS NULL THEN
                LEAVE waiter;
            END IF;
            CALL sqllock_draw_v1(p_name, v_later);
            UPDATE sqllock_locks FORCE INDEX (PRIMARY) SET token = v_later WHERE name = p_name AND position = v_behind AND state <> 'granted';
        END LOOP;
    END IF;
    IF v_free THEN
        UPDATE sqllock_locks FORCE INDEX (PRIMARY) SET id = p_id, version = v_version, owner = CONVERT(p_owner USING utf8mb4), token = v_token, since = UTC_TIMESTAMP(6), lease = p_lease,
            expires_at = GREATEST(IF(v_id = p_id, expires_at, UTC_TIMESTAMP(6)), UTC_TIMESTAMP(6) + INTERVAL p_lease MICROSECOND),
            heartbeat = IF(p_fixed, NULL, p_heartbeat)
        WHERE name = p_name AND position = v_position;
    END IF;
    COMMIT AND NO CHAIN NO RELEASE;
    DO RELEASE_LOCK(v_mutex);
    SELECT CAST(JSON_ARRAY(JSON_OBJECT('outcome', IF(v_position IS NULL, 'gone', IF(v_free, 'holds', 'locked')),
        'position', v_position + 0, 'token', v_token + 0, 'version', v_version + 0)) AS BINARY);
END;
