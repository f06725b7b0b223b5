package sqllock

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

const watchPause = 25 * time.Millisecond

// poller asks one driver about all the names that are watched in its space. Its
// goroutine runs from the first watch to the last.
type poller struct {
	key       any
	inspector driver.Inspector
	cancel    context.CancelFunc
	done      chan struct{}
	works     bool // the last round got some answer; for its own goroutine

	// The rest is guarded by pollers.mu.
	watches map[*watch]struct{}
	changed bool // watches, since the last round
}

var pollers = struct {
	mu      sync.Mutex
	bySpace map[any]*poller
}{bySpace: map[any]*poller{}}

func joinPoller(w *watch, inspector driver.Inspector) *poller {
	key := w.locker.space
	pollers.mu.Lock()
	defer pollers.mu.Unlock()
	p := pollers.bySpace[key]
	if p == nil {
		ctx, cancel := context.WithCancel(context.Background())
		p = &poller{key: key, inspector: inspector, cancel: cancel, done: make(chan struct{}), watches: map[*watch]struct{}{}}
		pollers.bySpace[key] = p
		go p.run(ctx)
	}
	p.watches[w], p.changed = struct{}{}, true
	return p
}

// leave ends a watch. The last one waits for the goroutine, so that the driver
// can then be closed.
func (p *poller) leave(w *watch) {
	pollers.mu.Lock()
	delete(p.watches, w)
	p.changed = true
	last := len(p.watches) == 0
	if last {
		delete(pollers.bySpace, p.key)
	}
	pollers.mu.Unlock()
	if last {
		p.cancel()
		<-p.done
	}
}

func (p *poller) run(ctx context.Context) {
	defer close(p.done)
	var (
		byName map[string][]*watch
		names  []string
	)
	for {
		// A watch hears only of rounds that began after it did.
		if regrouped := p.regroup(); regrouped != nil {
			byName, names = regrouped, slices.Sorted(maps.Keys(regrouped))
		}
		start := time.Now()
		p.works = len(names) == 0 || p.ask(ctx, names, byName)
		// A store that is slow to answer is left alone for as long.
		pause := min(max(watchPause, time.Since(start)), pollMax)
		if !p.works {
			pause = jitter(pollMax)
		}
		if !sleep(ctx.Done(), pause) {
			return
		}
	}
}

// regroup returns the watches of each name, or nil if they have not changed.
func (p *poller) regroup() map[string][]*watch {
	pollers.mu.Lock()
	defer pollers.mu.Unlock()
	if !p.changed {
		return nil
	}
	p.changed = false
	byName := make(map[string][]*watch, len(p.watches))
	for w := range p.watches {
		byName[w.name] = append(byName[w.name], w)
	}
	return byName
}

// mayBeTheName reports whether the store has yet to answer for one of names.
func mayBeTheName(names []string, byName map[string][]*watch) bool {
	return slices.ContainsFunc(names, func(name string) bool { return byName[name][0].answered.IsZero() })
}

// ask makes one query, and reports whether it was answered for any name.
func (p *poller) ask(ctx context.Context, names []string, byName map[string][]*watch) bool {
	infos, err := inspect(ctx, p.inspector, names)
	if ctx.Err() != nil {
		return false
	}
	if err != nil && !errors.Is(err, ErrUnavailable) && len(names) > 1 && (p.works || mayBeTheName(names, byName)) {
		// One name that the store refuses must not silence the watches of the others.
		first, second := p.ask(ctx, names[:len(names)/2], byName), p.ask(ctx, names[len(names)/2:], byName)
		return first || second
	}
	holders := map[string][]Info{}
	for _, info := range infos {
		holders[info.Name] = append(holders[info.Name], info)
	}
	for _, name := range names {
		for _, w := range byName[name] {
			w.post(holders[name], err)
		}
	}
	return err == nil
}
