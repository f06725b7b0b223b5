package sqllock

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// maxAnyQueues bounds the queues in which one AcquireAny stands.
const maxAnyQueues = 8

// errOutrun ends a contest that was granted its name after another had won.
var errOutrun = errors.New("another name was granted first")

// AcquireAny holds one of names, which [Lock.Name] tells. It takes from 1 to 1,000
// distinct names, ignores repeats, and tries them in the order given. If all are
// busy it waits for the first to become free, and [WithMaxWait] bounds that. It
// passes over a name whose lock ctx comes from.
//
// While it waits it queues for up to eight of the names, and polls the rest.
func (l *Locker) AcquireAny(ctx context.Context, names []string, opts ...Option) (*Lock, error) {
	seen := map[string]bool{}
	names = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
	if err := checkNames("acquire any", names); err != nil {
		return nil, err
	}
	cfg, err := l.begin(forAny, opts)
	if err != nil {
		return nil, fmt.Errorf("sqllock: acquire any: %w", err)
	}
	defer l.calls.Done()

	c := choice{locker: l, cfg: cfg, start: time.Now(), until: cfg.waitLimit()}
	op := fmt.Sprintf("acquire any of %d names, such as", len(names))
	around := enclosing(ctx)
	others := slices.DeleteFunc(slices.Clone(names), func(name string) bool {
		_, err := l.reenter(ctx, around, name, cfg) // which cfg does not allow
		return errors.Is(err, ErrAlreadyHeld)
	})
	if len(others) == 0 {
		return nil, fail(op, names[0], ErrAlreadyHeld)
	}
	o := c.sweep(ctx, others)
	if errors.Is(o.err, ErrLocked) && !c.outOfTime() {
		o = c.wait(ctx, others)
	}
	if o.err != nil {
		cfg.observe(ctx, Event{Kind: EventNotAcquired, Name: o.name, Duration: time.Since(c.start), Err: o.err})
		return nil, fail(op, o.name, o.err)
	}
	return o.lock.handOut(), nil
}

// choice is one call of AcquireAny.
type choice struct {
	locker       *Locker
	cfg          *config
	start, until time.Time
	won          atomic.Bool
}

// outcome is how the contest for one name ended.
type outcome struct {
	name string
	lock *claim
	err  error
}

func (c *choice) outOfTime() bool { return !c.until.IsZero() && !time.Now().Before(c.until) }

func (c *choice) contend(ctx context.Context, until time.Time, names ...string) outcome {
	one := c.locker.newContest(c.cfg, until, names...)
	one.start, one.won, one.anyOne = c.start, &c.won, true
	claims, err := one.run(ctx)
	if err != nil {
		return outcome{name: one.name, err: err}
	}
	return outcome{name: one.name, lock: claims[0]}
}

// sweep tries each name once. If all are busy, it answers for one of them.
func (c *choice) sweep(ctx context.Context, names []string) outcome {
	if c.locker.combiner != nil {
		return c.contend(ctx, time.Now(), names...)
	}
	first := c.contend(ctx, time.Now(), names[0])
	if !errors.Is(first.err, ErrLocked) {
		return first
	}
	rest, err := c.withRoom(ctx, names[1:])
	if err != nil {
		return outcome{name: first.name, err: err}
	}
	for _, name := range rest {
		if o := c.contend(ctx, time.Now(), name); !errors.Is(o.err, ErrLocked) {
			return o
		}
	}
	return first
}

// withRoom leaves out the names that are plainly taken, if one query can tell.
func (c *choice) withRoom(ctx context.Context, names []string) ([]string, error) {
	inspector, ok := c.locker.driver.(driver.Inspector)
	if !ok || len(names) < 2 {
		return names, nil
	}
	infos, err := inspect(ctx, inspector, slices.Sorted(slices.Values(names)))
	if err != nil {
		return nil, err
	}
	full, permits := map[string]bool{}, map[string]int{}
	for _, info := range infos {
		permits[info.Name]++
		switch {
		case info.Limit > 0 && c.cfg.limit > 0:
			full[info.Name] = permits[info.Name] >= c.cfg.limit
		case !info.Shared || !c.cfg.shared:
			full[info.Name] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return full[name] }), nil
}

// wait runs contests side by side until one ends. Polling alone would starve
// on names that always have a queue.
func (c *choice) wait(ctx context.Context, names []string) outcome {
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	queued := min(len(names), maxAnyQueues)
	waiting, stop := context.WithCancel(ctx)
	defer stop()
	outcomes, running := make(chan outcome), queued
	for _, name := range names[:queued] {
		go func() { outcomes <- c.contend(waiting, c.until, name) }()
	}
	if rest := names[queued:]; len(rest) > 0 {
		running++
		go func() { outcomes <- c.poll(waiting, rest) }()
	}

	// The winner's outcome may come after those of the contests that it outran.
	var best outcome
	for range running {
		o := <-outcomes
		if errors.Is(o.err, errOutrun) {
			continue
		}
		stop()
		if o.lock != nil || best.name == "" {
			best = o
		}
	}
	return best
}

// poll sweeps names until it has one. The queued contests end the wait, and
// decide how long an outage is borne.
func (c *choice) poll(ctx context.Context, names []string) outcome {
	for sleep(ctx.Done(), jitter(pollMax)) {
		o := c.sweep(ctx, names)
		if !errors.Is(o.err, ErrLocked) && !errors.Is(o.err, ErrUnavailable) {
			return o
		}
	}
	return outcome{name: names[0], err: ended(ctx)}
}
