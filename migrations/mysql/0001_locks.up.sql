-- One row for each name. Names are binary, since every collation merges some.
-- Times are in UTC.
CREATE TABLE IF NOT EXISTS sqllock_locks (
    name        VARBINARY(512) NOT NULL PRIMARY KEY,
    holder      VARBINARY(64),
    owner       VARCHAR(255) CHARACTER SET utf8mb4 NOT NULL DEFAULT '',
    token       BIGINT NOT NULL,
    acquired_at DATETIME(6) NOT NULL,
    expires_at  DATETIME(6) NOT NULL,
    version     BIGINT NOT NULL DEFAULT 0,
    last_tick   DATETIME(6),
    state       MEDIUMTEXT CHARACTER SET utf8mb4
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
