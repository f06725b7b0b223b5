package setups_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/cronlock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// runsOf counts the calls of a job that makes these statements, in the run of one tick.
func runsOf(t *testing.T, s targets.Store, statements ...string) (runs int) {
	c, db, l := cron.New(), s.DB(t), s.Locker(t)
	id, err := cronlock.AddTx(c, "@yearly", l, db, "fees", func(ctx context.Context, _ time.Time, tx *sql.Tx) error {
		if runs++; runs > 10 {
			return context.Canceled
		}
		for _, statement := range statements {
			if _, err := tx.ExecContext(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	})
	check.OK(t, err)
	c.Entry(id).Job.Run()
	return runs
}

func TestWorkThatCommitsByItselfIsNotRepeated(t *testing.T) {
	kit.Each(t, kit.InnoDB, func(t *testing.T, ctx context.Context, s targets.Store) {
		check.OK(t, s.Exec("CREATE TABLE work (n int)"))
		check.Equal(t, "runs", runsOf(t, s, "TRUNCATE work", "INSERT INTO work VALUES (1)"), 1)
		check.Is(t, s.Locker(t).DoTx(ctx, s.DB(t), "n", func(_ context.Context, tx *sql.Tx) error {
			_, err := tx.Exec("TRUNCATE work")
			return err
		}), sqllock.ErrCommitUnknown)
	})
}

func TestTickWhoseCommitIsAlwaysRefusedIsGivenUp(t *testing.T) {
	kit.Each(t, postgres, func(t *testing.T, _ context.Context, s targets.Store) {
		check.OK(t, s.Exec("CREATE TABLE work (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)"))
		check.Equal(t, "runs", runsOf(t, s, "INSERT INTO work VALUES (1), (1)"), 5)
	})
}
