-- One durable write renews every row of a heartbeat, and touches none of them.
-- p_life is the longest of their leases. It answers for the rows that are lost.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_beat_v1(p_heartbeat BIGINT, p_life BIGINT, p_rows JSON) SQL SECURITY INVOKER
BEGIN
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN ROLLBACK AND NO CHAIN NO RELEASE; RESIGNAL; END;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    START TRANSACTION;
    INSERT INTO sqllock_heartbeats (id, beat_at, expires_at) VALUES (p_heartbeat, UTC_TIMESTAMP(6), UTC_TIMESTAMP(6) + INTERVAL p_life MICROSECOND)
    ON DUPLICATE KEY UPDATE beat_at = GREATEST(beat_at, UTC_TIMESTAMP(6)), expires_at = GREATEST(expires_at, UTC_TIMESTAMP(6) + INTERVAL p_life MICROSECOND);
    COMMIT AND NO CHAIN NO RELEASE;

    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    START TRANSACTION;
    SELECT CAST(JSON_ARRAY(JSON_OBJECT('i', r.i, 'outcome',
        COALESCE(l.ended, (SELECT reason FROM sqllock_endings e WHERE e.name = CAST(r.name AS BINARY) AND e.token = r.token), 'gone'))) AS BINARY)
    FROM JSON_TABLE(p_rows, '$[*]' COLUMNS (i FOR ORDINALITY, name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$.name', position BIGINT PATH '$.position',
        id VARCHAR(64) CHARACTER SET utf8mb4 PATH '$.id', token BIGINT PATH '$.token')) r
    LEFT JOIN sqllock_locks l FORCE INDEX (PRIMARY) ON l.name = CAST(r.name AS BINARY) AND l.position = r.position AND l.id = CAST(r.id AS BINARY)
    WHERE l.id IS NULL OR l.ended IS NOT NULL;
    COMMIT AND NO CHAIN NO RELEASE;
END;
