-- Blocks for up to a second on the bell of a request ahead, p_skip rows further
-- on than the nearest, and then looks. With p_take the session first takes the
-- request's own bell, which its release drops. A bell decides nothing.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_await_v1(p_heartbeat BIGINT, p_name VARBINARY(512), p_position BIGINT, p_first BIGINT, p_skip INT, p_take BOOL) SQL SECURITY INVOKER
BEGIN
    DECLARE v_ahead, v_token BIGINT;
    DECLARE v_rang BOOL DEFAULT FALSE;
    -- The server takes a long chain of waits for a deadlock.
    DECLARE CONTINUE HANDLER FOR NOT FOUND, 1213, 3058 BEGIN END;
    IF p_take THEN
        DO GET_LOCK(CONCAT('sqllock-bell:', CRC32(DATABASE()), ':', p_position), 1);
    END IF;
    SELECT position INTO v_ahead FROM sqllock_locks FORCE INDEX (PRIMARY)
    WHERE name = p_name AND position >= p_first AND position < p_position ORDER BY position DESC LIMIT p_skip, 1;
    IF v_ahead IS NOT NULL AND NOT IS_FREE_LOCK(CONCAT('sqllock-bell:', CRC32(DATABASE()), ':', v_ahead)) THEN
        SET v_rang = IF(GET_LOCK(CONCAT('sqllock-bell:', CRC32(DATABASE()), ':', v_ahead), 1), RELEASE_LOCK(CONCAT('sqllock-bell:', CRC32(DATABASE()), ':', v_ahead)), FALSE);
    END IF;
    -- Mostly it is the first row by now.
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SELECT IF(position = p_position AND heartbeat = p_heartbeat AND ended IS NULL, IFNULL(token, position), NULL) INTO v_token
    FROM sqllock_locks FORCE INDEX (PRIMARY) WHERE name = p_name AND position >= p_first ORDER BY position LIMIT 1;
    IF v_token IS NOT NULL THEN
        SELECT CAST(CONCAT('[{"look": 1, "outcome": "holds", "token": ', v_token, '}]') AS BINARY);
    ELSE
        CALL sqllock_look_v1(p_heartbeat, JSON_ARRAY(JSON_OBJECT('name', CONVERT(p_name USING utf8mb4), 'position', p_position + 0)));
        SELECT CAST(IF(v_rang, '[{"outcome": "rang"}]', '[]') AS BINARY);
    END IF;
END;
