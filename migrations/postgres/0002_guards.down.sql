DROP TABLE IF EXISTS sqllock_guards;
