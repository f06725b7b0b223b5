// Package faults_test runs clients as processes against real servers under a
// seeded schedule of faults, and checks the history of what they believed.
package faults_test

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"testing"

	"go.uber.org/goleak"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/servers"
)

var (
	seed     = flag.Uint64("seed", 1, "the seed of the faults; 0 draws one")
	rounds   = flag.Int("rounds", 1, "how often each backend gets each fault")
	between  = flag.Int("between", 15, "the least number of grants between two faults")
	acquires = flag.Int("acquires", 5000, "the number of names in TestNothingGrows")
)

func TestMain(m *testing.M) {
	child.Main()
	// go-redis probes a server that is down once a second, and sees that its
	// client is closed only when it wakes.
	servers.Main(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

// room is for three runs at once. More only starve each other.
var room = make(chan struct{}, 3)

func takeRoom(t *testing.T) {
	t.Parallel()
	room <- struct{}{}
	t.Cleanup(func() { <-room })
}

func TestHistories(t *testing.T) {
	t.Parallel()
	seed := cmp.Or(*seed, rand.Uint64())
	for name, setUp := range setUps {
		t.Run(name, func(t *testing.T) {
			takeRoom(t)
			site := setUp.start(t)
			for _, target := range setUp.backends {
				t.Run(target.Name, func(t *testing.T) {
					r := startRun(t, site, site.store(t, target), seed, "")
					defer r.report()
					r.torment(*rounds)
					for rule, breach := range r.finish() {
						t.Errorf("broken: %s: %s", rule, breach)
					}
				})
			}
		})
	}
}

func (r *run) report() {
	events := r.checked
	if events == nil {
		events = r.snapshot()
	}
	counts := map[kind]int{}
	for _, e := range events {
		counts[e.Kind]++
	}
	r.t.Logf("seed %d: %d faults, %d grants, %d guarded writes, %d ticks", r.seed, counts[injured], counts[granted], counts[wrote], counts[ticked])
	if r.t.Failed() {
		path, err := save(events)
		check.OK(r.t, err)
		r.t.Logf("the history is in %s", path)
	}
}
