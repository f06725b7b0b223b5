/*
 * What a run explores. Each switch is read from the environment, and is 0 if
 * absent, so that one compiled verifier serves every line of ./run.
 */

/* The scenario. */
hidden byte clients;    /* 2 or 3 */
hidden byte horizon;    /* the clock runs from 0 to this */
hidden byte modes;      /* readers and permits, beside exclusive requests */
hidden byte eager;      /* an exclusive waiter may count its grant from a look */
hidden byte beats;      /* pools beat */
hidden byte stalls;     /* a statement may commit a tick after it read the clock */
hidden byte sweeps;     /* pools sweep at any moment, and not only in settle() */
hidden byte guards;     /* each client may run one transaction */
hidden byte keeps;      /* Extend, Detach and Resume */
hidden byte operator;   /* one Revoke or ForceRelease */
hidden byte doubts;     /* how many calls may go unanswered */
hidden byte crashes;    /* how often the server may crash */
hidden byte early;      /* an expiry is seen before it is flushed, as on InnoDB with no binary log */

/* The flaws. Each takes one precaution out of the protocol. */
hidden byte no_mutex, one_permit_more, eager_after_gap, confirm_lowers, confirm_trusts_look;
hidden byte beat_lowers, late_beat_counts, beat_counts_after_keep, forget_at_keep;
hidden byte clock_after_snapshot, expire_without_recheck, expire_ignores_guard;
hidden byte release_ignores_guard, force_not_durable, guard_ignores_snapshot, guard_ignores_ahead;
hidden byte resume_ignores_guard, resume_keeps_tokens, no_sweep, sweep_without_recheck;

#define READ(s) s = getenv(#s) ? atoi(getenv(#s)) : 0;

inline read_switches() {
  c_code {
    READ(clients) READ(horizon) READ(modes) READ(eager) READ(beats) READ(stalls) READ(sweeps)
    READ(guards) READ(keeps) READ(operator) READ(doubts) READ(crashes) READ(early)
    READ(no_mutex) READ(one_permit_more) READ(eager_after_gap) READ(confirm_lowers) READ(confirm_trusts_look)
    READ(beat_lowers) READ(late_beat_counts) READ(beat_counts_after_keep) READ(forget_at_keep)
    READ(clock_after_snapshot) READ(expire_without_recheck) READ(expire_ignores_guard)
    READ(release_ignores_guard) READ(force_not_durable) READ(guard_ignores_snapshot) READ(guard_ignores_ahead)
    READ(resume_ignores_guard) READ(resume_keeps_tokens) READ(no_sweep) READ(sweep_without_recheck)
  }
}
