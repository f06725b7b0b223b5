// Package sqllock provides distributed locks on the database that an
// application already runs.
//
//	lock, err := sqllock.Acquire(ctx, db, "order:42") // after migrations.Up
//	if err != nil {
//		return err
//	}
//	defer lock.Release(ctx)
//	return lock.InTx(ctx, db, nil, func(ctx context.Context, tx *sql.Tx) error {
//		// tx can commit only before any later holder starts.
//	})
//
// [Acquire], [TryAcquire] and [Do] use the lock table. For another backend,
// for defaults, or for leaders, sets and once-per-tick jobs, make a [Locker]
// with [New]. [LockTx] holds a name for the length of one transaction.
//
// A name is 1 to 512 bytes of UTF-8 without NUL, and is compared byte for
// byte. Each backend is a name space of its own.
//
// # Why it is safe
//
// A grant has a random id, and only that id renews, releases or guards it.
//
// The store keeps a grant for a lease from some moment after the request was
// sent. The holder counts from the moment that it sent the request, and gives
// up a tenth of a lease early, on a timer that waits on no I/O. So it has been
// told before anyone else can be granted the name, unless the store's clock
// jumps forward, the store forgets the grant, or an operator forces a release.
//
// Being told is not enough, since a process can be paused between its last
// check and its write. [Lock.Guard] closes that gap without a clock: it locks,
// in the application's transaction, a row that every later conflicting grant
// must lock first. A resource outside the database can instead refuse any
// [Lock.Token] below the highest that it has seen.
//
// The file docs/safety.md in the repository gives the argument step by step.
package sqllock
