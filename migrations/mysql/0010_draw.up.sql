-- Draws a token, and first raises the counter to the clock, so that tokens go on
-- rising after a restore or a failover. The caller has the name's mutex.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_draw_v1(p_name VARBINARY(512), OUT o_token BIGINT) SQL SECURITY INVOKER
BEGIN
    DECLARE v_clock BIGINT DEFAULT TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6));
    INSERT INTO sqllock_locks (name, id, owner, mode, state, since, expires_at, lease)
    VALUES (p_name, 'draw', 'sqllock', 0, 'waiting', UTC_TIMESTAMP(6), UTC_TIMESTAMP(6), 0);
    SET o_token = LAST_INSERT_ID();
    DELETE FROM sqllock_locks WHERE name = p_name AND position = o_token;
    IF o_token < v_clock THEN
        SET o_token = v_clock;
        INSERT INTO sqllock_locks (name, position, id, owner, mode, state, since, expires_at, lease)
        VALUES (p_name, o_token, CONCAT('draw', CONNECTION_ID()), 'sqllock', 0, 'waiting', UTC_TIMESTAMP(6), UTC_TIMESTAMP(6), 0);
        DELETE FROM sqllock_locks WHERE name = p_name AND position = o_token;
    END IF;
END;
