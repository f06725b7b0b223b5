DROP PROCEDURE IF EXISTS sqllock_migrate_v1;
