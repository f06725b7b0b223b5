CALL sqllock_migrate_v1();
