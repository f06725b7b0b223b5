-- The rows that Rows and LockTx lock, one for each name in recent use. version
-- rises with each transaction that commits under LockTx. Times are in UTC.
CREATE TABLE IF NOT EXISTS sqllock_rows (
    name    VARBINARY(512) NOT NULL PRIMARY KEY,
    used_at DATETIME(6) NOT NULL,
    version BIGINT NOT NULL DEFAULT 0
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
