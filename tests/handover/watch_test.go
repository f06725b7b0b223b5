package handover_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// follow watches name until stop, and sends the owner of each state: "" for none.
func follow(ctx context.Context, t *testing.T, l *sqllock.Locker, name string) (owners <-chan string, stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	seen := make(chan string, 100)
	var wg sync.WaitGroup
	wg.Go(func() {
		defer close(seen)
		for holders, err := range l.Watch(ctx, name) {
			switch {
			case errors.Is(err, sqllock.ErrUnavailable) || ctx.Err() != nil:
			case err != nil:
				t.Error(err)
			case len(holders) == 0:
				seen <- ""
			default:
				seen <- holders[0].Owner
			}
		}
	})
	stop = func() {
		cancel()
		wg.Wait()
	}
	t.Cleanup(stop)
	return seen, stop
}

func sees(t *testing.T, owners <-chan string, want string) {
	t.Helper()
	for owner := range owners {
		if owner == want {
			return
		}
	}
	t.Fatalf("the watch ended before it saw %q", want)
}

func TestWatchGoesOnThroughARestart(t *testing.T) {
	kit.Slow(t)
	t.Parallel()
	for _, target := range []targets.Target{targets.Postgres, targets.MySQL, targets.MariaDB, redis, zooKeeper} {
		t.Run(target.Name, func(t *testing.T) {
			t.Parallel()
			server := servers.Private(t, target.Kind)
			s, _, err := target.CreateOn(server)
			check.OK(t, err)
			check.OK(t, s.Migrate())
			locks, err := s.Open(t).Locks("")
			check.OK(t, err)
			d := &counted{Driver: locks}
			ctx, cancel := context.WithTimeout(t.Context(), 3*check.Patience) // a server can be slow to start
			defer cancel()
			owners, _ := follow(ctx, t, targets.LockerOn(t, d), "leader")
			sees(t, owners, "")

			for owner, halt := range map[string]func(){"after a stop": server.Stop, "after a crash": server.Crash} {
				before := d.failures.Load()
				halt()
				check.Eventually(t, "the watch to meet the outage", func() bool { return d.failures.Load() > before })
				check.OK(t, server.Start())
				check.OK(t, s.Locker(t, sqllock.WithOwner(owner)).Lead(ctx, "leader", func(context.Context, *sqllock.Lock) error {
					sees(t, owners, owner)
					return nil
				}))
			}
		})
	}
}

// counted counts the rounds of the watches on a driver.
type counted struct {
	driver.Driver
	rounds, failures atomic.Int64
}

func (d *counted) Holders(ctx context.Context, names []string) ([]driver.Info, error) {
	defer d.rounds.Add(1)
	infos, err := d.Driver.(driver.Inspector).Holders(ctx, names)
	if err != nil {
		d.failures.Add(1)
	}
	return infos, err
}

func (d *counted) await(t *testing.T, rounds int64) (took int64) {
	start := d.rounds.Load()
	check.Eventually(t, "the rounds", func() bool { return d.rounds.Load()-start >= rounds })
	return d.rounds.Load() - start
}

func TestManyWatchesCostWhatOneDoes(t *testing.T) {
	each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store, name string) {
		proxied, network := s.Proxied(t)
		db := proxied.DB(t)
		d := &counted{Driver: sqllock.Table(db)}
		lockers := []*sqllock.Locker{targets.LockerOn(t, d), targets.LockerOn(t, d)}
		var stops []func()
		// It returns the round trips of a round, once there are n watches.
		cost := func(n int) float64 {
			var started []<-chan string
			for i := len(stops); i < n; i++ {
				owners, stop := follow(ctx, t, lockers[i%2], fmt.Sprint(name, i))
				started, stops = append(started, owners), append(stops, stop)
			}
			for _, owners := range started {
				sees(t, owners, "")
			}
			d.await(t, 2)
			before := network.Requests()
			rounds := d.await(t, 20)
			return float64(network.Requests()-before) / float64(rounds)
		}
		one, many := cost(1), cost(200)
		t.Logf("round trips a round: %.1f for one watch, %.1f for 200", one, many)
		if many > one+0.9 {
			t.Errorf("a round takes %.1f round trips for one watch, and %.1f for 200", one, many)
		}
		if open := db.Stats().OpenConnections; open > 1 {
			t.Errorf("the watches have %d connections", open)
		}

		// The holder of a watched name sends what that of any other does.
		holder, holdersNetwork := s.Proxied(t)
		l := holder.Locker(t, kit.LongLease)
		pair := func(name string) (least int64) {
			for i := range 3 {
				before := holdersNetwork.Requests()
				check.OK(t, kit.Free(ctx, t, l, name).Release(ctx))
				if took := holdersNetwork.Requests() - before; i == 0 || took < least {
					least = took
				}
			}
			return least
		}
		check.Equal(t, "the round trips of a watched name", pair(name+"0"), pair(name))

		for _, stop := range stops {
			stop()
		}
		check.Eventually(t, "the connection to come back", func() bool { return db.Stats().InUse == 0 })
	})
}

func (d *counted) List(ctx context.Context, prefix string) ([]driver.Info, error) {
	return d.Driver.(driver.Inspector).List(ctx, prefix)
}
