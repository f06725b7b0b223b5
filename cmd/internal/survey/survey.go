// Package survey reads a SQL store for an operator: who holds, who waits, and
// which sessions of the server are in the way.
package survey

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"time"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/queue"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

const (
	stepLimit = 30 * time.Second
	// conflictLimit is how long a step is tried again while writers are in its way.
	conflictLimit = 10 * time.Second
)

// Site is one schema of a database.
type Site struct {
	DB     *sql.DB
	Schema string
	// Lenient accepts tables that are missing, or on which locks are refused.
	Lenient bool
	// Unseen, if set, lets Walk go on for a user who may not look for guards. It gets the reason.
	Unseen func(error)
}

// Name is all that is known of one name.
type Name struct {
	queue.Queue
	Holders []driver.Info
	Waiters []driver.Waiter
	Blocked bool // a guard has outlived its holder

	LastTick time.Time // from Read and Look; zero if there is none

	// These come only from Look.
	Blockers []store.Blocker
	Endings  []store.Ending // the last, if any
	Cycle    []string       // the names of a deadlock that a waiter is in, from this one on
}

// Do borrows a connection for one step, so a slow reader of the output holds none.
// fn may run again after an error.
func (s Site) Do(ctx context.Context, fn func(context.Context, *sql.Conn, store.Dialect) error) error {
	open := dialect.Open
	if s.Lenient {
		open = dialect.Inspect
	}
	detect := func(ctx context.Context, conn *sql.Conn) (store.Dialect, error) {
		return open(ctx, s.DB, conn, s.Schema)
	}
	for start := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		err := sqlconn.Apart(s.DB, dialect.Explain).Do(ctx, stepLimit, detect, fn)
		if !errors.Is(err, store.ErrConflict) || time.Since(start) > conflictLimit {
			return err
		}
	}
}

func nameOf(q queue.Queue) Name {
	n := Name{Queue: q}
	n.Holders, n.Waiters = q.Describe()
	return n
}

// Walk visits, in order, each name with a prefix that is held, waited for or
// blocked. It keeps one page in memory.
func (s Site) Walk(ctx context.Context, prefix string, visit func(Name) error) error {
	for from := prefix; ; {
		var (
			page   []queue.Queue
			guards []store.OpenGuard
			next   string
		)
		err := s.Do(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
			if page, next, err = d.Page(ctx, conn, from, queue.End(prefix)); err != nil {
				return err
			}
			if guards = deadRows(page); len(guards) > 0 {
				guards, err = d.(store.Inspector).OpenGuards(ctx, conn, guards)
			}
			if errors.Is(dialect.Explain(err), store.ErrDenied) && s.Unseen != nil {
				s.Unseen(err)
				s.Unseen, err = func(error) {}, nil
			}
			return err
		})
		if err != nil {
			return err
		}
		for _, q := range page {
			n := nameOf(q)
			n.Blocked = slices.ContainsFunc(guards, func(g store.OpenGuard) bool { return g.Name == q.Name })
			if !n.Blocked && len(n.Holders)+len(n.Waiters) == 0 {
				continue
			}
			if err := visit(n); err != nil {
				return err
			}
		}
		if from = next; from == "" {
			return nil
		}
	}
}

// deadRows returns the requests whose lease is over, which a guard may still have locked.
func deadRows(page []queue.Queue) (dead []store.OpenGuard) {
	for _, q := range page {
		for _, r := range q.Rows {
			if !r.Until.After(q.Now) {
				dead = append(dead, store.OpenGuard{Name: q.Name, Position: r.Position})
			}
		}
	}
	return dead
}

// Read returns what the lock table says of a name, and tries no lock.
func (s Site) Read(ctx context.Context, name string) (n Name, err error) {
	n.Name = name
	err = s.Do(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) error {
		if !d.(store.Catalog).Has("sqllock_ticks") {
			return nil
		}
		found, err := d.Queues(ctx, conn, []string{name})
		if err != nil {
			return err
		}
		if len(found) > 0 {
			n = nameOf(found[0])
		}
		tick, err := d.LastTick(ctx, conn, name)
		n.LastTick = tick.Last
		return err
	})
	return n, err
}

// Look is Read with all else that bears on the name, under every strategy.
func (s Site) Look(ctx context.Context, name string) (Name, error) {
	var blockers []store.Blocker
	err := s.Do(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		blockers, err = d.(store.Inspector).Blockers(ctx, s.DB, conn, name, s.Schema != "")
		return err
	})
	if err != nil {
		return Name{}, err
	}
	n, err := s.Read(ctx, name)
	if err != nil {
		return n, err
	}
	n.Blockers, n.Blocked = blockers, slices.ContainsFunc(blockers, n.Outlived)
	err = s.Do(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		if !d.(store.Catalog).Has("sqllock_endings") {
			return nil
		}
		if n.Endings, err = d.Endings(ctx, conn, name, 1); err == nil {
			n.Cycle, err = cycle(ctx, conn, d, n.Queue)
		}
		return err
	})
	return n, err
}

// cycle looks for a deadlock among the waits of a queue. It reads more and more
// names, each time in one snapshot, until it has all that those waits lead to.
func cycle(ctx context.Context, conn *sql.Conn, d store.Dialect, of queue.Queue) ([]string, error) {
	g, names := queue.Graph{of.Name: of}, []string{of.Name}
	for {
		for _, r := range g[of.Name].Rows {
			if len(r.Under) == 0 {
				continue
			}
			if found, _ := g.Cycle(of.Name, r.Position); found != nil {
				return found, nil
			}
			names = append(names, g.Needs(of.Name, r.Position)...)
		}
		slices.Sort(names)
		if names = slices.Compact(names); len(names) == len(g) {
			return nil, nil
		}
		queues, err := d.Queues(ctx, conn, names)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			g[name] = queue.Queue{}
		}
		for _, q := range queues {
			g[q.Name] = q
		}
	}
}

// Outlived reports whether b is a guard whose holder has gone. One without a
// position has all of a SQLite file.
func (n Name) Outlived(b store.Blocker) bool {
	return b.Open && b.Kind == store.ByGuard && (b.Position == 0 && len(n.Holders) == 0 ||
		slices.ContainsFunc(n.Rows, func(r queue.Row) bool { return r.Position == b.Position && !r.Until.After(n.Now) }))
}

// End runs the End of a [store.BlockerSession].
func (s Site) End(ctx context.Context, statement string) error {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	_, err := s.DB.ExecContext(ctx, statement)
	return err
}

// HeldRow looks for a row lock that is held.
func (s Site) HeldRow(ctx context.Context) (held store.HeldRow, err error) {
	for from, next := "", ""; ; from = next {
		err = s.Do(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
			held, next, err = d.(store.Inspector).HeldRow(ctx, conn, from)
			return err
		})
		if err != nil || next == "" {
			return held, err
		}
	}
}

// ResetTick forgets the last tick of a name.
func (s Site) ResetTick(ctx context.Context, name string) error {
	return s.Do(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) error {
		return d.(store.Inspector).ResetTick(ctx, conn, name)
	})
}
