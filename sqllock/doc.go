// Package sqllock provides distributed locks on the database that an
// application already runs.
//
//	err := sqllock.DoTx(ctx, db, "order:42", func(ctx context.Context, tx *sql.Tx) error {
//		// tx can commit only before any later holder starts.
//	})
//
// [DoTx], [Do], [Acquire] and [TryAcquire] use the lock table, which migrations.Up
// creates. For another backend, for defaults, or for leaders, sets and
// once-per-tick jobs, make a [Locker] with [New]. [LockTx] holds a name for the
// length of a transaction that is already open.
//
// A name is 1 to 512 bytes of UTF-8 without NUL, and is compared byte for
// byte. On one database and schema, [Table], [Rows] and [LockTx] share their
// names. Every other backend is a name space of its own.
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
// in the application's transaction, the holder's own row, which then stays
// ahead of every later request. A resource outside the database can instead refuse any
// [Lock.Token] below the highest that it has seen.
//
// The file docs/safety.md in the repository gives the argument step by step.
package sqllock
