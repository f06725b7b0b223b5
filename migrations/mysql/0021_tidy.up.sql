-- One page of the reaper's other work. It marks with p_report the endings that
-- no reaper has reported, and deletes old endings and heartbeats.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_tidy_v1(p_report BIGINT, p_keep BIGINT) SQL SECURITY INVOKER
BEGIN
    DECLARE v_deleted BIGINT;
    DECLARE v_heartbeats JSON;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK AND NO CHAIN NO RELEASE; RESIGNAL; END;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    START TRANSACTION;
    DELETE /*+ SET_VAR(sql_safe_updates = OFF) */ e FROM (
        SELECT name, token FROM sqllock_endings WHERE report <> 0 AND ended_at < UTC_TIMESTAMP(6) - INTERVAL p_keep MICROSECOND LIMIT 1000 FOR UPDATE SKIP LOCKED
    ) old STRAIGHT_JOIN sqllock_endings e ON e.name = old.name AND e.token = old.token;
    SET v_deleted = ROW_COUNT();
    UPDATE /*+ SET_VAR(sql_safe_updates = OFF) */ (SELECT name, token FROM sqllock_endings WHERE report = 0 LIMIT 1000 FOR UPDATE SKIP LOCKED) new
    STRAIGHT_JOIN sqllock_endings e ON e.name = new.name AND e.token = new.token SET e.report = p_report;
    -- A plain read finds them, so that no live heartbeat is locked.
    SELECT JSON_ARRAYAGG(id) INTO v_heartbeats FROM (SELECT id FROM sqllock_heartbeats WHERE expires_at < UTC_TIMESTAMP(6) - INTERVAL 1 MINUTE LIMIT 1000) old;
    DELETE /*+ SET_VAR(sql_safe_updates = OFF) */ h FROM JSON_TABLE(v_heartbeats, '$[*]' COLUMNS (id BIGINT PATH '$')) old
    STRAIGHT_JOIN sqllock_heartbeats h ON h.id = old.id WHERE h.expires_at < UTC_TIMESTAMP(6) - INTERVAL 1 MINUTE;
    SET v_deleted = v_deleted + ROW_COUNT();
    COMMIT AND NO CHAIN NO RELEASE;
    SELECT CAST(JSON_ARRAY(JSON_OBJECT('outcome', 'done', 'deleted', v_deleted + 0)) AS BINARY);
END;
