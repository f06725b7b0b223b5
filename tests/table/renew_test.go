package table_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func grant(ctx context.Context, t *testing.T, d driver.Driver, name string) driver.Grant {
	g, err := d.Acquire(ctx, driver.Request{Name: name, ID: newID(), Lease: check.LongLease})
	check.OK(t, err)
	t.Cleanup(func() { _ = d.Release(context.Background(), g) })
	return g
}

func newID() string { return fmt.Sprintf("%016x%016x", rand.Uint64(), rand.Uint64()) }

func TestForcedOutHolderIsNotRenewedBesideItsSuccessor(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		d := sqllock.Table(s.DB(t)).(table)
		old := grant(ctx, t, d, "n")
		check.OK(t, d.ForceRelease(ctx, "n", 0))
		errs := d.Renew(ctx, []driver.Grant{old, grant(ctx, t, d, "n")})
		check.Is(t, errs[0], driver.ErrForcedOut)
		check.OK(t, errs[1])
	})
}

// The server has sent its answer when the commit fails.
func TestStepThatFailsAtItsCommitDoesNotCount(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres, targets.PostgresPQ}, func(t *testing.T, ctx context.Context, s targets.Store) {
		d := sqllock.Table(s.DB(t))
		g := grant(ctx, t, d, "n")
		const fail = "CREATE CONSTRAINT TRIGGER fail AFTER INSERT OR UPDATE ON %s INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fail()"
		check.OK(t, s.Exec(`CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$`,
			fmt.Sprintf(fail, "sqllock_heartbeats"), fmt.Sprintf(fail, "sqllock_locks")))
		check.Is(t, d.Renew(ctx, []driver.Grant{g})[0], driver.ErrUnavailable)
		_, err := s.Locker(t).TryAcquire(ctx, "other")
		check.Is(t, err, driver.ErrUnavailable)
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
		check.OK(t, s.Exec("DELETE FROM sqllock_locks"))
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
	driver.Combiner
	driver.Resumer
	driver.Revoker
	driver.Inspector
}
