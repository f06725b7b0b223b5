// Package memlock keeps locks in memory, for the unit tests of applications.
//
// It follows the rules of the lock table, and has all of its features except
// Guard, which needs a database; a SQLite file serves for that. It starts no
// goroutine and works under testing/synctest.
package memlock

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/locks/locks/internal/lockstate"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// New returns an empty store. Lockers that share it exclude each other, as
// processes on one database do. It remembers every name that it has seen.
func New() driver.Driver { return newMemory(new(sync.Map)) }

func newMemory(schemas *sync.Map) *memory {
	return &memory{schemas: schemas, rows: map[string]store.Row{}, waiting: map[string]func(){}}
}

type memory struct {
	schemas *sync.Map // from a name to its *memory

	mu      sync.Mutex
	rows    map[string]store.Row
	waiting map[string]func() // the Wake of each queued id
}

// update applies a step to a name, and stores the change.
func (m *memory) update(name string, step func(*lockstate.State) error) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now().UnixMicro()
	n := lockstate.Absent(name, now)
	if row, ok := m.rows[name]; ok {
		if n, err = lockstate.Load(row, now); err != nil {
			return err
		}
	}
	err = step(n)
	if change, ok := n.Change(); ok {
		m.rows[name] = change.Row
		if wake := m.waiting[change.Wake]; wake != nil {
			wake()
		}
	}
	return err
}

func (m *memory) Acquire(_ context.Context, req driver.Request) (g driver.Grant, err error) {
	for err = lockstate.ErrAgain; errors.Is(err, lockstate.ErrAgain); {
		err = m.update(req.Name, func(n *lockstate.State) (err error) {
			g, _, err = n.Acquire(lockstate.Ask{Request: req, Since: n.Now()})
			if busy := (*driver.Busy)(nil); errors.As(err, &busy) && req.Wake != nil {
				m.waiting[req.ID], busy.Pushed = req.Wake, true
			} else {
				delete(m.waiting, req.ID)
			}
			return err
		})
	}
	return g, err
}

func (m *memory) Renew(_ context.Context, grants []driver.Grant) []error {
	errs := make([]error, len(grants))
	for i, g := range grants {
		errs[i] = m.update(g.Name, func(n *lockstate.State) error { return n.Renew(g) })
	}
	return errs
}

func (m *memory) Release(_ context.Context, g driver.Grant) error {
	return m.update(g.Name, func(n *lockstate.State) error {
		delete(m.waiting, g.ID)
		if !n.Release(g.ID) {
			return lockstate.ErrGone
		}
		return nil
	})
}

func (m *memory) Extend(_ context.Context, g driver.Grant, d time.Duration) error {
	return m.update(g.Name, func(n *lockstate.State) error { return n.Extend(g, d) })
}

func (m *memory) Keep(_ context.Context, g driver.Grant, d time.Duration) error {
	return m.update(g.Name, func(n *lockstate.State) error { return n.Keep(g, d) })
}

func (m *memory) Detach(ctx context.Context, g driver.Grant, d time.Duration) error {
	return m.Keep(ctx, g, d)
}

func (m *memory) Resume(_ context.Context, from driver.Grant, req driver.Request) (g driver.Grant, err error) {
	err = m.update(req.Name, func(n *lockstate.State) (err error) {
		g, _, err = n.Resume(from, lockstate.Ask{Request: req})
		return err
	})
	return g, err
}

func (m *memory) Holders(_ context.Context, names []string) (infos []driver.Info, err error) {
	for _, name := range names {
		err := m.update(name, func(n *lockstate.State) error {
			infos = append(infos, n.Infos()...)
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return infos, nil
}

// InSchema returns a store of its own for each name.
func (m *memory) InSchema(name string) driver.Driver {
	d, _ := m.schemas.LoadOrStore(name, newMemory(m.schemas))
	return d.(*memory)
}

func (m *memory) List(_ context.Context, prefix string) (infos []driver.Info, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, row := range m.rows {
		if strings.HasPrefix(name, prefix) {
			n, err := lockstate.Load(row, time.Now().UnixMicro())
			if err != nil {
				return nil, err
			}
			infos = append(infos, n.Infos()...)
		}
	}
	return infos, nil
}

func (m *memory) Revoke(_ context.Context, name string, _ int64) error {
	return m.update(name, func(n *lockstate.State) error {
		n.Revoke(n.Holders())
		return nil
	})
}

func (m *memory) ForceRelease(_ context.Context, name string, _ int64) error {
	return m.update(name, func(n *lockstate.State) error {
		n.ForceRelease(n.Holders(), false)
		return nil
	})
}

func (m *memory) LastTick(_ context.Context, g driver.Grant) (tick, now time.Time, err error) {
	err = m.update(g.Name, func(n *lockstate.State) error {
		tick, now = n.LastTick()
		return nil
	})
	return tick, now, err
}

func (m *memory) RecordTick(_ context.Context, g driver.Grant, tick time.Time) error {
	return m.update(g.Name, func(n *lockstate.State) error { return n.RecordTick(g.ID, tick) })
}
