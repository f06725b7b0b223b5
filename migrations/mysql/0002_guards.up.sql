-- The rows that guarded transactions lock: place 0 for a name, and one more for
-- each permit.
CREATE TABLE IF NOT EXISTS sqllock_guards (
    name       VARBINARY(512) NOT NULL,
    place      INT NOT NULL,
    holder     VARBINARY(64) NOT NULL,
    written_at DATETIME(6) NOT NULL,
    PRIMARY KEY (name, place)
) ENGINE = InnoDB ROW_FORMAT = DYNAMIC;
