-- Adds requests, sorted by name, to their queues, each under the mutex of its name.
-- The mutex lasts until the commit, so no row ever appears ahead of another. p_how is:
--   new   the names are distinct and probably free; pass over one whose mutex is taken
--   each  pass over a name whose mutex is taken
--   wait  wait for the mutexes
--   all   wait for the mutexes, and add all of the requests or none
--   any   add only the first request that holds, in the order given
-- After an error the session may still have mutexes, and must be closed.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_enqueue_v1(p_heartbeat BIGINT, p_how VARCHAR(16) CHARACTER SET utf8mb4, p_requests JSON) SQL SECURITY INVOKER
BEGIN
    DECLARE v_count INT DEFAULT JSON_LENGTH(p_requests);
    DECLARE v_timeout BIGINT DEFAULT @@innodb_lock_wait_timeout;
    DECLARE v_raised, v_fixed, v_holds, v_waits, v_row_lock BOOL DEFAULT FALSE;
    DECLARE v_added, v_i, v_mode, v_last_mode INT;
    DECLARE v_lowest, v_position, v_lease, v_last, v_bound, v_number, v_first, v_first_number, v_left BIGINT;
    DECLARE v_name VARBINARY(512);
    DECLARE v_id VARBINARY(64);
    DECLARE v_owner, v_holder VARCHAR(255) CHARACTER SET utf8mb4;
    DECLARE v_state, v_outcome VARCHAR(16) CHARACTER SET utf8mb4;
    DECLARE v_mutex VARCHAR(64) CHARACTER SET utf8mb4;
    DECLARE v_answers LONGTEXT CHARACTER SET utf8mb4;
    DECLARE requests CURSOR FOR
        SELECT r.i, r.name, r.id, r.owner, r.mode, r.lease, r.fixed, r.state
        FROM JSON_TABLE(p_requests, '$[*]' COLUMNS (i FOR ORDINALITY, name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$.name', id VARCHAR(64) CHARACTER SET utf8mb4 PATH '$.id',
            owner VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.owner', mode INT PATH '$.mode', lease BIGINT PATH '$.lease',
            fixed INT EXISTS PATH '$.fixed', state VARCHAR(16) CHARACTER SET utf8mb4 PATH '$.state')) r
        -- Left out: what has been added already, and for "any" what is plainly taken.
        WHERE NOT (v_added > 0 OR p_how = 'any' AND r.mode = 0) OR (
            SELECT 1 FROM sqllock_locks l FORCE INDEX (PRIMARY)
            WHERE l.name = CAST(r.name AS BINARY) AND (p_how = 'any' OR l.id = CAST(r.id AS BINARY)) LIMIT 1) IS NULL
        ORDER BY r.i;
    DECLARE CONTINUE HANDLER FOR NOT FOUND BEGIN END;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
        ROLLBACK AND NO CHAIN NO RELEASE;
        SELECT COUNT(RELEASE_LOCK(CONCAT('sqllock:', SHA2(CONCAT(CAST(DATABASE() AS BINARY), '/', CAST(r.name AS BINARY)), 224)))) INTO v_i
        FROM JSON_TABLE(p_requests, '$[*]' COLUMNS (name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$.name')) r;
        SET SESSION innodb_lock_wait_timeout = v_timeout;
        RESIGNAL;
    END;

    IF NOT @@autocommit THEN -- the plain reads of this session would go stale
        SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'the connection has autocommit=0; give sqllock a pool with autocommit=1';
    END IF;
    SET SESSION innodb_lock_wait_timeout = 1; -- for a gap that another transaction has locked
    IF v_count = 1 THEN -- JSON_TABLE and a cursor would double the cost of a lone request
        SET v_name = JSON_UNQUOTE(JSON_EXTRACT(p_requests, '$[0].name')), v_mutex = CONCAT('sqllock:', SHA2(CONCAT(CAST(DATABASE() AS BINARY), '/', CAST(v_name AS BINARY)), 224)),
            v_i = GET_LOCK(v_mutex, p_how IN ('wait', 'all'));
    ELSEIF p_how <> 'any' THEN
        SELECT COUNT(GET_LOCK(CONCAT('sqllock:', SHA2(CONCAT(CAST(DATABASE() AS BINARY), '/', CAST(r.name AS BINARY)), 224)), p_how IN ('wait', 'all'))) INTO v_i
        FROM JSON_TABLE(p_requests, '$[*]' COLUMNS (name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$.name')) r;
    END IF;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    START TRANSACTION;
    SAVEPOINT sqllock_enqueue;

    attempt: LOOP
        SET v_answers = ' ', v_added = 0, v_lowest = NULL;
        -- Names that have no row anywhere take one statement between them.
        IF p_how = 'new' AND v_count > 1 THEN BEGIN
            DECLARE EXIT HANDLER FOR 1205 IF @@innodb_rollback_on_timeout THEN RESIGNAL; END IF;
            -- This waits for the rows of sqllock_rows that are not yet committed.
            SELECT COUNT(*) INTO v_i FROM JSON_TABLE(p_requests, '$[*]' COLUMNS (name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$.name')) r
            STRAIGHT_JOIN sqllock_rows w FORCE INDEX (PRIMARY) ON w.name = CAST(r.name AS BINARY)
            WHERE (SELECT 1 FROM sqllock_rows c FORCE INDEX (PRIMARY) WHERE c.name = CAST(r.name AS BINARY)) IS NULL FOR UPDATE /*!80000 OF w */;
            INSERT INTO sqllock_locks (name, id, owner, mode, state, since, expires_at, heartbeat, lease)
            SELECT r.name, r.id, r.owner, r.mode, 'granted', UTC_TIMESTAMP(6), UTC_TIMESTAMP(6) + INTERVAL r.lease MICROSECOND, IF(r.fixed, NULL, p_heartbeat), r.lease
            FROM JSON_TABLE(p_requests, '$[*]' COLUMNS (name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$.name', id VARCHAR(64) CHARACTER SET utf8mb4 PATH '$.id',
                owner VARCHAR(255) CHARACTER SET utf8mb4 PATH '$.owner', mode INT PATH '$.mode', lease BIGINT PATH '$.lease', fixed INT EXISTS PATH '$.fixed')) r
            LEFT JOIN sqllock_locks l FORCE INDEX (PRIMARY) ON l.name = CAST(r.name AS BINARY)
            LEFT JOIN sqllock_rows w FORCE INDEX (PRIMARY) ON w.name = CAST(r.name AS BINARY)
            WHERE l.name IS NULL AND w.name IS NULL
                AND IS_USED_LOCK(CONCAT('sqllock:', SHA2(CONCAT(CAST(DATABASE() AS BINARY), '/', CAST(r.name AS BINARY)), 224))) = CONNECTION_ID();
            SET v_added = ROW_COUNT(), v_lowest = IF(v_added, LAST_INSERT_ID(), NULL);
        END; END IF;

        IF v_added < v_count THEN
            IF v_count > 1 THEN
                OPEN requests;
            END IF;
            request: LOOP
                SET v_i = NULL, v_outcome = NULL, v_last = NULL, v_bound = NULL, v_number = NULL, v_position = NULL,
                    v_holds = TRUE, v_first = NULL, v_holder = NULL, v_left = NULL;
                IF v_count = 1 THEN
                    SET v_i = 1, v_id = JSON_UNQUOTE(JSON_EXTRACT(p_requests, '$[0].id')), v_owner = JSON_UNQUOTE(JSON_EXTRACT(p_requests, '$[0].owner')),
                        v_mode = JSON_EXTRACT(p_requests, '$[0].mode'), v_lease = JSON_EXTRACT(p_requests, '$[0].lease'),
                        v_fixed = JSON_CONTAINS_PATH(p_requests, 'one', '$[0].fixed'), v_state = JSON_UNQUOTE(JSON_EXTRACT(p_requests, '$[0].state'));
                ELSE
                    FETCH requests INTO v_i, v_name, v_id, v_owner, v_mode, v_lease, v_fixed, v_state;
                    IF v_i IS NULL THEN
                        LEAVE request;
                    END IF;
                    SET v_mutex = CONCAT('sqllock:', SHA2(CONCAT(CAST(DATABASE() AS BINARY), '/', CAST(v_name AS BINARY)), 224));
                END IF;

                IF IS_USED_LOCK(v_mutex) <=> CONNECTION_ID() OR p_how = 'any' AND GET_LOCK(v_mutex, 0) THEN
                    SELECT position, mode, IFNULL(bound, position), number + 1 INTO v_last, v_last_mode, v_bound, v_number
                    FROM sqllock_locks FORCE INDEX (PRIMARY) WHERE name = v_name ORDER BY position DESC LIMIT 1;
                    IF v_last IS NOT NULL THEN
                        -- The bound of the last row spares the scan every row that is long gone.
                        CALL sqllock_rule_v1(v_name, v_mode, IF(v_last_mode = -1 AND v_mode <> -1, 0, v_bound), v_last + 1,
                            v_holds, v_first, v_first_number, v_holder, v_left);
                    ELSE
                        -- A name has either requests or a row of sqllock_rows.
                        SELECT COUNT(*) INTO v_row_lock FROM sqllock_rows WHERE name = v_name;
                        IF v_row_lock THEN
                            SELECT COUNT(*) = 0 INTO v_row_lock FROM sqllock_rows WHERE name = v_name FOR UPDATE SKIP LOCKED;
                            IF v_row_lock THEN
                                SET v_outcome = 'row_locked';
                            ELSE
                                DELETE FROM sqllock_rows WHERE name = v_name;
                            END IF;
                        ELSE
                            -- Only a locking read meets a row that a transaction has had to create itself.
                            BEGIN
                                DECLARE EXIT HANDLER FOR 1205 IF @@innodb_rollback_on_timeout THEN RESIGNAL; ELSE SET v_outcome = 'row_locked'; END IF;
                                SELECT MIN('row_locked') INTO v_outcome FROM sqllock_rows WHERE name = v_name LOCK IN SHARE MODE;
                            END;
                        END IF;
                    END IF;
                    SET v_outcome = IFNULL(v_outcome, IF(v_holds, 'holds', IF(v_state IS NULL, 'busy', 'waits')));
                ELSE
                    SET v_outcome = 'passed';
                END IF;

                IF v_outcome IN ('holds', 'waits') THEN
                    SET v_lease = IF(v_holds, v_lease, LEAST(v_lease, 3000000));
                    INSERT INTO sqllock_locks (name, id, owner, mode, state, since, expires_at, heartbeat, lease, bound, number)
                    VALUES (v_name, v_id, v_owner, v_mode, IF(v_holds, 'granted', v_state), UTC_TIMESTAMP(6), UTC_TIMESTAMP(6) + INTERVAL v_lease MICROSECOND,
                        IF(v_holds AND v_fixed, NULL, p_heartbeat), v_lease, v_first, IFNULL(v_number, 0));
                    SET v_position = LAST_INSERT_ID(), v_lowest = IFNULL(v_lowest, v_position), v_waits = v_waits OR NOT v_holds;
                    IF v_position <= v_last THEN
                        SIGNAL SQLSTATE '45000' SET MESSAGE_TEXT = 'sqllock: the AUTO_INCREMENT of sqllock_locks is behind its rows';
                    END IF;
                ELSEIF p_how = 'all' THEN
                    ROLLBACK TO SAVEPOINT sqllock_enqueue;
                    SET v_answers = ' ', v_lowest = NULL;
                END IF;
                SET v_answers = CONCAT(v_answers, ',', JSON_OBJECT('i', v_i + 0, 'outcome', v_outcome, 'position', v_position + 0, 'first', v_first + 0,
                    'last', v_last + 0, 'ahead', v_number - v_first_number, 'owner', v_holder, 'left', v_left + 0));
                IF v_count = 1 OR p_how = 'any' AND v_outcome = 'holds' OR p_how = 'all' AND v_position IS NULL THEN
                    LEAVE request;
                END IF;
            END LOOP;
            IF v_count > 1 THEN
                CLOSE requests;
            END IF;
        END IF;

        -- The counter cannot be read, so it is found to lag the clock only now.
        IF v_raised OR NOT IFNULL(v_lowest < TIMESTAMPDIFF(MICROSECOND, TIMESTAMP '1970-01-01 00:00:00', UTC_TIMESTAMP(6)) - 100000, FALSE) THEN
            LEAVE attempt;
        END IF;
        SELECT name INTO v_name FROM sqllock_locks FORCE INDEX (guard) WHERE position = v_lowest LIMIT 1;
        ROLLBACK TO SAVEPOINT sqllock_enqueue;
        CALL sqllock_draw_v1(v_name, v_position);
        SET v_raised = TRUE;
    END LOOP;

    IF p_how = 'all' AND v_waits THEN -- then all of the set waits
        UPDATE /*+ SET_VAR(sql_safe_updates = OFF) */ JSON_TABLE(CONCAT('[', SUBSTRING(v_answers, 3), ']'), '$[*]' COLUMNS (i INT PATH '$.i', position BIGINT PATH '$.position')) a
        STRAIGHT_JOIN sqllock_locks l FORCE INDEX (guard) ON l.position = a.position AND l.version = 0
            AND l.id = CAST(JSON_UNQUOTE(JSON_EXTRACT(p_requests, CONCAT('$[', a.i - 1, '].id'))) AS BINARY)
        SET l.state = 'waiting', l.heartbeat = p_heartbeat, l.lease = LEAST(l.lease, 3000000), l.expires_at = l.since + INTERVAL LEAST(l.lease, 3000000) MICROSECOND;
    END IF;
    COMMIT AND NO CHAIN NO RELEASE;
    IF v_count = 1 THEN
        SET v_i = RELEASE_LOCK(v_mutex);
    ELSE
        SELECT COUNT(RELEASE_LOCK(CONCAT('sqllock:', SHA2(CONCAT(CAST(DATABASE() AS BINARY), '/', CAST(r.name AS BINARY)), 224)))) INTO v_i
        FROM JSON_TABLE(p_requests, '$[*]' COLUMNS (name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$.name')) r;
    END IF;
    SET SESSION innodb_lock_wait_timeout = v_timeout;
    IF v_added > 0 THEN
        SELECT CAST(CONCAT('[{"i": ', r.i, ', "outcome": "holds", "position": ', l.position, '}]') AS BINARY)
        FROM JSON_TABLE(p_requests, '$[*]' COLUMNS (i FOR ORDINALITY, name VARCHAR(512) CHARACTER SET utf8mb4 PATH '$.name', id VARCHAR(64) CHARACTER SET utf8mb4 PATH '$.id')) r
        STRAIGHT_JOIN sqllock_locks l FORCE INDEX (PRIMARY) ON l.name = CAST(r.name AS BINARY) AND l.id = CAST(r.id AS BINARY)
        WHERE l.state = 'granted';
    END IF;
    SELECT CAST(CONCAT('[', SUBSTRING(v_answers, 3), ']') AS BINARY);
END;
