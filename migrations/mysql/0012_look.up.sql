-- Applies the rule to waiting requests. Its answers say "look" for i. It has none
-- for a request that the row at its position "first" still keeps waiting.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_look_v1(p_heartbeat BIGINT, p_rows JSON) SQL SECURITY INVOKER
BEGIN
    DECLARE v_count INT DEFAULT JSON_LENGTH(p_rows);
    DECLARE v_i, v_mode INT;
    DECLARE v_holds BOOL;
    DECLARE v_position, v_bound, v_number, v_token, v_first, v_first_number, v_left BIGINT;
    DECLARE v_name VARBINARY(512);
    DECLARE v_holder VARCHAR(255) CHARACTER SET utf8mb4;
    DECLARE v_answers LONGTEXT CHARACTER SET utf8mb4 DEFAULT ' ';
    DECLARE requests CURSOR FOR
        SELECT r.i, r.name, r.position, own.mode, GREATEST(IFNULL(own.bound, 0), IFNULL(r.first, 0)), own.number
        FROM JSON_TABLE(p_rows, '$[*]' COLUMNS (i FOR ORDINALITY, name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$.name', position BIGINT PATH '$.position', first BIGINT PATH '$.first')) r
        LEFT JOIN sqllock_locks own FORCE INDEX (PRIMARY)
            ON own.name = CAST(r.name AS BINARY) AND own.position = r.position AND own.heartbeat = p_heartbeat AND own.ended IS NULL
        LEFT JOIN sqllock_locks l FORCE INDEX (PRIMARY) ON l.name = own.name AND l.position = r.first
        LEFT JOIN sqllock_heartbeats h FORCE INDEX (PRIMARY) ON h.id = l.heartbeat
        WHERE l.name IS NULL OR own.mode > 0 OR GREATEST(l.expires_at, IFNULL(h.beat_at + INTERVAL l.lease MICROSECOND, l.expires_at)) < UTC_TIMESTAMP(6);
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK AND NO CHAIN NO RELEASE; RESIGNAL; END;

    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    START TRANSACTION;
    IF v_count > 1 THEN
        OPEN requests;
    END IF;
    request: LOOP
        SET v_i = NULL, v_token = NULL;
        IF v_count > 1 THEN
            FETCH requests INTO v_i, v_name, v_position, v_mode, v_bound, v_number;
        ELSEIF v_name IS NULL THEN
            SET v_i = 1, v_name = JSON_UNQUOTE(JSON_EXTRACT(p_rows, '$[0].name')), v_position = JSON_EXTRACT(p_rows, '$[0].position');
            SELECT mode, IFNULL(bound, 0), number INTO v_mode, v_bound, v_number FROM sqllock_locks
            WHERE name = v_name AND position = v_position AND heartbeat = p_heartbeat AND ended IS NULL;
        END IF;
        IF v_i IS NULL THEN
            LEAVE request;
        END IF;
        CALL sqllock_rule_v1(v_name, IFNULL(v_mode, 0), v_bound, v_position, v_holds, v_first, v_first_number, v_holder, v_left);
        IF v_holds THEN -- only now can no resume ahead change its token
            SELECT IFNULL(token, position) INTO v_token FROM sqllock_locks WHERE name = v_name AND position = v_position AND ended IS NULL;
        END IF;
        SET v_answers = CONCAT(v_answers, ',', JSON_OBJECT('look', v_i + 0, 'outcome', IF(v_mode IS NULL OR v_holds AND v_token IS NULL, 'gone', IF(v_holds, 'holds', 'waits')),
            'token', v_token + 0, 'first', v_first + 0, 'ahead', v_number - v_first_number, 'owner', v_holder, 'left', v_left + 0));
    END LOOP;
    COMMIT AND NO CHAIN NO RELEASE;
    SELECT CAST(CONCAT('[', SUBSTRING(v_answers, 3), ']') AS BINARY);
END;
