package faults_test

import (
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/locks/locks/tests/faults/internal/history"
)

// fault is one kind of trouble. inject gets a seat, for it to strike if it
// likes, and returns once the trouble is over. It records whatever excuses a
// holder: a Forced, Severed or Forgot event.
type fault struct {
	name    string
	hinders scope
	applies func(*backend) bool
	inject  func(*run, *seat, *rand.Rand)
}

// scope says whose progress a fault may hinder.
type scope int

const (
	// With these two the schedule goes on meanwhile, so inject must not call t.Fatal.
	nobody scope = iota
	itsClient
	// With these it waits.
	itsSeat
	everyone
	// With this one it first lets the other faults end, and it hinders nobody.
	alone
)

// torment injects each fault that applies once a round: one whole round, and
// then more while goOn. The seed fixes their order and lengths, though not what
// the clients are doing just then.
func (r *run) torment(goOn func() bool) {
	random := rand.New(rand.NewPCG(r.seed, 0))
	var running sync.WaitGroup
	defer running.Wait()
	faults := slices.DeleteFunc(slices.Concat(commonFaults, r.site.faults), func(f fault) bool { return !f.applies(r.backend) })
	for round := 0; round == 0 || goOn(); round++ {
		for _, f := range shuffled(random, faults) {
			if round > 0 && !goOn() {
				break
			}
			time.Sleep(*calm)
			r.progress(*between)
			if f.hinders == alone {
				running.Wait()
			}
			s, own := r.freeSeat(random), rand.New(rand.NewPCG(r.seed, random.Uint64()))
			if f.hinders < itsSeat {
				running.Go(func() { r.inject(f, s, own) })
			} else {
				r.inject(f, s, own)
			}
		}
	}
	running.Wait()
	r.progress(*between)
}

// freeSeat locks a seat, and prefers one that no fault is at work on.
func (r *run) freeSeat(random *rand.Rand) *seat {
	seats := shuffled(random, r.seats)
	for ; ; time.Sleep(10 * time.Millisecond) {
		for _, s := range seats {
			if s.TryLock() {
				return s
			}
		}
	}
}

// inject takes over the lock of s.
func (r *run) inject(f fault, s *seat, random *rand.Rand) {
	defer s.Unlock()
	trouble := history.Event{Kind: history.Troubled, Client: s.client, From: history.Now(), Note: f.name}
	r.Add(history.Event{Kind: history.Injured, Client: s.client, At: trouble.From, Note: f.name})
	f.inject(r, s, random)
	trouble.At = history.Now()
	if took := trouble.At - trouble.From; took > 5*lease {
		r.t.Logf("%s took %v", f.name, took.Round(time.Millisecond))
	}
	if f.hinders == everyone {
		trouble.Client, trouble.At = 0, trouble.At+r.site.recovery
	}
	if f.hinders != nobody && f.hinders != alone {
		r.Add(trouble)
	}
}

func pick[T any](random *rand.Rand, items []T) T { return items[random.IntN(len(items))] }

func upTo(random *rand.Rand, d time.Duration) time.Duration {
	return time.Duration(random.Int64N(int64(d)))
}

// some picks one proxy or more.
func some(random *rand.Rand, proxies network) network {
	return shuffled(random, proxies)[:1+random.IntN(len(proxies))]
}

func shuffled[T any](random *rand.Rand, items []T) []T {
	items = slices.Clone(items)
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

// within reports whether c yields in time.
func within[T any](d time.Duration, c <-chan T) bool {
	select {
	case <-c:
		return true
	case <-time.After(d):
		return false
	}
}
