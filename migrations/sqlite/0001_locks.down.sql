DROP TABLE IF EXISTS sqllock_locks;
