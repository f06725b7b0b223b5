DROP TABLE IF EXISTS sqllock_locks, sqllock_heartbeats, sqllock_ticks, sqllock_endings;
DROP SEQUENCE IF EXISTS sqllock_tokens;
