package table_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

func TestDoTxOnAPoolOfOne(t *testing.T) {
	kit.Each(t, targets.SQL, func(t *testing.T, ctx context.Context, s targets.Store) {
		db, name := s.DB(t), rand.Text()
		db.SetMaxOpenConns(1)
		l := targets.LockerOn(t, sqllock.Table(db))
		work := func(ctx context.Context, tx *sql.Tx) error { return tx.QueryRowContext(ctx, "SELECT 1").Scan(new(int)) }
		check.OK(t, sqllock.DoTx(ctx, db, name, work))
		check.Is(t, l.DoTx(ctx, db, name, func(context.Context, *sql.Tx) error { return sql.ErrNoRows }), sql.ErrNoRows)
		tick := time.Now()
		for _, want := range []bool{true, false} {
			ran, err := l.OnceTx(ctx, db, name, tick, work)
			check.OK(t, err)
			check.Equal(t, "ran", ran, want)
		}
		check.OK(t, kit.Free(ctx, t, s.Locker(t), name).Release(ctx))
	})
}

func TestCommitThatGetsNoReplyEndsWithItsContext(t *testing.T) {
	kit.Each(t, append([]targets.Target{targets.PostgresPQ}, kit.Networked...), func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		db, l := proxied.DB(t), s.Locker(t)
		defer network.Reset()
		unanswered := func(call func(context.Context) error) error {
			reply, done := network.HoldReply(proxy.Commit), make(chan error, 1)
			ctx, cancel := context.WithCancel(ctx)
			go func() { done <- call(ctx) }()
			check.Receive(t, "the commit", reply.Caught)
			reply.Silence()
			cancel()
			return check.Receive(t, "the call to end", done)
		}
		work := func(context.Context, *sql.Tx) error { return nil }
		check.OK(t, unanswered(func(ctx context.Context) error { return l.DoTx(ctx, db, "n", work) }))
		lock := kit.Free(ctx, t, l, "n")
		check.Is(t, unanswered(func(ctx context.Context) error { return lock.InTx(ctx, db, nil, work) }), sqllock.ErrCommitUnknown)
	})
}

func TestOwnNameThroughAnotherLockerOfThePool(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		for _, c := range []struct {
			outer, inner driver.Driver
			want         error
		}{
			{sqllock.Table(db), sqllock.Table(db), sqllock.ErrAlreadyHeld},
			{sqllock.Table(db), sqllock.Rows(db), sqllock.ErrAlreadyHeld},
			{sqllock.Rows(db), sqllock.Table(db), sqllock.ErrAlreadyHeld},
			{sqllock.Advisory(db), sqllock.Advisory(db), sqllock.ErrAlreadyHeld},
			{sqllock.Advisory(db), sqllock.Table(db), nil},
		} {
			check.Is(t, targets.LockerOn(t, c.outer).Do(ctx, rand.Text(), func(ctx context.Context, lock *sqllock.Lock) error {
				return targets.LockerOn(t, c.inner).Do(ctx, lock.Name(), func(context.Context, *sqllock.Lock) error { return nil })
			}), c.want)
		}
	})
}
