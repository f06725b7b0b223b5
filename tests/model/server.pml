/*
 * The database, for one name. Each inline is one step of docs/safety.md, and
 * one transaction. Its `at` is the clock as it read it, which may be behind now.
 */

#define BRIEF 2   /* a waiter's lease, in ticks */
#define FULL  3   /* a holder's */
#define LONG  4   /* what a keep asks for */
#define LIMIT 2   /* permits */
#define IDS   4   /* one for each client, and one for a second attempt */

mtype = { Exclusive, Shared, Permit, Waiting, Eager, Granted };

/* A row is stored under its id. There is none if its position is 0. */
typedef Row {
  byte position, token, expires, lease;
  byte heartbeat;       /* POOL(c), or 0 if the row is not renewed */
  mtype mode, state;
  bool ended
}

Row row[IDS];
Row disk[IDS];          /* what a crash would leave */
bool locked[IDS];       /* by a guard */
byte beat_at[4];        /* by pool */
byte counter, now, crashed;

hidden Row none;
hidden byte ok;         /* a step's answer */
hidden byte i, j, next;

#define POOL(c)     (c + 1)
#define MAX(a, b)   ((a) > (b) -> (a) : (b))
#define MIN(a, b)   ((a) < (b) -> (a) : (b))
#define EXISTS(r)   (row[r].position != 0)
#define STANDS(r)   (EXISTS(r) && !row[r].ended)
#define END(r)      (row[r].heartbeat -> MAX(row[r].expires, beat_at[row[r].heartbeat] + row[r].lease) : row[r].expires)

/* The rule. Dead rows count until they are deleted. */
#define AHEAD(q, r) (EXISTS(q) && row[q].position < row[r].position)
#define CLASH(q, r) (AHEAD(q, r) && (row[r].mode == Exclusive || row[q].mode != row[r].mode))
#define ALL(f, r)   (f(0, r) + f(1, r) + f(2, r) + f(3, r))
#define HOLDS(r)    (ALL(CLASH, r) == 0 && (row[r].mode != Permit || ALL(AHEAD, r) < LIMIT + one_permit_more))

#define WHEN(condition, action) if :: (condition) -> action :: else fi

inline copy(to, from) {
  to.position = from.position; to.token = from.token; to.expires = from.expires; to.lease = from.lease;
  to.heartbeat = from.heartbeat; to.mode = from.mode; to.state = from.state; to.ended = from.ended
}

/* A durable commit flushes everything before it in the log. */
inline flush() {
  for (j : 0 .. IDS - 1) {
    if
    :: crashed < crashes -> copy(disk[j], row[j])
    :: else -> copy(disk[j], none)
    fi
  }
  skip /* a d_step cannot end with a loop */
}

inline crash() {
  for (i : 0 .. IDS - 1) { copy(row[i], disk[i]); locked[i] = false }
  crashed++;
  flush()
}

/* The name's mutex makes this one step. `drawn` is 0 unless that is missing. */
inline enqueue(r, pool, kind, waits_as, drawn, at) {
  counter = counter + !drawn;
  row[r].position = (drawn -> drawn : counter);
  row[r].token = row[r].position;
  row[r].mode = kind;
  row[r].heartbeat = pool;
  ok = HOLDS(r);
  row[r].state = (ok -> Granted : waits_as);
  row[r].lease = (ok -> FULL : BRIEF);
  row[r].expires = at + row[r].lease;
  flush()
}

inline look(r) {
  ok = STANDS(r) && HOLDS(r)
}

inline confirm(r, at) {
  ok = STANDS(r) && at < END(r) && (HOLDS(r) || confirm_trusts_look);
  if
  :: ok ->
    row[r].state = Granted;
    row[r].lease = FULL;
    row[r].expires = (confirm_lowers -> at + FULL : MAX(row[r].expires, at + FULL));
    flush()
  :: else
  fi
}

inline beat(pool, at) {
  beat_at[pool] = (beat_lowers -> at : MAX(beat_at[pool], at));
  flush()
}

/* The second half of an expiry: `end` is the row's END in a snapshot no older than `at`. */
inline expire(r, end, at) {
  if
  :: EXISTS(r) && end <= at && (row[r].expires <= at || expire_without_recheck) && (!locked[r] || expire_ignores_guard) ->
    copy(row[r], none);
    WHEN(!early, flush())
  :: else
  fi
}

/* Not durable. */
inline release(r) {
  if
  :: EXISTS(r) && locked[r] && !release_ignores_guard ->
    row[r].heartbeat = 0;
    row[r].expires = MIN(row[r].expires, now);
    row[r].ended = true
  :: else -> copy(row[r], none)
  fi
}

inline sweep(r, pool) {
  WHEN(!no_sweep && (row[r].heartbeat == pool || sweep_without_recheck), release(r))
}

inline revoke(r) {
  row[r].ended = true;
  flush()
}

inline force(r) {
  release(r);
  WHEN(!force_not_durable, flush())
}

inline keep(r, at) {
  ok = STANDS(r) && at < END(r);
  WHEN(ok, row[r].heartbeat = 0; row[r].expires = at + LONG; flush())
}

inline resume(r, old, pool, at) {
  ok = STANDS(old) && at < END(old) && (!locked[old] || resume_ignores_guard);
  if
  :: ok ->
    copy(row[r], row[old]);
    copy(row[old], none);
    row[r].heartbeat = pool;
    row[r].lease = FULL;
    row[r].expires = at + FULL;
    counter++;
    row[r].token = counter;
    for (next : row[r].position + 1 .. counter) {
      for (i : 0 .. IDS - 1) {
        WHEN(row[i].position == next && row[i].state != Granted && !resume_keeps_tokens, counter++; row[i].token = counter)
      }
    }
    flush()
  :: else
  fi
}

/* What a guard demands of its transaction's snapshot. */
#define SHOWS(r) (EXISTS(r) && (row[r].state == Granted || row[r].state == Eager && (ALL(AHEAD, r) == 0 || guard_ignores_ahead)))

inline guard(r, in_snapshot) {
  ok = EXISTS(r) && (in_snapshot || guard_ignores_snapshot);
  locked[r] = ok
}

/* The commit of a guarded transaction that is also the release. */
inline finish(r) {
  locked[r] = false;
  copy(row[r], none);
  flush()
}
