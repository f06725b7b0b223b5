package table_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// setCounter sets the counter of tokens, as far as the server lets it.
func setCounter(t *testing.T, s targets.Store, next int64) {
	statement := "ALTER TABLE sqllock_locks AUTO_INCREMENT = "
	if s.IsPostgres() {
		statement = "ALTER SEQUENCE sqllock_tokens RESTART "
	} else if s.Target == targets.SQLite {
		statement = "UPDATE sqllock_tokens SET token = "
	}
	check.OK(t, s.Exec(fmt.Sprint(statement, next)))
}

// rising returns a function that fails the test unless each lock's token is above the last.
func rising(t *testing.T, last *int64) func(when string, lock *sqllock.Lock) *sqllock.Lock {
	return func(when string, lock *sqllock.Lock) *sqllock.Lock {
		t.Helper()
		if lock.Token() <= *last {
			t.Errorf("%s the token went from %d to %d", when, *last, lock.Token())
		}
		*last = lock.Token()
		return lock
	}
}

func TestTokensRiseWhateverBecomesOfTheCounter(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		var last int64
		a, b, rises := s.Locker(t), s.Locker(t), rising(t, &last)
		check.OK(t, rises("at first", kit.Free(ctx, t, a, "n")).Release(ctx))
		setCounter(t, s, 1)
		lock := rises("after a reset", kit.Free(ctx, t, a, "n"))
		setCounter(t, s, 1)
		next := kit.Pending(ctx, t, b, "n")
		kit.Queued(ctx, t, a, "n", 1)
		check.OK(t, lock.Release(ctx))
		check.OK(t, rises("after a reset under a holder", kit.Granted(t, next)).Release(ctx))

		// A clock that steps back leaves the counter ahead of it.
		last += time.Hour.Microseconds()
		setCounter(t, s, last+1)
		handle, err := rises("with the clock behind", kit.Free(ctx, t, a, "n")).Detach(ctx, check.LongLease)
		check.OK(t, err)
		lock, err = b.Resume(ctx, handle)
		check.OK(t, err)
		rises("at a resume with the clock behind", lock)

		// With both lost, no request may get ahead of the holder.
		setCounter(t, s, 1)
		for name, mode := range modes {
			if _, err := a.Acquire(ctx, "n", mode, sqllock.WithMaxWait(200*time.Millisecond)); err == nil {
				t.Fatalf("a request (%s) holds beside the holder", name)
			}
		}
	})
}

func TestTokensRiseAcrossAResumeWithWaiters(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		var last int64
		a, rises := s.Locker(t, kit.LongLease), rising(t, &last)
		lock, first := goingRound(ctx, t, a, s.Locker(t), "n")
		waits := []<-chan *sqllock.Lock{first}
		for _, mode := range modes {
			waits = append(waits, kit.Pending(ctx, t, s.Locker(t), "n", mode))
			kit.Queued(ctx, t, a, "n", len(waits))
		}
		for _, next := range waits {
			handle, err := rises("at a grant", lock).Detach(ctx, check.LongLease)
			check.OK(t, err)
			lock, err = a.Resume(ctx, handle)
			check.OK(t, err)
			check.OK(t, rises("at a resume", lock).Release(ctx))
			lock = kit.Granted(t, next)
			infos, err := a.Holders(ctx, "n")
			check.OK(t, err)
			check.Equal(t, "the listed token", infos[0].Token, lock.Token())
		}
	})
}

// The row comes back as it would on a replica that is promoted with lag, or in a restore.
func TestTokensRisePastAWaiterWhoseExpiryIsForgotten(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		var last int64
		proxied, network := s.Proxied(t)
		l, rises := s.Locker(t, kit.LongLease), rising(t, &last)
		lock := kit.Free(ctx, t, l, "n")
		passed := kit.Pending(ctx, t, proxied.Locker(t, kit.LongLease), "n")
		kit.Queued(ctx, t, l, "n", 1)
		network.BlackHole(true)
		check.OK(t, s.Exec("CREATE TABLE replica AS SELECT * FROM sqllock_locks WHERE state = 'waiting'"))
		check.OK(t, lock.Release(ctx))
		check.OK(t, rises("past the waiter", kit.Acquire(ctx, t, l, "n")).Release(ctx))
		check.OK(t, s.Exec("INSERT INTO sqllock_locks SELECT * FROM replica"))
		network.BlackHole(false)
		rises("once the waiter was back,", kit.Granted(t, passed))
	})
}
