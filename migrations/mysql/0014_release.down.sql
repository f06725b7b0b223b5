DROP PROCEDURE IF EXISTS sqllock_release_v1;
