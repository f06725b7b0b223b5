// Package redis keeps sqllock's locks in Redis, through go-redis.
//
//	locker := sqllock.New(redis.New(client))
//
// Locks are exclusive, waiters are served in no particular order, and there is
// no Guard: fence writes with the lock's token instead.
//
// # Safety
//
// A lock is one key that is set if absent, with an expiry and the grant's id.
// Every other change is a script that compares the id first. So a lock excludes
// for as long as Redis keeps the key, and memory.go has the rules that cover the
// ways in which it may not. A server that evicts is refused. One that a restart
// can empty gives leases of at most 30 s, and nothing for that long after it
// starts. Grants and renewals wait for as many replicas as the master has had.
// [BestEffort] turns these rules off.
//
// A token is the server's clock in microseconds, or one more than the last
// token if that is greater. If the last token is lost, tokens still rise
// provided that the clock is not behind it.
//
// go-redis sends a command again when its reply is lost, and a command that was
// given up can still arrive. Each script is therefore harmless when it runs
// twice or late. The exception would be an acquire that arrives after its lock
// has gone. So when a copy is unaccounted for, the driver leaves a mark that
// makes the server refuse to make a key for the id, and a holder knows its key
// by the token as well.
//
// # Reading the source
//
// redis.go is the lock on one server and redlock.go the lock on several. Both
// are made of the steps in steps.go, each of which is one script in lua/.
package redis
