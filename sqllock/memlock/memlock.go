// Package memlock keeps locks in memory, for the unit tests of applications.
//
// It follows the rule of the lock table, and has all of its features except
// those that need a transaction; a SQLite file serves for Guard and DoTx. It
// starts no goroutine and works under testing/synctest.
package memlock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// New returns an empty store. Lockers that share it exclude each other, as
// processes on one database do.
func New() driver.Driver { return newMemory(new(sync.Map)) }

func newMemory(schemas *sync.Map) *memory {
	return &memory{schemas: schemas, queues: map[string][]*request{}, endings: map[string]error{}, ticks: map[string]time.Time{}}
}

type memory struct {
	schemas *sync.Map // from a name to its *memory

	mu      sync.Mutex
	queues  map[string][]*request // by name, in order; never empty
	endings map[string]error      // why each grant was lost, by id, until its Release
	ticks   map[string]time.Time
	token   int64 // the last one drawn
}

var _ interface {
	driver.Combiner
	driver.Queuer
	driver.Resumer
	driver.Revoker
	driver.Scoper
	driver.TickRecorder
} = (*memory)(nil)

// InSchema returns a store of its own for each name.
func (m *memory) InSchema(name string) driver.Driver {
	d, _ := m.schemas.LoadOrStore(name, newMemory(m.schemas))
	return d.(*memory)
}

func (m *memory) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	grants, err := m.AcquireAll(ctx, []driver.Request{req})
	if err != nil {
		return driver.Grant{}, err
	}
	return grants[0], nil
}

func (m *memory) AcquireAll(_ context.Context, reqs []driver.Request) ([]driver.Grant, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	set := m.enqueue(reqs)
	if i := slices.IndexFunc(set, func(r *request) bool { return !r.holds }); i >= 0 {
		busy := m.busy(set[i])
		for _, r := range set {
			r.lastFor(min(r.Lease, waiterLease))
			if r.Wake == nil {
				m.remove(r)
			}
		}
		return nil, cmp.Or(m.deadlock(set), error(busy))
	}
	grants := make([]driver.Grant, len(set))
	for i, r := range set {
		grants[i] = r.grant()
	}
	return grants, nil
}

func (m *memory) AcquireAny(ctx context.Context, reqs []driver.Request) (driver.Grant, error) {
	var first error
	for _, req := range reqs {
		g, err := m.Acquire(ctx, req)
		if !errors.Is(err, driver.ErrLocked) {
			return g, err
		}
		first = cmp.Or(first, err)
	}
	return driver.Grant{}, first
}

// edit changes the request of a grant, unless that is gone or revoked.
func (m *memory) edit(g driver.Grant, change func(*request)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	r, err := m.granted(g)
	if err == nil && r.revoked {
		err = driver.ErrRevoked
	}
	if err == nil {
		change(r)
	}
	return err
}

func (m *memory) Renew(_ context.Context, grants []driver.Grant) []error {
	errs := make([]error, len(grants))
	for i, g := range grants {
		errs[i] = m.edit(g, func(r *request) {
			if !g.Fixed && !r.kept {
				r.lastFor(g.Lease)
			}
		})
	}
	return errs
}

func (m *memory) Release(_ context.Context, g driver.Grant) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.find(g.Name, g.ID); r != nil {
		m.remove(r)
		if r.revoked {
			return driver.ErrRevoked
		}
	}
	defer delete(m.endings, g.ID)
	return m.endings[g.ID]
}

func (m *memory) Extend(_ context.Context, g driver.Grant, d time.Duration) error {
	return m.edit(g, func(r *request) { r.lastFor(d) })
}

func (m *memory) Keep(_ context.Context, g driver.Grant, d time.Duration) error {
	return m.edit(g, func(r *request) {
		r.kept, r.expires = true, time.Now().Add(d)
		for _, other := range m.queues[r.Name] {
			other.wake() // to learn of the new end
		}
	})
}

func (m *memory) Detach(ctx context.Context, g driver.Grant, d time.Duration) error {
	return m.Keep(ctx, g, d)
}

func (m *memory) Resume(_ context.Context, from driver.Grant, req driver.Request) (g driver.Grant, err error) {
	if m.edit(req.Grant(0), func(r *request) { g = r.grant() }) == nil {
		return g, nil
	}
	err = m.edit(from, func(r *request) {
		*r = request{Request: req, position: r.position, token: m.draw(), since: time.Now(), holds: true}
		g = r.grant()
		for _, other := range m.queues[r.Name] {
			if !other.counted {
				other.token = m.draw()
			}
		}
	})
	return g, err
}

func (*memory) Queues() {}

func (m *memory) Holders(_ context.Context, names []string) (infos []driver.Info, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range names {
		infos = append(infos, m.describe(name)...)
	}
	return infos, nil
}

func (m *memory) List(_ context.Context, prefix string) (infos []driver.Info, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name := range m.queues {
		if strings.HasPrefix(name, prefix) {
			infos = append(infos, m.describe(name)...)
		}
	}
	return infos, nil
}

func (m *memory) Revoke(_ context.Context, name string, token int64) error {
	return m.takeAway(name, token, func(r *request) { r.revoked = true })
}

func (m *memory) ForceRelease(_ context.Context, name string, token int64) error {
	return m.takeAway(name, token, func(r *request) { m.end(r, driver.ErrForcedOut) })
}

func (m *memory) takeAway(name string, token int64, how func(*request)) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	holders := slices.DeleteFunc(slices.Clone(m.queue(name)), func(r *request) bool { return !r.holds || token != 0 && r.token != token })
	if token != 0 && len(holders) == 0 {
		return driver.ErrLost
	}
	for _, r := range holders {
		how(r)
	}
	return nil
}

func (m *memory) LastTick(_ context.Context, g driver.Grant) (tick, now time.Time, _ error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.ticks[g.Name], time.Now(), nil
}

func (m *memory) RecordTick(_ context.Context, g driver.Grant, tick time.Time) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	_, err := m.granted(g)
	if err == nil && tick.After(m.ticks[g.Name]) {
		m.ticks[g.Name] = tick.Round(0)
	}
	return err
}
