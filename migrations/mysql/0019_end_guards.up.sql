-- Ends the sessions that have a guard on a position. It can find those that the
-- user may see, by the locks that they have in sqllock_sessions.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_end_guards_v1(p_position BIGINT, OUT o_outcome VARCHAR(16) CHARACTER SET utf8mb4) SQL SECURITY INVOKER
BEGIN
    DECLARE v_session, v_unused BIGINT UNSIGNED;
    DECLARE v_guards BOOL;
    DECLARE sessions CURSOR FOR SELECT id FROM information_schema.processlist WHERE id <> CONNECTION_ID();
    DECLARE CONTINUE HANDLER FOR NOT FOUND, 1094 BEGIN END; -- 1094: the session has just ended
    DECLARE CONTINUE HANDLER FOR 1205, 3572 SET v_guards = TRUE;
    DECLARE EXIT HANDLER FOR 1095, 1227 SET o_outcome = 'denied';

    -- With no lock there, the row is another expiry's, or a read-only guard shares it.
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    START TRANSACTION;
    /*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */
    SELECT COUNT(*) INTO v_unused FROM sqllock_sessions WHERE position = p_position FOR UPDATE /*!80000 NOWAIT */;
    SELECT IF(v_guards OR COUNT(*) > 0, 'denied', 'locked') INTO o_outcome FROM sqllock_locks FORCE INDEX (guard)
    WHERE position = p_position /*!80000 FOR SHARE */ /*M! LOCK IN SHARE MODE */ SKIP LOCKED;
    COMMIT AND NO CHAIN NO RELEASE;

    OPEN sessions;
    candidate: WHILE o_outcome <> 'locked' DO
        SET v_session = NULL, v_guards = FALSE;
        FETCH sessions INTO v_session;
        IF v_session IS NULL THEN
            LEAVE candidate;
        END IF;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        START TRANSACTION;
        /*M! SET STATEMENT innodb_lock_wait_timeout = 0 FOR */
        SELECT COUNT(*) INTO v_unused FROM sqllock_sessions WHERE position = p_position AND session = v_session FOR UPDATE /*!80000 NOWAIT */;
        COMMIT AND NO CHAIN NO RELEASE;
        IF v_guards THEN
            KILL CONNECTION v_session;
            SET o_outcome = 'ended';
        END IF;
    END WHILE;
END;
