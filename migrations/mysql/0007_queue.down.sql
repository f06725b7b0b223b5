DROP TABLE IF EXISTS sqllock_locks, sqllock_heartbeats, sqllock_ticks, sqllock_endings, sqllock_sessions, sqllock_locks_new, sqllock_locks_old;
