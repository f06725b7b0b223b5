DROP PROCEDURE IF EXISTS sqllock_expire_v1;
