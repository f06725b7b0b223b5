// Package faults_test injures clients and real servers, and checks the history
// of what the clients believed. Each backend gets the scenes, which aim one fault
// at one moment, and then the storm, in which client processes work under a
// seeded schedule of faults.
package faults_test

import (
	"cmp"
	"flag"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/locks/locks/tests/faults/internal/history"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
)

var (
	seed         = flag.Uint64("seed", 1, "the seed of the faults; 0 draws one")
	spell        = flag.Duration("for", 0, "how long each storm lasts at least; it always has one round of every fault")
	minContended = flag.Int("contended", 0, "repeat the storms until they have had this many contended grants in all")
	minWrites    = flag.Int("writes", 0, "likewise for guarded writes")
	minFaults    = flag.Int("faults", 0, "likewise for faults")
	between      = flag.Int("between", 15, "the least number of grants between two faults")
	calm         = flag.Duration("calm", 0, "the least time between two faults")
	rest         = flag.Duration("rest", 40*time.Millisecond, "the longest pause between two calls for a busy name")
	busy         = flag.Int("busy", 1, "how many names all clients take again and again")
	side         = flag.Int("side-by-side", 5, "how many sites are at work at once")
	clusters     = flag.Bool("clusters", false, "also run the sites that are slow to start")
	acquires     = flag.Int("acquires", 5000, "the number of names in TestNothingGrows")
	churn        = flag.Duration("churn", 0, "how long TestSteadyChurn lasts")
)

func TestMain(m *testing.M) { kit.Main(m) }

// tour is one visit to the sites.
type tour struct {
	seed   uint64
	score  *score
	encore bool // it is only for the totals: it has only the lock table, and ends once they are reached
}

func TestHistories(t *testing.T) {
	kit.Slow(t)
	first := cmp.Or(*seed, rand.Uint64())
	tr := tour{seed: first, score: &score{backends: map[string]tally{}}}
	for {
		before := tr.score.total()
		tr.visit(t)
		if t.Failed() || tr.score.enough() || tr.score.total() == before {
			break
		}
		tr.seed, tr.encore = tr.seed+1, true
	}
	t.Logf("with seed %d:\n%v", first, tr.score)
	if !tr.score.enough() {
		t.Errorf("the storms ended short of %d contended grants, %d guarded writes and %d faults", *minContended, *minWrites, *minFaults)
	}
}

func (tr tour) over() bool { return tr.encore && tr.score.enough() }

func (tr tour) visit(t *testing.T) {
	// Those with the most to do go first, so that none is left to run alone.
	names := slices.Sorted(maps.Keys(setUps))
	slices.SortStableFunc(names, func(a, b string) int { return cmp.Compare(setUps[b].weight(), setUps[a].weight()) })
	var sites sync.WaitGroup
	defer sites.Wait()
	room := make(chan struct{}, *side)
	for _, name := range names {
		if u := setUps[name]; u.slow && (!*clusters || tr.encore) || tr.encore && !u.backends[0].IsTable() {
			continue
		}
		room <- struct{}{}
		sites.Go(func() {
			defer func() { <-room }()
			if !tr.over() {
				t.Run(name, func(t *testing.T) { tr.test(t, name) })
			}
		})
	}
}

func (u setUp) weight() int {
	if u.slow {
		return 2 * len(u.backends)
	}
	return len(u.backends)
}

func (tr tour) test(t *testing.T, name string) {
	site := setUps[name].start(t)
	for _, target := range setUps[name].backends {
		if tr.over() || tr.encore && !target.IsTable() {
			continue
		}
		t.Run(target.Name, func(t *testing.T) {
			b := site.backend(t, target)
			if !tr.encore {
				b.playScenes(t)
			}
			t.Run("storm", func(t *testing.T) {
				r, start := startRun(t, b, tr.seed), time.Now()
				r.torment(func() bool { return time.Since(start) < *spell && !tr.over() })
				r.finish()
				done := r.tally()
				tr.score.add(name+"/"+target.Name, done)
				t.Logf("seed %d, in %v: %+v", r.seed, time.Since(start).Round(time.Second), done)
			})
		})
	}
}

// blame fails the test for each rule that was broken. tests/mutate reads these lines.
func blame(t *testing.T, log *history.Log, broken history.Violations) {
	for rule, breach := range broken {
		t.Errorf("broken: %s: %s", rule, breach)
	}
	if len(broken) > 0 {
		path, err := log.Save()
		check.OK(t, err)
		t.Logf("the history is in %s", path)
	}
}
