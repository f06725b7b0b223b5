DROP TABLE IF EXISTS sqllock_rows;
