-- Deletes requests, and answers only for those that met something else. A row
-- that a guard has locked stays ahead, marked as over, for sqllock_expire_v1.
-- p_why is released or forced. With p_orphans, only rows of the heartbeat count.
-- p_bell is the position of a bell that this session has, and drops after the
-- commit. Last it looks at p_looks, the caller's own waiters.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_release_v1(p_heartbeat BIGINT, p_why VARCHAR(16) CHARACTER SET utf8mb4, p_orphans BOOL,
    p_rows JSON, p_bell BIGINT, p_looks JSON) SQL SECURITY INVOKER
BEGIN
    DECLARE v_count INT DEFAULT JSON_LENGTH(p_rows);
    DECLARE v_i, v_found, v_version INT DEFAULT -1;
    DECLARE v_position, v_token BIGINT;
    DECLARE v_name VARBINARY(512);
    DECLARE v_id, v_own_id VARBINARY(64);
    DECLARE v_ended, v_outcome VARCHAR(16) CHARACTER SET utf8mb4;
    DECLARE v_answers LONGTEXT CHARACTER SET utf8mb4 DEFAULT ' ';
    DECLARE requests CURSOR FOR
        SELECT r.i, r.name, r.position, r.id, r.token FROM JSON_TABLE(p_rows, '$[*]' COLUMNS (i FOR ORDINALITY, name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$.name',
            position BIGINT PATH '$.position', id VARCHAR(64) CHARACTER SET utf8mb4 PATH '$.id', token BIGINT PATH '$.token')) r;
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK AND NO CHAIN NO RELEASE; RESIGNAL; END;

    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    START TRANSACTION;
    -- As a rule, nothing is in the way of any of the rows.
    IF p_why = 'released' AND NOT p_orphans AND v_count = 1 THEN
        SET v_position = JSON_EXTRACT(p_rows, '$[0].position'), v_version = IFNULL(JSON_EXTRACT(p_rows, '$[0].version'), 0), v_id = JSON_UNQUOTE(JSON_EXTRACT(p_rows, '$[0].id'));
        SELECT 1, name INTO v_found, v_name FROM sqllock_locks FORCE INDEX (guard)
        WHERE position = v_position AND version = v_version AND id = v_id AND ended IS NULL FOR UPDATE SKIP LOCKED;
    ELSEIF p_why = 'released' AND NOT p_orphans THEN
        SELECT COUNT(*) INTO v_found
        FROM JSON_TABLE(p_rows, '$[*]' COLUMNS (position BIGINT PATH '$.position', version INT PATH '$.version', id VARCHAR(64) CHARACTER SET utf8mb4 PATH '$.id')) r
        STRAIGHT_JOIN sqllock_locks l FORCE INDEX (guard) ON l.position = r.position AND l.version = IFNULL(r.version, 0) AND l.id = CAST(r.id AS BINARY)
        WHERE l.ended IS NULL FOR UPDATE /*!80000 OF l */ SKIP LOCKED;
    END IF;

    IF v_found = 1 AND v_count = 1 THEN
        DELETE FROM sqllock_locks WHERE name = v_name AND position = v_position;
    ELSEIF v_found = v_count THEN
        DELETE /*+ SET_VAR(sql_safe_updates = OFF) */ l FROM JSON_TABLE(p_rows, '$[*]' COLUMNS (name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$.name', position BIGINT PATH '$.position')) r
        STRAIGHT_JOIN sqllock_locks l FORCE INDEX (PRIMARY) ON l.name = CAST(r.name AS BINARY) AND l.position = r.position;
    ELSE
        OPEN requests;
        request: LOOP
            SET v_i = NULL, v_own_id = NULL;
            FETCH requests INTO v_i, v_name, v_position, v_id, v_token;
            IF v_i IS NULL THEN
                LEAVE request;
            END IF;
            -- A row is named by its id, or else by its position and perhaps its token.
            IF v_position IS NULL THEN
                SELECT position INTO v_position FROM sqllock_locks FORCE INDEX (PRIMARY) WHERE name = v_name AND id = v_id LIMIT 1;
            END IF;
            SELECT id, version, ended INTO v_own_id, v_version, v_ended FROM sqllock_locks FORCE INDEX (PRIMARY)
            WHERE name = v_name AND position = v_position AND COALESCE(id = v_id, IFNULL(token, position) = v_token, TRUE) AND (NOT p_orphans OR heartbeat = p_heartbeat)
            FOR UPDATE SKIP LOCKED;

            IF v_own_id IS NULL THEN
                SELECT COUNT(*) INTO v_found FROM sqllock_locks FORCE INDEX (PRIMARY)
                WHERE name = v_name AND position = v_position AND COALESCE(id = v_id, IFNULL(token, position) = v_token, TRUE) AND (NOT p_orphans OR heartbeat = p_heartbeat);
                SELECT IF(v_found, 'locked', IFNULL(MIN(reason), 'gone')) INTO v_outcome FROM sqllock_endings WHERE name = v_name AND token = v_token;
            ELSE
                SET v_outcome = IFNULL(NULLIF(v_ended, 'released'), 'done');
                IF p_why = 'forced' OR v_ended = 'revoked' THEN
                    INSERT IGNORE INTO sqllock_endings (name, token, owner, since, ended_at, reason, report)
                    SELECT name, IFNULL(token, position), owner, since, UTC_TIMESTAMP(6), REPLACE(p_why, 'released', 'revoked'), 0
                    FROM sqllock_locks WHERE name = v_name AND position = v_position;
                END IF;
                SELECT COUNT(*) INTO v_found FROM sqllock_locks FORCE INDEX (guard)
                WHERE position = v_position AND version = v_version AND id = v_own_id FOR UPDATE SKIP LOCKED;
                IF v_found THEN
                    DELETE FROM sqllock_locks WHERE name = v_name AND position = v_position;
                ELSE
                    UPDATE sqllock_locks FORCE INDEX (PRIMARY) SET heartbeat = NULL, expires_at = UTC_TIMESTAMP(6), ended = p_why
                    WHERE name = v_name AND position = v_position AND (heartbeat IS NOT NULL OR expires_at > UTC_TIMESTAMP(6));
                END IF;
            END IF;
            SET v_answers = CONCAT(v_answers, ',', JSON_OBJECT('i', v_i + 0, 'outcome', v_outcome));
        END LOOP;
    END IF;
    COMMIT AND NO CHAIN NO RELEASE;
    IF p_bell <> 0 THEN
        DO RELEASE_LOCK(CONCAT('sqllock-bell:', CRC32(DATABASE()), ':', p_bell));
    END IF;
    IF v_i IS NULL THEN
        SELECT CAST(CONCAT('[', SUBSTRING(v_answers, 3), ']') AS BINARY);
    END IF;
    IF p_looks IS NOT NULL THEN
        CALL sqllock_look_v1(p_heartbeat, p_looks);
    END IF;
END;
