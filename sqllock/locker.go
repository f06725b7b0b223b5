package sqllock

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// Locker takes and keeps locks on one backend. It is safe for concurrent use,
// and runs nothing while it has no lock, waiter or watch.
type Locker struct {
	answers atomic.Int64 // how many attempts the store has granted or refused

	driver   driver.Driver
	combiner driver.Combiner // the driver, if it is one
	space    any             // equal for Lockers that are known to share their locks
	defaults []Option
	schema   string
	unusable error     // why every call fails, if New was given what cannot work
	pollTick time.Time // the origin of this Locker's polling grid

	// calls counts the waits and callbacks in progress, and chores the
	// renewals and releases. Close waits for one and then for the other.
	calls, chores sync.WaitGroup
	closing       chan struct{} // closed when Close starts
	closed        chan struct{} // closed when it has finished, with closeErr
	closeErr      error
	background    context.Context // of the chores; ends late in Close
	endBackground context.CancelFunc

	// mu guards what follows, and the mutable fields of every localQueue, hold,
	// renewalGroup and claim. No I/O and no application code runs under it.
	mu            sync.Mutex
	isClosed      bool
	callbacks     int // those that are running
	queues        map[string]*localQueue
	holds         map[*hold]struct{}
	renewalGroups map[pace]*renewalGroup
	watches       map[*watch]struct{}
	suspendTimer  *time.Timer // runs while there is a hold
	awake         time.Time   // when it was last set
}

// New returns a Locker on d. Each default applies to every call that takes
// it. New does no I/O; a bad default is reported by the first call.
func New(d driver.Driver, defaults ...Option) *Locker {
	l := &Locker{
		driver:        d,
		defaults:      slices.Clone(defaults),
		pollTick:      time.Now().Add(-rand.N(pollGrid)),
		closing:       make(chan struct{}),
		closed:        make(chan struct{}),
		queues:        map[string]*localQueue{},
		holds:         map[*hold]struct{}{},
		renewalGroups: map[pace]*renewalGroup{},
		watches:       map[*watch]struct{}{},
	}
	l.background, l.endBackground = context.WithCancel(context.Background())
	l.schema = schemaOf(defaults)
	scoper, scopes := d.(driver.Scoper)
	switch {
	case d == nil:
		l.unusable = invalid("the driver is nil; give New one, such as sqllock.Table(db)")
	case l.schema != "" && !scopes:
		l.unusable = unsupported("schemas; leave WithSchema out")
	case l.schema != "":
		l.driver = scoper.InSchema(l.schema)
	}
	l.combiner, _ = l.driver.(driver.Combiner)
	l.space = l
	if pooled, ok := l.driver.(driver.Pooled); ok {
		l.space = pooled.Space()
	} else if d != nil && reflect.ValueOf(l.driver).Comparable() {
		l.space = l.driver
	}
	return l
}

// Close ends every wait and watch with [ErrClosed] and every lock's context with
// [ErrReleased]. It waits for the running callbacks of Do and its like,
// whose locks stay held until they return, then releases the other locks and
// closes what the driver opened itself.
//
// ctx bounds only the wait for callbacks: if it ends while one is running, Close
// returns its error and the rest goes on in the background. Otherwise, and if ctx
// had ended before the call, letting go gets 5 s more. So Close can be deferred
// with any context. A callback must not wait for it. Calling it again is safe.
func (l *Locker) Close(ctx context.Context) error {
	hadEnded := ctx.Err() != nil
	l.mu.Lock()
	if !l.isClosed {
		l.isClosed = true
		close(l.closing)
		for h := range l.holds {
			for _, c := range h.claims {
				c.end(ErrReleased)
			}
		}
		go l.shutDown()
	}
	l.mu.Unlock()

	select {
	case <-l.closed:
		return l.closeErr
	case <-ctx.Done():
	}
	l.mu.Lock()
	impatient := l.callbacks > 0 && !hadEnded
	l.mu.Unlock()
	if impatient || sleep(l.closed, releaseLimit) {
		return fmt.Errorf("sqllock: close: %w", ended(ctx))
	}
	return l.closeErr
}

func (l *Locker) shutDown() {
	defer close(l.closed)
	l.calls.Wait()

	l.mu.Lock()
	var rest []*claim
	for h := range l.holds {
		rest = append(rest, h.claims...)
	}
	watches := slices.Collect(maps.Keys(l.watches))
	l.mu.Unlock()
	for _, w := range watches {
		w.stop()
	}
	_, err := releaseAll(context.Background(), rest)

	l.endBackground()
	l.chores.Wait()
	if closer, ok := l.driver.(driver.Closer); ok {
		ctx, cancel := context.WithTimeout(context.Background(), releaseLimit)
		defer cancel()
		if closeErr := closer.Close(ctx); closeErr != nil {
			err = errors.Join(err, fmt.Errorf("sqllock: close: %w", overdue(closeErr)))
		}
	}
	l.closeErr = err
}

// sleep waits for d, and reports false if done is closed first.
func sleep(done <-chan struct{}, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-done:
		return false
	}
}
