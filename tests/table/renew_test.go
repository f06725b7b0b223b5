package table_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func grant(ctx context.Context, t *testing.T, d driver.Driver, id int, fixed bool) driver.Grant {
	g, err := d.Acquire(ctx, driver.Request{Name: "n", ID: fmt.Sprintf("%032x", id), Lease: check.LongLease, Fixed: fixed})
	check.OK(t, err)
	t.Cleanup(func() { _ = d.Release(context.Background(), g) })
	return g
}

func TestForcedOutHolderIsNotRenewedBesideItsSuccessor(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		d := sqllock.Table(s.DB(t)).(table)
		ends := func() time.Time {
			holders, err := d.Holders(ctx, []string{"n"})
			check.OK(t, err)
			return holders[0].ExpiresAt
		}
		old := grant(ctx, t, d, 1, true)
		check.OK(t, d.ForceRelease(ctx, "n", 0))
		successor := grant(ctx, t, d, 2, false)
		successor.Lease *= 2
		before := ends()
		errs := d.Renew(ctx, []driver.Grant{old, successor})
		check.Is(t, errs[0], driver.ErrLost)
		check.OK(t, errs[1])
		if gain := ends().Sub(before); gain < check.LongLease {
			t.Errorf("the successor's lease gained %v", gain)
		}
	})
}

// The server has sent the rows of the renewal when its commit fails. By the next try, the lock is gone.
func TestRenewalThatFailsAtItsCommitDoesNotCount(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres, targets.PostgresPQ}, func(t *testing.T, ctx context.Context, s targets.Store) {
		db, d := s.DB(t), sqllock.Table(s.DB(t))
		g := grant(ctx, t, d, 1, false)
		check.OK(t, s.Exec("CREATE SEQUENCE tries",
			`CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS
				$$ BEGIN RETURN CASE WHEN nextval('tries') = 1 THEN NEW END; END $$`,
			`CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$`,
			"CREATE TRIGGER skip BEFORE UPDATE ON sqllock_locks FOR EACH ROW EXECUTE FUNCTION skip()",
			"CREATE CONSTRAINT TRIGGER fail AFTER UPDATE ON sqllock_locks INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail()"))
		check.Is(t, d.Renew(ctx, []driver.Grant{g})[0], driver.ErrLost)
		check.Equal(t, "a second try", check.Number(t, db, "SELECT last_value FROM tries") > 1, true)
	})
}

func TestLocksThatAreGoneAreReleasedInBatches(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		l, locks := proxied.Locker(t, kit.LongLease), make([]*sqllock.Lock, 200)
		var group errgroup.Group
		for i := range locks {
			group.Go(func() (err error) {
				locks[i], err = l.Acquire(ctx, fmt.Sprint(i))
				return err
			})
		}
		check.OK(t, group.Wait())
		check.OK(t, s.Exec("UPDATE sqllock_locks SET holder = NULL"))
		network.Latency(20 * time.Millisecond)
		before := network.Requests()
		for _, lock := range locks {
			group.Go(func() error {
				if err := lock.Release(ctx); !errors.Is(err, sqllock.ErrLost) {
					return fmt.Errorf("a lock that is gone: %w", errors.Join(errors.New("not lost"), err))
				}
				return nil
			})
		}
		check.OK(t, group.Wait())
		if n := network.Requests() - before; n >= int64(len(locks)) {
			t.Errorf("%d releases sent %d requests", len(locks), n)
		}
	})
}

type table interface {
	driver.Driver
	driver.Revoker
	driver.Inspector
}
