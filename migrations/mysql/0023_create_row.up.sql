-- Commits the row of sqllock_rows for a row lock, under the name's mutex and only
-- while the name has no request. It answers done, queued, or dead if the first
-- request is for sqllock_expire_v1.
CREATE PROCEDURE /*!80029 IF NOT EXISTS */ /*M! IF NOT EXISTS */ sqllock_create_row_v1(p_name VARBINARY(512)) SQL SECURITY INVOKER
BEGIN
    DECLARE v_mutex VARCHAR(64) CHARACTER SET ascii DEFAULT CONCAT('sqllock:', SHA2(CONCAT(CAST(DATABASE() AS BINARY), '/', p_name), 224));
    DECLARE v_timeout BIGINT DEFAULT @@innodb_lock_wait_timeout;
    DECLARE v_exists, v_free, v_locked BOOL DEFAULT FALSE;
    DECLARE v_first, v_number, v_left BIGINT;
    DECLARE v_owner VARCHAR(255) CHARACTER SET utf8mb4;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
        ROLLBACK AND NO CHAIN NO RELEASE;
        DO RELEASE_LOCK(v_mutex);
        SET SESSION innodb_lock_wait_timeout = v_timeout;
        RESIGNAL;
    END;

    COMMIT AND NO CHAIN NO RELEASE;
    SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    START TRANSACTION;
    SELECT COUNT(*) INTO v_exists FROM sqllock_rows WHERE name = p_name;
    IF NOT v_exists THEN
        SET v_locked = GET_LOCK(v_mutex, 1) <=> 1;
    END IF;
    IF v_locked THEN
        CALL sqllock_rule_v1(p_name, 0, 0, 9223372036854775807, v_free, v_first, v_number, v_owner, v_left);
        SELECT COUNT(*) INTO v_exists FROM sqllock_rows WHERE name = p_name;
        IF v_free AND NOT v_exists THEN
            SET SESSION innodb_lock_wait_timeout = 1; -- for a gap that another transaction has locked
            INSERT IGNORE INTO sqllock_rows (name, used_at) VALUES (p_name, UTC_TIMESTAMP(6));
            SET SESSION innodb_lock_wait_timeout = v_timeout;
        END IF;
    END IF;
    COMMIT AND NO CHAIN NO RELEASE;
    IF v_locked THEN
        DO RELEASE_LOCK(v_mutex);
    END IF;
    SELECT CAST(IF(v_exists OR v_free, 'done', IF(v_left < 0, 'dead', 'queued')) AS BINARY);
END;
