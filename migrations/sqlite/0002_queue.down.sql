DROP TABLE IF EXISTS sqllock_locks;
DROP TABLE IF EXISTS sqllock_tokens;
DROP TABLE IF EXISTS sqllock_heartbeats;
DROP TABLE IF EXISTS sqllock_ticks;
DROP TABLE IF EXISTS sqllock_endings;
