// Package driver is the contract between a sqllock.Locker and a store.
//
// A driver makes single attempts. Waiting, renewal, deadlines, reentrancy and
// the settling of doubtful attempts belong to the Locker, so a driver has no
// wait loop and no lease timer. Package drivertest checks an implementation.
//
// Every method is called concurrently and must return promptly once its
// context ends. One driver may serve several Lockers.
//
// This package is for the authors of backends, and may change in any version.
package driver

import (
	"context"
	"database/sql"
	"time"
)

// Driver is what every backend implements. The other interfaces in this
// package are optional; the Locker reports a missing one as
// [errors.ErrUnsupported].
type Driver interface {
	// Acquire makes one attempt and never waits for a holder. It returns a
	// [*Busy] when the name cannot be granted now, and wraps
	// [errors.ErrUnsupported] for a kind of request that it does not serve.
	//
	// The Locker repeats a request with the same ID. If that ID already holds
	// the name, Acquire grants it again. On success the store must keep the
	// grant for at least Grant.Lease from the moment of this call, less Grant.Age.
	Acquire(ctx context.Context, req Request) (Grant, error)

	// Renew keeps each grant for Grant.Lease from the moment of this call, or
	// only verifies it if it is Fixed. It gets at most [MaxRenewals] grants and
	// returns one error for each, in order: nil, one that wraps [ErrLost] if
	// the grant is gone or revoked, [ErrBrief], or any other if the outcome is unknown.
	Renew(ctx context.Context, grants []Grant) []error

	// Release removes whatever g.ID has in the store: a grant, a place in the
	// queue, or the effect of an Acquire that failed or was abandoned. g.Token
	// is zero in the last two cases. Only a request that the network delivers
	// late may still take effect afterwards, and then for one lease.
	//
	// The Locker calls it for every ID, even a lost one, unless the only
	// Acquire returned [ErrNotSent], or a Busy with no Request.Wake. It calls
	// again after [ErrUnavailable] or a timeout, for about one lease. A driver
	// frees its own resources for the ID on the first call.
	//
	// It wraps [ErrLost] if it is certain that the grant had been lost or
	// revoked. A repeat of a call that may have taken effect is no loss.
	Release(ctx context.Context, g Grant) error
}

// MaxRenewals is the most grants that one call of Renew receives.
const MaxRenewals = 1000

// Request asks for one name. The Locker has validated every field.
type Request struct {
	Name  string
	ID    string // random, 32 hex digits; the only proof of ownership
	Owner string // a label for people
	Lease time.Duration

	Fixed  bool // the lease will not be extended
	Shared bool // the read side of a read/write lock
	Limit  int  // if above zero, one of this many permits

	// Wake is nil for a single try. Otherwise the caller will ask again until
	// it is granted or calls Release, so the driver may queue the ID, and may
	// call Wake whenever another attempt is worthwhile. Wake never blocks.
	Wake func()

	// Under is the grants, of any driver, that cannot end before this wait does.
	// A driver may use them to answer [ErrDeadlock]. They have a Name and a Token.
	Under []Grant
}

// Grant returns the grant that answers r with the given fencing token.
func (r Request) Grant(token int64) Grant {
	return Grant{Name: r.Name, ID: r.ID, Token: token, Lease: r.Lease, Fixed: r.Fixed}
}

// Grant is what the store gave to one holder of a name.
type Grant struct {
	Name  string
	ID    string        // that of the request, to which the driver may add
	Token int64         // above zero, and above that of every earlier grant of Name
	Lease time.Duration // as granted, which a server may round

	// Fixed is that of the request. A driver whose grants last as long as a
	// session sets it to false. The Locker then renews the grant, and ends a
	// fixed lease by its own clock, which lets it extend one too.
	Fixed bool

	// Age is how long before the call that returns it the driver made this
	// grant, at most. The store keeps it for Lease from that earlier moment.
	// It is zero unless the driver granted a queued ID ahead of its next call.
	Age time.Duration

	// Brief, if above zero, is less than Lease and takes its place until Renew
	// has returned nil for the grant. The Locker calls Renew within moments, so
	// only a hold that is over by then saves that call. A Fixed grant has none.
	Brief time.Duration

	// Verify, if above zero, is the longest time between two calls of Renew. It is for
	// a grant that the store frees as soon as a session ends, whatever its lease.
	Verify time.Duration

	// Ref is the driver's own. It comes back unchanged with the grant.
	Ref string
}

// Inspector is a driver that can show who holds what.
type Inspector interface {
	// List returns one entry for each live holder of a name that starts with
	// the bytes of prefix, in any order.
	List(ctx context.Context, prefix string) ([]Info, error)
	// Holders returns one entry for each live holder of exactly these names,
	// in any order. The names are distinct and sorted, and there may be any
	// number of them. While a name is watched it is called up to 40 times a
	// second, so it should cost one query, and write nothing.
	Holders(ctx context.Context, names []string) ([]Info, error)
}

// Queuer is an [Inspector] that keeps a queue, and shows it in Info.Waiters.
type Queuer interface {
	Inspector
	// Queues does nothing, and is never called.
	Queues()
}

// Info describes one holder. Times are on the store's clock, and are zero
// where the store does not know them.
type Info struct {
	Name       string
	Owner      string
	Token      int64
	AcquiredAt time.Time
	ExpiresAt  time.Time
	ListedAt   time.Time // when the entry was read: the base for age and time left
	Shared     bool
	Limit      int // the number of permits, if the holder has one of them
	Revoked    bool
	Waiters    []Waiter // the name's queue, first in line first
}

// Waiter describes one place in a name's queue.
type Waiter struct {
	Owner string
	Since time.Time
}

// Revoker is a driver that lets an operator take a name from its holders.
// With a token of zero both methods act on every holder, and neither fails for
// a name that is free. With any other they act on that grant alone, in one
// atomic step, and wrap [ErrLost] if it does not hold the name.
type Revoker interface {
	// Revoke makes Renew report ErrRevoked to the present holders. Their grants
	// stand until they are released or expire.
	Revoke(ctx context.Context, name string, token int64) error
	// ForceRelease ends the present grants at once.
	ForceRelease(ctx context.Context, name string, token int64) error
}

// TickRecorder is a driver that keeps the last finished tick of each name,
// for good. Ticks are whole microseconds, and later than the Unix epoch.
type TickRecorder interface {
	// LastTick returns the tick recorded for g's name, or the zero time, and
	// the store's clock. It sees every tick recorded before g was granted.
	LastTick(ctx context.Context, g Grant) (tick, now time.Time, err error)
	// RecordTick durably raises the record to tick if g still stands, and
	// wraps [ErrLost] if not. It is safe to repeat.
	RecordTick(ctx context.Context, g Grant, tick time.Time) error
}

// Scoper is a driver whose tables may be in any schema of a database.
type Scoper interface {
	// InSchema returns the driver of the locks in that schema, without I/O. The
	// name is text of 1 to 256 bytes, to be taken exactly. Calls with one name
	// should return one value, since Lockers share their watches by driver.
	InSchema(name string) Driver
}

// Pooled is a driver on a pool that other drivers may use too. Lockers whose
// drivers are equal, or have equal spaces, refuse to wait for each other's lock
// from inside it.
type Pooled interface {
	Space() Space
}

// Space is a name space of locks, as seen through one pool.
type Space struct {
	DB       *sql.DB
	Schema   string
	Advisory bool
}

// Closer is a driver that opens connections or starts goroutines of its own.
type Closer interface {
	// Close is called by Locker.Close, after the last Release. It never
	// closes what the application lent to the driver.
	Close(ctx context.Context) error
}

// Combiner is a driver that can ask for several names in one step. The requests
// have distinct names and IDs, and are otherwise alike. Afterwards each grant
// is renewed and released by itself, and each ID is owed a Release as after Acquire.
type Combiner interface {
	// AcquireAll is Acquire for all of the names or none. It returns a grant for
	// each request, in order. Two such calls never wait for each other in a cycle.
	AcquireAll(ctx context.Context, reqs []Request) ([]Grant, error)
	// AcquireAny grants the first of the names that is free. The requests have no
	// Wake, and after a grant only its own ID is owed a Release.
	AcquireAny(ctx context.Context, reqs []Request) (Grant, error)
}
