DROP PROCEDURE IF EXISTS sqllock_end_guards_v1;
