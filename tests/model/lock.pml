/*
 * The lock table's protocol: clients, the network and the promises.
 * docs/safety.md has the argument and the bounds, and ./run the scenarios.
 *
 * Any process may pause between any two steps, for any time. An answered call
 * is one step, sent at the moment when the server read its clock: a client
 * that sent it earlier, or hears later, only believes less.
 */

#include "switches.pml"
#include "server.pml"

mtype = { Idle, Queued, Next, Holding, Done, Begun, Guarded, Over, Enqueue, Confirm, Release, Keep, Resume };

typedef Client {
  mtype phase = Idle, mode;
  mtype tx;             /* 0, Begun, Guarded or Over */
  byte id;
  byte deadline;        /* it counts on its row while now is less than this */
  byte shown;           /* 1 + the id that its snapshot would let it guard */
  bool renewed;         /* it counts beats */
  bool brief;           /* an eager request that is not confirmed yet */

  /* For the promises alone. */
  bool started;         /* it has counted a grant */
  bool overtaken;       /* a conflicting holder has started since */
  bool stale;           /* a conflicting holder has committed since its snapshot */
  bool forced           /* ForceRelease took its row, so it is told late */
}

Client client[3];
byte handle;            /* 1 + the id of a detached hold */
byte top, top_exclusive; /* the greatest tokens handed out */

/* The one call that is still in the network. Its sender has given up on it. */
mtype late;
byte late_id, late_from, doubted;
bool retried;

hidden byte at, k, n, until;
hidden byte two_holders, late_commit, lost_update, falling_token, lost_handle, orphan;

#define me client[c]
#define BELIEVES(x)  (client[x].phase == Holding && now < client[x].deadline && !client[x].forced)
#define ACTIVE(x)    (BELIEVES(x) || client[x].tx == Guarded)
#define CONFLICTS(x) (x != c && client[x].started && (me.mode == Exclusive || client[x].mode != me.mode))
#define CROWDED      (me.mode == Permit && ACTIVE(0) + ACTIVE(1) + ACTIVE(2) > LIMIT)
#define KNOWS(r)     (me.id == r && (me.renewed || now < me.deadline && !forget_at_keep))
#define DOUBT        (doubted < doubts && !late)

/* The client hands the lock to its caller, if the deadline allows. */
inline start() {
  me.phase = Holding;
  if
  :: now < me.deadline ->
    me.started = true;
    for (k : 0 .. 2) {
      if
      :: CONFLICTS(k) ->
        two_holders = BELIEVES(k); assert(!two_holders);
        late_commit = client[k].tx == Guarded; assert(!late_commit);
        client[k].overtaken = true
      :: else
      fi
    }
    two_holders = CROWDED; assert(!two_holders);
    falling_token = row[me.id].token <= (me.mode == Exclusive -> top : top_exclusive); assert(!falling_token);
    top = MAX(top, row[me.id].token);
    WHEN(me.mode == Exclusive, top_exclusive = row[me.id].token)
  :: else
  fi
}

inline stop() {
  me.phase = Done; me.deadline = 0; me.renewed = false; me.brief = false; me.forced = false
}

inline end_transaction(x) {
  client[x].tx = Over; client[x].shown = 0; client[x].stale = false
}

inline commit() {
  for (k : 0 .. 2) {
    WHEN(k != c && client[k].tx == Begun && (me.mode == Exclusive || client[k].mode != me.mode), client[k].stale = true)
  }
  end_transaction(c)
}

inline unanswered(call) {
  late = call; late_id = me.id; late_from = c; doubted++
}

inline read_clock() {
  if
  :: at = now
  :: stalls && now > 0 -> at = now - 1
  fi
}

proctype Caller(byte c) {
  byte drawn, listed;
  do
  /* Clients are alike, so they may as well begin in order. */
  :: atomic { me.phase == Idle && (c == 0 || client[c - 1].mode) && !me.mode ->
      if
      :: me.mode = Exclusive
      :: me.mode = Exclusive; me.brief = eager
      :: modes -> me.mode = Shared
      :: modes -> me.mode = Permit
      fi;
      WHEN(no_mutex, counter++; drawn = counter)
    }
  :: atomic { me.phase == Idle && me.mode -> read_clock(); d_step {
      enqueue(me.id, POOL(c), me.mode, (me.brief -> Eager : Waiting), drawn, at);
      me.renewed = true;
      if
      :: ok -> me.brief = false; me.deadline = at + FULL; start()
      :: else -> me.phase = Queued; me.deadline = (me.brief -> at + BRIEF : 0)
      fi
    } }
  /* After a doubt it asks again under a new id. The old one is left to the sweep, as if its release had come first. */
  :: d_step { me.phase == Idle && me.mode && DOUBT && !retried -> unanswered(Enqueue); me.id = IDS - 1; retried = true }

  :: d_step { me.phase == Queued && STANDS(me.id) && HOLDS(me.id) ->
      look(me.id);
      if
      :: ok && me.brief && now < me.deadline -> start()
      :: else -> me.phase = Next
      fi
    }
  :: atomic { me.phase == Next || me.phase == Holding && me.brief && now < me.deadline -> read_clock(); d_step {
      confirm(me.id, at);
      if
      :: ok -> me.brief = false; me.deadline = MAX(me.deadline, at + FULL); WHEN(me.phase == Next, start())
      :: else -> WHEN(me.phase == Next, me.phase = Queued)
      fi
    } }
  :: d_step { (me.phase == Next || me.phase == Holding && me.brief) && DOUBT -> unanswered(Confirm) }

  /* A beat counts only if it is answered before the deadline, and its read finds the row. */
  :: atomic { beats && me.renewed -> read_clock(); d_step {
      beat(POOL(c), at);
      if
      :: STANDS(me.id) && (now < me.deadline || me.phase == Holding && late_beat_counts || me.brief && eager_after_gap) ->
        me.deadline = MAX(me.deadline, at + (me.brief -> BRIEF : FULL));
        two_holders = BELIEVES(c) && me.started && (me.overtaken || CROWDED); assert(!two_holders)
      :: else
      fi
    } }
  :: atomic { sweeps && !listed ->
      if
      :: row[c].heartbeat == POOL(c) -> listed = 1 + c
      :: row[IDS - 1].heartbeat == POOL(c) -> listed = IDS
      :: else
      fi
    }
  :: d_step { listed ->
      n = listed - 1; listed = 0;
      ok = STANDS(n);
      WHEN(!KNOWS(n), sweep(n, POOL(c)));
      lost_handle = handle == 1 + n && ok && !STANDS(n); assert(!lost_handle)
    }

  /* A waiter may give up, too. */
  :: d_step { me.phase != Idle && me.phase != Done -> stop(); release(me.id) }
  :: d_step { me.phase != Idle && me.phase != Done && DOUBT -> stop(); unanswered(Release) }

  /* No beat counts once a keep has been sent, but the id stays known until the deadline. */
  :: atomic { keeps && c == 0 && BELIEVES(c) && me.renewed -> read_clock(); d_step {
      keep(me.id, at);
      me.renewed = false;
      WHEN(ok, me.deadline = at + LONG)
    } }
  :: d_step { keeps && c == 0 && BELIEVES(c) && me.renewed && DOUBT ->
      unanswered(Keep);
      WHEN(!beat_counts_after_keep, me.renewed = false)
    }
  :: d_step { keeps && BELIEVES(c) && !me.renewed && me.deadline >= LONG && !row[me.id].heartbeat -> handle = 1 + me.id; stop() }
  :: atomic { handle && me.phase == Idle && !me.mode -> read_clock(); d_step {
      me.mode = client[0].mode;
      n = handle - 1;
      resume(me.id, n, POOL(c), at);
      if
      :: ok -> me.renewed = true; me.deadline = at + FULL; start()
      :: else -> stop()
      fi
    } }
  :: d_step { handle && me.phase == Idle && !me.mode && DOUBT -> me.mode = client[0].mode; stop(); unanswered(Resume) }

  /*
   * A transaction takes its snapshot at any time before the release. Its guard
   * may come at any time after the grant: it relies on no deadline.
   */
  :: d_step { guards && !me.tx && me.mode && me.phase != Done -> me.tx = Begun; me.shown = (SHOWS(me.id) -> 1 + me.id : 0) }
  :: d_step { me.tx == Begun && me.started ->
      guard(me.id, me.shown == 1 + me.id);
      if
      :: ok ->
        me.tx = Guarded;
        late_commit = me.overtaken || CROWDED; assert(!late_commit);
        lost_update = me.stale; assert(!lost_update)
      :: else -> end_transaction(c)
      fi
    }
  :: d_step { me.tx == Guarded -> commit(); locked[me.id] = false; flush() }
  :: d_step { me.tx == Guarded && me.phase == Holding -> commit(); stop(); finish(me.id) }
  /* A rollback, or the end of the session of a guard that has outlived its lock. */
  :: d_step { me.tx == Guarded -> end_transaction(c); locked[me.id] = false }
  od
}

/* A stalled waiter or the reaper, which may pause between its snapshot and its delete. */
proctype Expirer() {
  byte r, seen, clock;
  do
  :: atomic { !r ->
      if
#define JUDGE(q) :: EXISTS(q) && (END(q) <= now || clock_after_snapshot) -> r = 1 + q
      JUDGE(0) JUDGE(1) JUDGE(2) JUDGE(3)
      :: else
      fi;
      WHEN(r, seen = END(r - 1); clock = now)
    }
  :: d_step { r -> n = r - 1; WHEN(clock_after_snapshot, clock = now); expire(n, seen, clock); r = 0; seen = 0; clock = 0 }
  od
}

hidden byte held[IDS];

/* An operator acts on the rows that hold in one snapshot. */
inline choose_holders() {
  for (k : 0 .. IDS - 1) { held[k] = EXISTS(k) && HOLDS(k) }
}

proctype Operator() {
  if
  :: d_step { choose_holders(); for (k : 0 .. IDS - 1) { WHEN(held[k], revoke(k)) }; skip }
  :: d_step {
      choose_holders();
      for (k : 0 .. 2) { WHEN(held[client[k].id] && client[k].phase == Holding, client[k].forced = true) }
      for (k : 0 .. IDS - 1) { WHEN(held[k], force(k)) }; skip
    }
  fi
}

/*
 * Everyone has let go, and the faults are over. The pools go on beating, as if
 * for other names. Within the longest lease the table must be empty.
 */
inline settle() {
  for (n : 0 .. LONG) {
    now++;
    for (k : 0 .. IDS - 1) {
      next = row[k].heartbeat;
      WHEN(next, beat(next, now); sweep(k, next));
      until = END(k);
      expire(k, until, now)
    }
  }
  orphan = EXISTS(0) || EXISTS(1) || EXISTS(2) || EXISTS(3); assert(!orphan)
}

#define QUIET(x) (x >= clients || client[x].phase == Done && client[x].tx != Guarded)

proctype World() {
  do
  :: d_step { now < horizon -> now++ }
  :: d_step { crashed < crashes ->
      crash();
      for (k : 0 .. 2) {
        WHEN(client[k].tx, end_transaction(k));
        /* A forced holder whose row is back will never be told. */
        two_holders = client[k].forced && client[k].overtaken && STANDS(client[k].id); assert(!two_holders)
      }
      skip
    }
  /* Arriving at once, this is a call whose reply was lost. */
  :: d_step { late ->
      if
      :: late == Enqueue -> enqueue(late_id, POOL(late_from), client[late_from].mode, Waiting, 0, now)
      :: late == Confirm -> confirm(late_id, now)
      :: late == Release -> release(late_id)
      :: late == Keep -> keep(late_id, now)
      :: late == Resume -> n = handle - 1; resume(late_id, n, POOL(late_from), now)
      fi;
      late = 0; late_id = 0; late_from = 0
    }
  :: d_step { late -> late = 0; late_id = 0; late_from = 0 }
  :: d_step { now == horizon && !late && QUIET(0) && QUIET(1) && QUIET(2) -> settle() }
  od
}

init {
  atomic {
    read_switches();
    for (k : 0 .. clients - 1) { client[k].id = k; run Caller(k) }
    run Expirer();
    run World();
    WHEN(operator, run Operator())
  }
}
