DROP PROCEDURE IF EXISTS sqllock_resume_v1;
