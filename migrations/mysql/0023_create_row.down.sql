DROP PROCEDURE IF EXISTS sqllock_create_row_v1;
