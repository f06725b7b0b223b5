// Package handover_test passes locks between real processes, and watches them
// change hands.
package handover_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

func TestMain(m *testing.M) { kit.Main(m) }

var (
	redis     = targets.Target{Name: "redis", Kind: servers.Redis}
	zooKeeper = targets.Target{Name: "zookeeper", Kind: servers.ZooKeeper}
	// resumers are the backends that have Detach and WithMinHold.
	resumers = []targets.Target{targets.Postgres, targets.PgBouncer, targets.MySQL, targets.MariaDB, targets.SQLite, redis}
)

// each runs test on each backend, with a name that nobody else uses.
func each(t *testing.T, all []targets.Target, test func(t *testing.T, ctx context.Context, s targets.Store, name string)) {
	kit.Each(t, all, func(t *testing.T, ctx context.Context, s targets.Store) { test(t, ctx, s, rand.Text()) })
}

// order is what a child is to do.
type order struct {
	Store  targets.Store
	Name   string
	Lease  time.Duration // the default is check.LongLease
	Keep   time.Duration
	Handle string
	Calls  int
}

// role gives a child a Locker of its own, which it closes before it exits.
func role(name string, play func(context.Context, *sqllock.Locker, order) error) child.Role[order] {
	return child.Define(name, func(o order) error {
		client, err := o.Store.Connect()
		if err != nil {
			return err
		}
		d, err := client.Locks(o.Store.Strategy)
		if err != nil {
			return err
		}
		if o.Lease == 0 {
			o.Lease = check.LongLease
		}
		ctx, l := context.Background(), sqllock.New(d, sqllock.WithLease(o.Lease), sqllock.WithLogger(slog.New(slog.DiscardHandler)))
		return errors.Join(play(ctx, l, o), l.Close(ctx))
	})
}

// sender says its token. When it may proceed it detaches, says the handle, and exits.
var sender = role("sender", func(ctx context.Context, l *sqllock.Locker, o order) error {
	lock, err := l.Acquire(ctx, o.Name)
	if err != nil {
		return err
	}
	fmt.Println(lock.Token())
	child.Await()
	handle, err := lock.Detach(ctx, o.Keep)
	fmt.Println(handle)
	return errors.Join(err, lock.Release(ctx))
})

// waiter says "waiting" once the store has told it to, and then its token.
var waiter = role("waiter", func(ctx context.Context, l *sqllock.Locker, o order) error {
	lock, err := l.Acquire(ctx, o.Name, sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
		if e.Kind == sqllock.EventBusy {
			fmt.Println("waiting")
		}
	}))
	if err == nil {
		fmt.Println(lock.Token())
	}
	return err
})

// worker says "ready". When it may proceed it makes its calls of Resume all at
// once, and says how many won. It keeps what it won until it may proceed again.
var worker = role("worker", func(ctx context.Context, l *sqllock.Locker, o order) error {
	if _, err := l.Holders(ctx, "warm-up"); err != nil {
		return err
	}
	fmt.Println("ready")
	child.Await()
	var (
		wg   sync.WaitGroup
		won  atomic.Int64
		errs = make([]error, o.Calls)
	)
	for i := range o.Calls {
		wg.Go(func() {
			switch _, err := l.Resume(ctx, o.Handle); {
			case err == nil:
				won.Add(1)
			case !errors.Is(err, sqllock.ErrLost):
				errs[i] = err
			}
		})
	}
	wg.Wait()
	if err := errors.Join(errs...); err != nil {
		return err
	}
	fmt.Println(won.Load())
	child.Await()
	return nil
})

func number(t *testing.T, p *child.Process) int64 {
	t.Helper()
	n, err := strconv.ParseInt(check.Receive(t, "a number", p.Lines), 10, 64)
	check.OK(t, err)
	return n
}

func exits(t *testing.T, p *child.Process) {
	t.Helper()
	if output, code := p.Rest(t); output != "" || code != 0 {
		t.Fatalf("the child said %q, and exited with %d", output, code)
	}
}

// handleOf lets a sender that has said its token detach and exit.
func handleOf(t *testing.T, p *child.Process) string {
	t.Helper()
	p.Proceed()
	handle := check.Receive(t, "the handle", p.Lines)
	exits(t, p)
	return handle
}

// detached returns the handle of a lock whose sender has exited.
func detached(t *testing.T, o order) string {
	t.Helper()
	p := sender.Start(t, o)
	number(t, p)
	return handleOf(t, p)
}

// resuming starts a worker, and returns once its one call has ended.
func resuming(t *testing.T, s targets.Store, handle string) (p *child.Process, won bool) {
	t.Helper()
	p = worker.Start(t, order{Store: s, Handle: handle, Calls: 1})
	p.Expect(t, "ready")
	p.Proceed()
	return p, number(t, p) == 1
}

func onlyHolder(ctx context.Context, t *testing.T, l *sqllock.Locker, name string) sqllock.Info {
	t.Helper()
	infos, err := l.Holders(ctx, name)
	check.OK(t, err)
	if len(infos) != 1 {
		t.Fatalf("the holders are %+v, want one", infos)
	}
	return infos[0]
}

func rises(t *testing.T, earlier, later int64) {
	t.Helper()
	if later <= earlier {
		t.Errorf("token %d came after token %d", later, earlier)
	}
}
