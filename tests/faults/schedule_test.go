package faults_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/servers"
)

// fault is one kind of trouble. inject returns once it is over.
type fault struct {
	name    string
	applies func(*run) bool
	inject  func(*run, *seat, *rand.Rand)
}

func always(*run) bool       { return true }
func networked(r *run) bool  { return len(r.site.entries) > 0 }
func revocable(r *run) bool  { return r.store.Strategy == "" }
func hasPool(r *run) bool    { return r.store.IsSQL() }
func hasStandby(r *run) bool { return r.site.promote != nil }

// clientFaults strike one seat, while the schedule goes on.
var clientFaults = []fault{
	{"pause", always, func(_ *run, s *seat, random *rand.Rand) {
		s.process.Pause()
		time.Sleep(lease + upTo(random, lease))
		s.process.Signal(syscall.SIGCONT)
	}},
	{"reset", networked, func(r *run, s *seat, random *rand.Rand) {
		from := now()
		for _, p := range some(random, s.proxies) {
			p.Reset()
		}
		r.add(event{Kind: severed, Client: s.client, From: from, At: now(), Certain: true})
	}},
	{"black hole", networked, func(_ *run, s *seat, random *rand.Rand) {
		for _, p := range some(random, s.proxies) {
			p.BlackHole(true)
			defer p.BlackHole(false)
		}
		time.Sleep(lease/2 + upTo(random, 3*lease/2))
	}},
	{"delayed replies", networked, func(_ *run, s *seat, random *rand.Rand) {
		for _, p := range some(random, s.proxies) {
			p.Delay(upTo(random, 5*lease/4))
			defer p.Delay(0)
		}
		time.Sleep(3 * lease / 2)
	}},
	{"lost replies", networked, func(r *run, s *seat, random *rand.Rand) {
		for range 4 {
			p, silent, from := pick(random, s.proxies), random.IntN(2) == 0, now()
			select {
			case <-p.LoseReply(1+random.IntN(10), silent):
			case <-time.After(lease / 2):
				p.LoseReply(0, false)
			}
			if !silent {
				r.add(event{Kind: severed, Client: s.client, From: from, At: now()})
			}
		}
	}},
	{"full pool", hasPool, func(_ *run, s *seat, _ *rand.Rand) {
		s.process.Signal(syscall.SIGUSR1)
		time.Sleep(3 * lease / 2)
	}},
}

// siteFaults hold up the schedule until they are over.
var siteFaults = []fault{
	{"kill", always, func(r *run, s *seat, _ *rand.Rand) { r.replace(s, syscall.SIGKILL) }},
	{"rolling replacement", always, func(r *run, s *seat, _ *rand.Rand) { r.replace(s, syscall.SIGTERM) }},
	{"revoke", revocable, func(r *run, _ *seat, random *rand.Rand) {
		ctx, cancel := context.WithTimeout(r.t.Context(), soon)
		defer cancel()
		_ = r.admin.Revoke(ctx, pick(random, slowNames)) // a paused client may have SQLite locked
	}},
	{"forced release", revocable, func(r *run, _ *seat, random *rand.Rand) {
		ctx, cancel := context.WithTimeout(r.t.Context(), soon)
		defer cancel()
		e := event{Kind: forced, Name: pick(random, slowNames), From: now()}
		err := r.admin.ForceRelease(ctx, e.Name)
		if e.At, e.Certain = now(), err == nil; err != nil {
			e.At += lease // it may be on its way yet
		}
		r.add(e)
	}},
	{"server restart", networked, func(r *run, _ *seat, random *rand.Rand) { r.restart(random, (*servers.Server).Stop) }},
	{"server crash", networked, func(r *run, _ *seat, random *rand.Rand) { r.restart(random, (*servers.Server).Crash) }},
	{"promotion", hasStandby, func(r *run, _ *seat, _ *rand.Rand) { r.site.promote(r.t) }},
}

// some picks one proxy or more, which matters only for a Redlock.
func some(random *rand.Rand, proxies []*proxy.Proxy) []*proxy.Proxy {
	return shuffled(random, proxies)[:1+random.IntN(len(proxies))]
}

func shuffled[T any](random *rand.Rand, items []T) []T {
	items = slices.Clone(items)
	random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return items
}

func (r *run) replace(s *seat, signal syscall.Signal) {
	s.Lock()
	defer s.Unlock()
	r.vacate(s, signal)
	r.fill(s)
}

func (r *run) restart(random *rand.Rand, stop func(*servers.Server)) {
	server, from := pick(random, r.site.servers), now()
	stop(server)
	r.add(event{Kind: severed, From: from, At: now(), Certain: true})
	check.OK(r.t, server.Start())
}

// torment injects each fault that applies once a round. The seed fixes their
// order, victims and lengths, though not what the clients are doing just then.
func (r *run) torment(rounds int) {
	random := rand.New(rand.NewPCG(r.seed, 0))
	var running sync.WaitGroup
	defer running.Wait()
	faults := slices.DeleteFunc(slices.Concat(clientFaults, siteFaults), func(f fault) bool { return !f.applies(r) })
	for range rounds {
		for _, f := range shuffled(random, faults) {
			r.progress(*between)
			s, own := pick(random, r.seats), rand.New(rand.NewPCG(r.seed, random.Uint64()))
			inject := func() {
				r.add(event{Kind: injured, Client: s.client, At: now(), Note: f.name})
				f.inject(r, s, own)
			}
			if !slices.ContainsFunc(clientFaults, func(c fault) bool { return c.name == f.name }) {
				inject()
				continue
			}
			s.Lock()
			running.Go(func() {
				defer s.Unlock()
				inject()
			})
		}
	}
	running.Wait()
	r.progress(*between)
}
