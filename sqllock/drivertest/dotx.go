package drivertest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
)

// counter is a table of one number, which the test drops at its end.
type counter struct {
	s     *suite
	db    *sql.DB
	table string
}

func (s *suite) counter() counter {
	c := counter{s, s.OpenDB(s.T), "drivertest_" + strings.ToLower(rand.Text())}
	for _, statement := range []string{"CREATE TABLE %s (id integer PRIMARY KEY, n integer)", "INSERT INTO %s VALUES (1, 0)"} {
		_, err := c.db.ExecContext(s.ctx, fmt.Sprintf(statement, c.table))
		s.must(err)
	}
	s.Cleanup(func() {
		_, err := c.db.Exec("DROP TABLE " + c.table)
		s.check(err)
	})
	return c
}

// add reads and then writes, so that only a lock keeps it from losing an update.
// Its first statement changes nothing, and takes SQLite's one write lock.
func (c counter) add(ctx context.Context, tx *sql.Tx) error {
	var n int
	_, err := tx.ExecContext(ctx, "DELETE FROM "+c.table+" WHERE 1 = 0")
	if err == nil {
		err = tx.QueryRowContext(ctx, "SELECT n FROM "+c.table).Scan(&n)
	}
	if err == nil {
		_, err = tx.ExecContext(ctx, fmt.Sprintf("UPDATE %s SET n = %d", c.table, n+1))
	}
	return err
}

func (c counter) is(want int) {
	c.s.Helper()
	var n int
	c.s.must(c.db.QueryRowContext(c.s.ctx, "SELECT n FROM "+c.table).Scan(&n))
	if n != want {
		c.s.Fatalf("%d transactions were committed, want %d", n, want)
	}
}

func doTxLosesNoUpdate(s *suite) {
	c := s.counter()
	s.crowd(3, 2, func(l *sqllock.Locker, _ int) {
		for range 5 {
			s.check(l.DoTx(s.ctx, c.db, s.name, c.add))
		}
	})
	c.is(30)
}

func doTxCommitsAllOrNothing(s *suite) {
	a, b, c := s.locker(), s.locker(), s.counter()
	freed := func(want int) {
		s.Helper()
		c.is(want)
		s.must(s.free(b).Release(s.ctx))
	}
	s.must(a.DoTx(s.ctx, c.db, s.name, c.add, sqllock.WithTxOptions(sql.TxOptions{Isolation: sql.LevelSerializable})))
	freed(1)

	failure := errors.New("the work failed")
	s.is(a.DoTx(s.ctx, c.db, s.name, func(ctx context.Context, tx *sql.Tx) error { return errors.Join(c.add(ctx, tx), failure) }), failure)
	freed(1)

	forceOut := onEvent(sqllock.EventAcquired, func() { s.check(b.ForceRelease(s.ctx, s.name)) })
	s.is(a.DoTx(s.ctx, c.db, s.name, c.add, forceOut), sqllock.ErrLost)
	freed(1)

	// The commit releases neither a lock that it re-entered nor a minimum hold.
	outer := s.free(a)
	s.must(a.DoTx(outer.Context(), c.db, s.name, c.add, sqllock.Reentrant()))
	s.busy(b)
	s.must(outer.Release(s.ctx))
	freed(2)
	s.must(a.DoTx(s.ctx, c.db, s.name, c.add, sqllock.WithMinHold(longLease)))
	s.busy(b)
	c.is(3)
}

// severed is a transaction whose commit gets no reply.
type severed struct {
	driver.Tx
	tx      *sql.Tx
	fn      func(context.Context, *sql.Tx) error
	arrives bool
}

var errSevered = errors.New("the connection broke")

func (t severed) Run(ctx context.Context) error  { return t.fn(ctx, t.tx) }
func (t severed) Rollback(context.Context) error { return t.tx.Rollback() }

func (t severed) Commit(context.Context) error {
	if t.arrives {
		return errors.Join(t.tx.Commit(), errSevered)
	}
	return errors.Join(t.tx.Rollback(), errSevered)
}

func (c counter) severed(arrives bool) driver.Work {
	return func(ctx context.Context, opts sql.TxOptions) (driver.WorkTx, error) {
		tx, err := c.db.BeginTx(ctx, &opts)
		return severed{sqllock.AsTx(tx), tx, c.add, arrives}, err
	}
}

func lostCommitIsSettled(s *suite) {
	a, b, c := s.locker(), s.locker(), s.counter()
	if err := a.DoTxWith(s.ctx, s.name, c.severed(true)); !errors.Is(err, sqllock.ErrCommitUnknown) {
		s.must(err)
	}
	c.is(1)
	if err := b.DoTxWith(s.ctx, s.name, c.severed(false)); !errors.Is(err, sqllock.ErrCommitUnknown) {
		s.is(err, errSevered)
	}
	c.is(1)
	s.acquire(a)
}

func onceTxCommitsOnce(s *suite) {
	c, tick := s.counter(), time.Now()
	if _, err := s.locker().OnceTxWith(s.ctx, s.name, tick, c.severed(false)); err == nil {
		s.Fatal("a commit that never arrived passed for done")
	}
	s.crowd(3, 2, func(l *sqllock.Locker, _ int) {
		_, err := l.OnceTx(s.ctx, c.db, s.name, tick, c.add)
		s.check(err)
	})
	c.is(1)

	l, tick := s.locker(), tick.Add(time.Second)
	if _, err := l.OnceTxWith(s.ctx, s.name, tick, c.severed(true)); !errors.Is(err, sqllock.ErrCommitUnknown) {
		s.must(err)
	}
	ran, err := l.Once(s.ctx, s.name, tick, func(context.Context, *sqllock.Lock) error { return nil })
	s.must(err)
	if c.is(2); ran {
		s.Error("the tick was not recorded with its work")
	}
}
