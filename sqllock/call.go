package sqllock

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"
	"weak"

	"github.com/locks/locks/internal/weakmap"
	"github.com/locks/locks/sqllock/driver"
)

// Acquire is [Locker.Acquire] on the lock table of db. Acquire, TryAcquire, Do and
// DoTx share one Locker for each db and schema, which needs no closing.
func Acquire(ctx context.Context, db *sql.DB, name string, opts ...Option) (*Lock, error) {
	return lockerOf(db, opts).Acquire(ctx, name, opts...)
}

// TryAcquire is [Locker.TryAcquire] on the lock table of db.
func TryAcquire(ctx context.Context, db *sql.DB, name string, opts ...Option) (*Lock, error) {
	return lockerOf(db, opts).TryAcquire(ctx, name, opts...)
}

// Do is [Locker.Do] on the lock table of db.
func Do(ctx context.Context, db *sql.DB, name string, fn func(context.Context, *Lock) error, opts ...Option) error {
	return lockerOf(db, opts).Do(ctx, name, fn, opts...)
}

// DoTx is [Locker.DoTx] on the lock table of db.
func DoTx(ctx context.Context, db *sql.DB, name string, fn func(context.Context, *sql.Tx) error, opts ...Option) error {
	return lockerOf(db, opts).DoTx(ctx, db, name, fn, opts...)
}

var tableLockers weakmap.Map[sql.DB, schemaLockers]

// schemaLockers has a db's Locker for each schema, while anything refers to it.
type schemaLockers struct {
	mu       sync.Mutex
	bySchema map[string]weak.Pointer[Locker]
}

// lockerOf returns the one Locker of the calls above for db and the schema
// that opts choose.
func lockerOf(db *sql.DB, opts []Option) *Locker {
	if db == nil {
		return New(Table(nil))
	}
	schema := schemaOf(opts)
	s := tableLockers.Get(db)
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.bySchema[schema].Value(); l != nil {
		return l
	}
	var inSchema Option
	if schema != "" {
		inSchema = WithSchema(schema)
	}
	l := New(Table(db), inSchema)
	if s.bySchema == nil {
		s.bySchema = map[string]weak.Pointer[Locker]{}
	}
	s.bySchema[schema] = weak.Make(l)
	runtime.AddCleanup(l, s.forget, schema)
	return l
}

func (s *schemaLockers) forget(schema string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.bySchema[schema].Value() == nil {
		delete(s.bySchema, schema)
	}
}

// schemaOf returns the schema that opts choose, or "".
func schemaOf(opts []Option) string {
	for _, o := range slices.Backward(opts) {
		if o.kind == optSchema && o.err == nil {
			var c config
			o.apply(&c)
			return c.schema
		}
	}
	return ""
}

// begin admits a call, which must end with l.calls.Done.
func (l *Locker) begin(takes optionKind, opts []Option) (*config, error) {
	if l.unusable != nil {
		return nil, l.unusable
	}
	cfg, err := configure(takes, l.defaults, opts)
	if err != nil {
		return nil, err
	}
	if _, keeps := l.driver.(driver.Keeper); cfg.minHold > 0 && !keeps {
		return nil, unsupported("WithMinHold; use the lock table or Redis")
	}
	if cfg.schema != l.schema {
		return nil, invalid("the Locker is not in schema %q; give WithSchema to New", cfg.schema)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.isClosed {
		return nil, ErrClosed
	}
	l.calls.Add(1)
	return cfg, nil
}

type config struct {
	lease     time.Duration
	fixed     bool
	bounded   bool // maxWait applies, which is zero for a try
	maxWait   time.Duration
	reentrant bool
	owner     string
	shared    bool
	limit     int
	advisory  bool
	schema    string // empty unless WithSchema was given
	minHold   time.Duration
	txOptions sql.TxOptions
	maxHold   time.Duration // zero if there is no limit
	token     int64         // that of IfToken, or zero
	ownLease  bool          // the call itself, and not a default, gave WithLease or WithoutRenewal
	reporter

	// answered is set once the store has granted the call a name, or made it wait.
	answered atomic.Bool
}

var defaultOwner = sync.OnceValue(func() string {
	host, _ := os.Hostname() // the label is still of use without it
	return fmt.Sprintf("%.200s:%d", host, os.Getpid())
})

// configure applies those defaults that the call takes, then its own options.
func configure(takes optionKind, defaults, opts []Option) (*config, error) {
	c := &config{lease: defaultLease, owner: defaultOwner(), bounded: takes&optWait == 0}
	takes |= optSchema
	for _, o := range defaults {
		if o.err != nil {
			return nil, o.err
		}
		if o.kind&(optTx|optToken) != 0 {
			return nil, invalid("%s does not apply to a Locker", o.name)
		}
		if o.kind&takes != 0 {
			o.apply(c)
		}
	}
	for _, o := range opts {
		switch {
		case o.err != nil:
			return nil, o.err
		case o.apply == nil: // the zero Option changes nothing
		case o.kind&takes == 0:
			return nil, invalid("%s does not apply to this call", o.name)
		default:
			o.apply(c)
			c.ownLease = c.ownLease || o.kind == optLease
		}
	}
	if c.shared && c.limit > 0 {
		return nil, invalid("Shared and WithLimit exclude each other")
	}
	if c.maxHold > 0 && c.minHold > c.maxHold {
		return nil, invalid("the minimum hold, %v, is above the longest, %v", c.minHold, c.maxHold)
	}
	return c, nil
}

// waitLimit is when a wait that starts now must end, or the zero time.
func (c *config) waitLimit() time.Time {
	if !c.bounded {
		return time.Time{}
	}
	return time.Now().Add(c.maxWait)
}

const maxNameBytes = 512

func checkName(name string) error {
	if problem := textProblem(name, maxNameBytes); problem != "" {
		return fmt.Errorf("%w: it %s", ErrInvalidName, problem)
	}
	return nil
}

// textProblem says why not every store could keep s, if that is so.
func textProblem(s string, maxBytes int) string {
	switch {
	case s == "":
		return "is empty"
	case len(s) > maxBytes:
		return fmt.Sprintf("has %d bytes, and the limit is %d", len(s), maxBytes)
	case !utf8.ValidString(s):
		return "is not valid UTF-8"
	case strings.ContainsRune(s, 0):
		return "contains a NUL byte"
	}
	return ""
}

// reporter is where the events and warnings of a call go.
type reporter struct {
	logger   *slog.Logger
	observer Observer
}

func (c reporter) observe(ctx context.Context, e Event) {
	if c.observer != nil {
		c.observer(ctx, e)
	}
}

func (c reporter) warn(ctx context.Context, msg, name string, err error) {
	cmp.Or(c.logger, slog.Default()).WarnContext(ctx, "sqllock: "+msg, "name", name, "error", err)
}
