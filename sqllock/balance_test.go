package sqllock_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
)

// member is one worker's way to the store.
type member struct {
	*link
	reads atomic.Int64
	leave context.CancelFunc
	ended chan error
}

func (m *member) Holders(ctx context.Context, names []string) ([]driver.Info, error) {
	m.reads.Add(1)
	if err := m.send(ctx); err != nil {
		return nil, err
	}
	return m.store.(full).Holders(ctx, names)
}

func (m *member) List(context.Context, string) ([]driver.Info, error) {
	return nil, errors.ErrUnsupported
}

// crew is the workers of one group.
type crew struct {
	*world
	mu     sync.Mutex
	runs   map[string]*member
	starts int
}

func inCrew(t *testing.T, test func(*crew)) {
	inWorld(t, func(w *world) { test(&crew{world: w, runs: map[string]*member{}}) })
}

func (c *crew) join(names []string) *member {
	ctx, cancel := context.WithCancel(c.ctx)
	m := &member{link: &link{store: c.store()}, leave: cancel, ended: make(chan error, 1)}
	l := c.locker(m)
	go func() {
		m.ended <- l.Balance(ctx, "group", names, func(ctx context.Context, lock *sqllock.Lock) error {
			c.mu.Lock()
			if c.runs[lock.Name()] != nil {
				c.Errorf("%q is run twice", lock.Name())
			}
			c.runs[lock.Name()] = m
			c.starts++
			c.mu.Unlock()
			<-ctx.Done()
			time.Sleep(50 * time.Millisecond) // winding up
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.runs, lock.Name())
			return ctx.Err()
		})
	}()
	return m
}

// after checks the shares d from now, and how many names were started for them.
func (c *crew) after(d time.Duration, starts int, shares ...int) {
	c.Helper()
	time.Sleep(d)
	c.mu.Lock()
	defer c.mu.Unlock()
	count := map[*member]int{}
	for _, m := range c.runs {
		count[m]++
	}
	if got := slices.Sorted(maps.Values(count)); !slices.Equal(got, shares) || starts >= 0 && c.starts != starts {
		c.Fatalf("%d starts gave shares of %v, want %d and %v", c.starts, got, starts, shares)
	}
	c.starts = 0
}

func TestBalanceMovesOnlyWhatItMust(t *testing.T) {
	inCrew(t, func(c *crew) {
		names := numbered(64)
		first := c.join(names)
		c.after(time.Second, 64, 64)
		second := c.join(names)
		c.after(time.Second, 32, 32, 32)
		c.join(names)
		c.after(time.Second, 21, 21, 21, 22)
		last := c.join(names)
		c.after(time.Second, 16, 16, 16, 16, 16)

		acquires, reads := last.acquires.Load(), last.reads.Load()
		c.after(time.Minute, 0, 16, 16, 16, 16)
		if acquires, reads = last.acquires.Load()-acquires, last.reads.Load()-reads; acquires > 0 || reads > 240 {
			c.Errorf("an idle minute took %d acquires and %d reads", acquires, reads)
		}

		first.leave()
		c.after(time.Second, 16, 21, 21, 22)
		c.is(<-first.ended, context.Canceled)
		c.join(names)
		c.after(time.Second, 16, 16, 16, 16, 16)

		// One that is cut off is replaced within a lease, and comes back.
		second.down.Store(true)
		c.after(31*time.Second, 16, 21, 21, 22)
		second.down.Store(false)
		c.after(2*time.Second, 16, 16, 16, 16, 16)

		c.is(c.b.Revoke(c.ctx, "7"), nil)
		c.after(11*time.Second, 1, 16, 16, 16, 16)
	})
}

func TestBalanceWithMoreWorkersThanNames(t *testing.T) {
	inCrew(t, func(c *crew) {
		first := c.join(numbered(2))
		c.after(time.Second, 2, 2)
		for range 4 {
			c.join(numbered(2))
		}
		c.after(time.Second, 1, 1, 1)
		first.leave()
		c.after(2*time.Second, -1, 1, 1)
	})
}

func TestBalanceRunsEveryNameWhileTheListChanges(t *testing.T) {
	inCrew(t, func(c *crew) {
		old := c.join(numbered(4))
		c.after(time.Second, 4, 4)
		c.join(numbered(10))
		c.after(time.Second, 6, 4, 6)
		old.leave()
		c.after(time.Second, 4, 10)
	})
}

func TestBalanceReturnsAsLeadDoes(t *testing.T) {
	inWorld(t, func(w *world) {
		failure := errors.New("failure")
		fn := func(ctx context.Context, lock *sqllock.Lock) error {
			if lock.Name() == "3" {
				time.Sleep(time.Hour)
				return failure
			}
			<-ctx.Done()
			return nil
		}
		w.is(w.b.Balance(w.ctx, "group", numbered(5), fn), failure)
		if infos, _ := w.b.List(w.ctx, ""); len(infos) > 0 {
			w.Errorf("it left %+v", infos)
		}
		w.is(w.a.Balance(w.ctx, "group", numbered(5), fn), errors.ErrUnsupported)
		w.is(w.b.Balance(w.ctx, "", numbered(5), fn), sqllock.ErrInvalidName)
		w.is(w.b.Balance(w.ctx, "group", nil, fn), sqllock.ErrInvalidArgument)
		w.is(w.b.Balance(w.ctx, "group", numbered(5), fn, sqllock.Shared()), sqllock.ErrInvalidArgument)
		w.is(w.b.Balance(w.take(w.ctx, w.b, "4").Context(), "group", numbered(5), fn), sqllock.ErrAlreadyHeld)
		time.AfterFunc(time.Minute, func() { _ = w.b.Close(w.ctx) })
		w.is(w.b.Balance(w.ctx, "group", numbered(2), fn), sqllock.ErrClosed)
	})
}
