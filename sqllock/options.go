package sqllock

import (
	"log/slog"
	"time"
)

const (
	defaultLease  = 30 * time.Second
	minLease      = 100 * time.Millisecond
	maxLease      = 24 * time.Hour
	maxMaxHold    = 10 * 365 * 24 * time.Hour
	maxLimit      = 1000
	maxOwnerBytes = 255
	// maxSchemaBytes is above the limit of every server.
	maxSchemaBytes = 256
)

// Option changes one call or, given to [New], every call that it applies to.
// Given to a call that it does not apply to, it is [ErrInvalidArgument].
type Option struct {
	name  string
	kind  optionKind
	apply func(*config)
	err   error
}

// optionKind is a set of related options. Each call states those it takes.
type optionKind uint16

const (
	optLease   optionKind = 1 << iota // WithLease, WithoutRenewal, WithMaxHold
	optHolder                         // WithOwner, WithMinHold
	optReport                         // WithLogger, WithObserver
	optWait                           // WithMaxWait
	optMode                           // Shared, WithLimit
	optReenter                        // Reentrant
	optTx                             // options of LockTx alone
	optToken                          // IfToken
	optBegin                          // WithTxOptions
	optSchema                         // WithSchema, which every call takes

	optHold    = optLease | optHolder | optReport
	forAny     = optHold | optWait | optMode
	forResume  = optHold | optWait
	forAcquire = optHold | optWait | optMode | optReenter
	forTry     = optHold | optMode | optReenter
	forOnce    = optHold | optWait | optReenter
	forLead    = optHold | optReenter
)

// WithLease sets how long a lock outlives a holder that has died or is cut
// off: from 100 ms to 24 h. The default is 30 s.
func WithLease(d time.Duration) Option {
	o := Option{name: "WithLease", kind: optLease, apply: func(c *config) { c.lease = d }}
	if d < minLease || d > maxLease {
		o.err = invalid("the lease is %v, and must be from %v to 24h", d, minLease)
	}
	return o
}

// WithoutRenewal makes the lease fixed: the lock is lost after nine tenths of
// it, unless [Lock.Extend] is called. By default a lock is renewed until it is released.
func WithoutRenewal() Option {
	return Option{name: "WithoutRenewal", kind: optLease, apply: func(c *config) { c.fixed = true }}
}

// WithMinHold keeps the name taken for at least d, up to 24 h, from the grant. A
// release before then returns at once, and the store frees the name when d is
// over, even if the process has exited. A holder that crashes is bounded by its
// lease as usual. By default a release frees the name.
//
// It keeps replicas whose clocks differ from each running a quick job, where the
// scheduler names no tick for [Locker.Once].
func WithMinHold(d time.Duration) Option {
	o := Option{name: "WithMinHold", kind: optHolder, apply: func(c *config) { c.minHold = d }}
	if d < 0 || d > maxLease {
		o.err = invalid("the minimum hold is %v, and must be from 0 to 24h", d)
	}
	return o
}

// WithMaxHold bounds a hung callback or a forgotten release. The lock is lost, with
// [ErrExpired], d after its grant. The name is freed once the holder has had its
// time to stop: a ninth of d, or a tenth of the lease if that is less. By default
// a lock is held until it is released.
func WithMaxHold(d time.Duration) Option {
	o := Option{name: "WithMaxHold", kind: optLease, apply: func(c *config) { c.maxHold = d }}
	if d <= 0 {
		o.err = invalid("the longest hold is %v, and must be above 0", d)
	}
	d = min(d, maxMaxHold) // so that adding to it cannot overflow
	return o
}

// IfToken makes [Locker.Revoke] or [Locker.ForceRelease] act only on the grant
// with this token. If that no longer holds the name, they change nothing and
// return [ErrLost]. By default they act on whoever holds the name.
func IfToken(token int64) Option {
	o := Option{name: "IfToken", kind: optToken, apply: func(c *config) { c.token = token }}
	if token <= 0 {
		o.err = invalid("the token is %d, and must be above 0", token)
	}
	return o
}

// WithMaxWait gives up with [ErrLocked] if the name is still busy after d.
// It bounds the wait alone, never the hold or a callback, and zero means one
// try. By default only the context bounds the wait.
func WithMaxWait(d time.Duration) Option {
	o := Option{name: "WithMaxWait", kind: optWait, apply: func(c *config) { c.bounded, c.maxWait = true, d }}
	if d < 0 {
		o.err = invalid("the longest wait is %v, and must not be negative", d)
	}
	return o
}

// Reentrant lets a call whose context comes from a lock on the same name and
// Locker enter that lock. It gets a [Lock] of its own with the same token, and
// the last release frees the name. By default such a call is [ErrAlreadyHeld],
// as it always is for a permit, for Once, for an exclusive lock asked for from
// inside a shared one, and through another Locker of the same pool and schema.
//
// The lock keeps the lease, longest hold and owner that it was granted with. A re-entry that
// asks for another lease succeeds, and logs a warning.
func Reentrant() Option {
	return Option{name: "Reentrant", kind: optReenter, apply: func(c *config) { c.reentrant = true }}
}

// WithOwner sets the label that List and the reaper show: up to 255 bytes of
// UTF-8. It never decides ownership. The default is "host:pid".
func WithOwner(label string) Option {
	o := Option{name: "WithOwner", kind: optHolder, apply: func(c *config) { c.owner = label }}
	if problem := textProblem(label, maxOwnerBytes); problem != "" {
		o.err = invalid("the owner label %s", problem)
	}
	return o
}

// Shared takes the read side of a read/write lock: shared holders overlap
// with each other, and with nobody else. By default a lock is exclusive.
func Shared() Option {
	return Option{name: "Shared", kind: optMode, apply: func(c *config) { c.shared = true }}
}

// WithLimit takes one of n permits, for n from 1 to 1,000. Each request counts by
// its own n: it holds once fewer than n permits are ahead of it. An exclusive or
// shared lock on the name waits for every permit. By default a lock is exclusive.
func WithLimit(n int) Option {
	o := Option{name: "WithLimit", kind: optMode, apply: func(c *config) { c.limit = n }}
	if n < 1 || n > maxLimit {
		o.err = invalid("the limit is %d, and must be from 1 to %d", n, maxLimit)
	}
	return o
}

// WithSchema says which schema has sqllock's tables; on MySQL and MariaDB, which
// database. The name is taken exactly, capitals included, and needs no quotes.
// Two schemas share no lock.
//
// It is for [New], [Acquire], [TryAcquire], [Do], [DoTx] and [LockTx]. A call on a
// Locker may only repeat the Locker's own schema. By default the tables are
// where the first connection finds them.
func WithSchema(name string) Option {
	o := Option{name: "WithSchema", kind: optSchema, apply: func(c *config) { c.schema = name }}
	if problem := textProblem(name, maxSchemaBytes); problem != "" {
		o.err = invalid("the schema name %s", problem)
	}
	return o
}

// WithLogger sets where lost locks, stuck names and failures that no call returns
// are reported, at level Warn. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option {
	o := Option{name: "WithLogger", kind: optReport, apply: func(c *config) { c.logger = logger }}
	if logger == nil {
		o.err = invalid("the logger is nil; slog.New(slog.DiscardHandler) gives a silent one")
	}
	return o
}

// WithObserver reports every [Event] to fn. By default there is no observer.
func WithObserver(fn Observer) Option {
	return Option{name: "WithObserver", kind: optReport, apply: func(c *config) { c.observer = fn }}
}
