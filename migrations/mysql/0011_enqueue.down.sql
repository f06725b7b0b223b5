DROP PROCEDURE IF EXISTS sqllock_enqueue_v1;
