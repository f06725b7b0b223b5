-- This and the following procedures are the protocol of the lock table. Each step
-- answers with JSON arrays in which i is the place of a request in the call, from
-- 1. Spans of time are in microseconds. They read with SELECT ... INTO, since a
-- subquery of SET or IF would lock, and add 0 to a number for JSON_OBJECT, since
-- MariaDB quotes a bare variable. docs/safety.md says why the steps are safe.
--
-- The rule. A request holds when no row ahead of it conflicts with it: an
-- exclusive one needs no row ahead, a reader only readers, and one of n permits
-- only permits, and fewer than n. The other results describe the rows in its way.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_rule_v1(p_name VARBINARY(512), p_mode INT, p_bound BIGINT, p_position BIGINT,
    OUT o_holds BOOL, OUT o_first BIGINT, OUT o_number BIGINT, OUT o_owner VARCHAR(255) CHARACTER SET utf8mb4, OUT o_left BIGINT) SQL SECURITY INVOKER
BEGIN
    DECLARE CONTINUE HANDLER FOR NOT FOUND SET o_holds = TRUE;
    IF p_mode <= 0 THEN
        SELECT FALSE, l.position, l.number, IF(l.state <> 'waiting', l.owner, NULL),
            TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), GREATEST(l.expires_at, IFNULL(h.beat_at + INTERVAL l.lease MICROSECOND, l.expires_at)))
        INTO o_holds, o_first, o_number, o_owner, o_left
        FROM sqllock_locks l FORCE INDEX (PRIMARY) LEFT JOIN sqllock_heartbeats h FORCE INDEX (PRIMARY) ON h.id = l.heartbeat
        WHERE l.name = p_name AND l.position >= p_bound AND l.position < p_position AND (l.mode <> -1 OR p_mode <> -1) ORDER BY l.position LIMIT 1;
    ELSE
        SELECT COUNT(*) < p_mode AND IFNULL(MIN(l.mode), 1) > 0, MIN(l.position), MIN(l.number), MIN(IF(l.state <> 'waiting', l.owner, NULL)),
            TIMESTAMPDIFF(MICROSECOND, UTC_TIMESTAMP(6), MIN(GREATEST(l.expires_at, IFNULL(h.beat_at + INTERVAL l.lease MICROSECOND, l.expires_at))))
        INTO o_holds, o_first, o_number, o_owner, o_left
        FROM (
            SELECT position, mode, number, owner, state, expires_at, heartbeat, lease FROM sqllock_locks FORCE INDEX (PRIMARY)
            WHERE name = p_name AND position >= p_bound AND position < p_position ORDER BY position LIMIT p_mode
        ) l LEFT JOIN sqllock_heartbeats h FORCE INDEX (PRIMARY) ON h.id = l.heartbeat;
    END IF;
END;
