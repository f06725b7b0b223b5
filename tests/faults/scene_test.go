package faults_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/history"
	"github.com/locks/locks/tests/faults/internal/worker"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/targets"
)

// scene aims one fault at one moment, on names of its own.
type scene struct {
	name    string
	applies func(*backend) bool
	play    func(*stage)
}

// stage is one performance of a scene.
type stage struct {
	*backend
	history.Log
	t      *testing.T
	ctx    context.Context
	lease  time.Duration
	name   string // and other sorts after it
	other  string
	actors int
}

// actor is a client of a scene, in this process.
type actor struct {
	*worker.Client
	proxies network
	stage   *stage
}

// forever is a lease that no scene sees renewed or ended.
var forever = sqllock.WithLease(check.LongLease)

func nothing(*worker.Hold) {}

// soloScenes crash the server, so they come after the others.
var soloScenes = []scene{{"undone release", rigged, undoneRelease}, {"stock restart", loneRedis, stockRestart}}

// playScenes plays the scenes side by side, since they mostly wait.
func (b *backend) playScenes(t *testing.T) {
	var playing sync.WaitGroup
	room := make(chan struct{}, 10)
	if b.store.Target == targets.SQLite { // each migrates a file of its own, in this process
		room = make(chan struct{}, 3)
	}
	for _, sc := range slices.Concat(queueScenes, commandScenes, leaseScenes, handOverScenes, guardScenes, callScenes) {
		if sc.applies(b) {
			room <- struct{}{}
			playing.Go(func() {
				defer func() { <-room }()
				t.Run(sc.name, func(t *testing.T) { b.play(t, sc) })
			})
		}
	}
	playing.Wait()
	for _, sc := range soloScenes {
		if sc.applies(b) {
			t.Run(sc.name, func(t *testing.T) { b.play(t, sc) })
		}
	}
}

// onTime has the rules that a machine can break by being too slow.
var onTime = []history.Rule{history.KeepsLock, history.GetsTurn, history.GoesOn, history.ContextEnds, history.NeedsLock}

// play plays a scene. A breach of safety counts at once. One that slowness could
// explain counts if it is still there at four times the lease.
func (b *backend) play(t *testing.T, sc scene) {
	for d := lease; ; d *= 2 {
		broken, s := b.perform(t, sc, d)
		unsafe := maps.Clone(broken)
		maps.DeleteFunc(unsafe, func(r history.Rule, _ string) bool { return slices.Contains(onTime, r) })
		if len(broken) == 0 || len(unsafe) > 0 || d == 4*lease {
			blame(t, &s.Log, broken)
			return
		}
		t.Logf("with a lease of %v: %v", d, broken)
	}
}

// curtain is the panic that ends a scene early.
type curtain struct{}

// perform plays a scene once, and ends whatever it has left running.
func (b *backend) perform(t *testing.T, sc scene, lease time.Duration) (broken history.Violations, s *stage) {
	ctx, cancel := context.WithCancel(check.Context(t))
	defer cancel()
	s = &stage{backend: b, t: t, ctx: ctx, lease: lease, name: rand.Text()}
	s.other = s.name + "-other"
	if b.store.Target == targets.SQLite { // where one scene's guard would stop the others
		s.ownDatabase()
	} else {
		s.openAccounts(t, s.name, s.other)
	}
	defer func() {
		if p := recover(); p != nil && p != (curtain{}) {
			panic(p)
		}
		broken = s.verify(t, &s.Log, history.Promises{Lease: lease}, s.name, s.other)
	}()
	sc.play(s)
	return nil, s
}

// ownDatabase moves the scene to a database that no other uses, before it has any actor.
func (s *stage) ownDatabase() {
	s.backend = s.site.backend(s.t, s.store.Target)
	s.openAccounts(s.t, s.name, s.other)
}

// expect ends the scene with a breach of rule, unless ok.
func (s *stage) expect(ok bool, rule history.Rule, format string, args ...any) {
	if !ok {
		s.Add(history.Event{Kind: history.Broke, Rule: rule, Note: fmt.Sprintf(format, args...)})
		panic(curtain{})
	}
}

func (s *stage) ok(err error) { s.expect(err == nil, history.GoesOn, "%v", err) }

func (s *stage) await(what string, c <-chan struct{}) {
	s.expect(within(5*s.lease, c), history.GoesOn, "%s never came", what)
}

// client returns a client in this process, with connections of its own.
func (b *backend) client(t *testing.T, store targets.Store, id int, record func(history.Event), lease time.Duration) *worker.Client {
	connection := store.Open(t)
	d, err := connection.Locks(store.Strategy)
	check.OK(t, err)
	return &worker.Client{ID: id, DB: connection.DB, Postgres: store.IsPostgres(), Record: record, Locker: targets.LockerOn(t, d, sqllock.WithLease(lease))}
}

// actor returns a new client behind proxies, which has had its first grant.
func (s *stage) actor() *actor {
	s.actors++
	store, proxies := s.proxied(s.t)
	a := &actor{s.client(s.t, store, s.actors, s.Add, s.lease), proxies, s}
	s.t.Cleanup(func() { proxies.blackHole(false) })
	s.ok(a.Locker.Do(s.ctx, rand.Text(), func(context.Context, *sqllock.Lock) error { return nil }, forever))
	return a
}

// take acquires the scene's name, which is free or due to be.
func (a *actor) take(m history.Mode, opts ...sqllock.Option) *worker.Hold {
	return a.takeWith(a.Call(m, opts...))
}

func (a *actor) takeWith(call *worker.Call) *worker.Hold { return a.ask(call).hold() }

// wait is a call for the scene's name that is under way.
type wait struct {
	done <-chan struct{}
	hold func() *worker.Hold // waits for the grant, which is due
}

func (a *actor) ask(call *worker.Call) *wait {
	var (
		s, name = a.stage, a.stage.name
		h       *worker.Hold
		err     error
		stuck   bool
	)
	done := s.meanwhile(func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, s.soon()+2*s.lease)
		defer cancel()
		h, err = call.Acquire(ctx, name)
		stuck = err != nil && ctx.Err() != nil && s.ctx.Err() == nil
	})
	return &wait{done, func() *worker.Hold {
		<-done
		s.expect(!stuck, history.NeverSticks, "%v", err)
		s.ok(err)
		return h
	}}
}

// queue is ask for a busy name. It returns once the store has said so.
func (a *actor) queue(call *worker.Call) *wait {
	w := a.ask(call)
	a.stage.await("a position in the queue", call.Busy())
	return w
}

// attempt waits for the scene's name for d, and gives the checker what it gets.
func (a *actor) attempt(m history.Mode, d time.Duration) *worker.Hold {
	ctx, cancel := context.WithTimeout(a.stage.ctx, d)
	defer cancel()
	h, err := a.Call(m, forever).Acquire(ctx, a.stage.name)
	_ = a.Judge(err)
	return h
}

// force frees a name.
func (a *actor) force(name string) {
	e := history.Event{Kind: history.Forced, Name: name, From: history.Now()}
	err := a.Locker.ForceRelease(a.stage.ctx, name)
	e.At = history.Now()
	a.stage.Add(e)
	a.stage.ok(err)
}

// troubled excuses the losses that follow.
func (a *actor) troubled() {
	a.Say(history.Event{Kind: history.Troubled, From: history.Now(), At: history.Now() + check.Patience})
}

// meanwhile runs fn, which must not end the scene, and returns a channel that
// is closed when it has returned. The test waits for it at the latest.
func (s *stage) meanwhile(fn func(context.Context)) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		fn(s.ctx)
	}()
	s.t.Cleanup(func() { <-done })
	return done
}
