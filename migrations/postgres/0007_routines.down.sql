DROP FUNCTION IF EXISTS sqllock_rule_v1, sqllock_begin_v1, sqllock_raise_tokens_v1, sqllock_enqueue_v1, sqllock_look_v1, sqllock_await_v1,
    sqllock_release_v1, sqllock_guard_v1, sqllock_tick_v1, sqllock_beat_v1, sqllock_edit_v1, sqllock_resume_v1, sqllock_expire_v1, sqllock_tidy_v1,
    sqllock_lock_row_v1;
