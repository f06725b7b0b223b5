package faults_test

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"syscall"
	"time"

	"github.com/locks/locks/tests/faults/internal/history"
	"github.com/locks/locks/tests/faults/internal/worker"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/servers"
)

// commonFaults are the faults of every site.
var commonFaults = []fault{
	{"pause", itsClient, always, func(_ *run, s *seat, random *rand.Rand) { s.pause(random) }},
	{"pause between grant and guard", itsClient, always, func(_ *run, s *seat, random *rand.Rand) {
		s.aim(worker.BeforeGuard, func(string) { s.pause(random) })
	}},
	{"pause between guard and commit", itsClient, inTx, func(_ *run, s *seat, random *rand.Rand) {
		s.aim(worker.AfterGuard, func(string) { s.pause(random) })
	}},
	{"forced release between grant and guard", nobody, leased, func(r *run, s *seat, _ *rand.Rand) {
		s.aim(worker.BeforeGuard, r.force)
	}},
	{"forced release between guard and commit", nobody, remoteTable, func(r *run, s *seat, _ *rand.Rand) {
		s.aim(worker.AfterGuard, r.force)
	}},
	{"revoke", nobody, leased, func(r *run, _ *seat, random *rand.Rand) {
		ctx, cancel := context.WithTimeout(r.t.Context(), r.soon())
		defer cancel()
		name, from := pick(random, worker.Slow.Names()), history.Now()
		_ = r.admin.Revoke(ctx, name) // a paused client may have SQLite locked
		r.Add(history.Event{Kind: history.Troubled, Name: name, From: from, At: history.Now(), Note: "revoke"})
	}},
	{"full pool", itsClient, isSQL, func(_ *run, s *seat, _ *rand.Rand) {
		s.process.Signal(worker.FillPool)
		time.Sleep(3 * lease / 2)
	}},

	{"crowd", nobody, remoteTable, func(_ *run, s *seat, _ *rand.Rand) {
		s.process.Signal(worker.Crowd)
		time.Sleep(3 * lease / 2)
	}},
	{"long snapshot", nobody, remoteTable, func(r *run, _ *seat, _ *rand.Rand) { r.toggleSnapshot() }},
	{"30 ms away", nobody, networked, func(_ *run, s *seat, _ *rand.Rand) {
		s.proxies.latency(30 * time.Millisecond)
		defer s.proxies.latency(0)
		time.Sleep(3 * lease / 2)
	}},
	{"reset", itsClient, networked, func(r *run, s *seat, random *rand.Rand) {
		from := history.Now()
		for _, p := range some(random, s.proxies) {
			p.Reset()
		}
		r.Add(history.Event{Kind: history.Severed, Client: s.client, From: from, At: history.Now(), Certain: len(s.proxies) == 1})
	}},
	{"black hole", itsClient, networked, func(_ *run, s *seat, random *rand.Rand) {
		cut := some(random, s.proxies)
		cut.blackHole(true)
		defer cut.blackHole(false)
		time.Sleep(lease/2 + upTo(random, 3*lease/2))
	}},
	{"silent connections", itsClient, networked, func(r *run, s *seat, random *rand.Rand) {
		p := pick(random, s.proxies)
		p.Silence()
		time.Sleep(lease/2 + upTo(random, lease))
		from := history.Now()
		p.Reset() // as the server's keep-alives would, in the end
		r.Add(history.Event{Kind: history.Severed, Client: s.client, From: from, At: history.Now()})
	}},
	{"delayed replies", itsClient, networked, func(_ *run, s *seat, random *rand.Rand) {
		for _, p := range some(random, s.proxies) {
			p.Delay(upTo(random, 5*lease/4))
			defer p.Delay(0)
		}
		time.Sleep(3 * lease / 2)
	}},
	{"lost replies", itsClient, networked, (*run).loseReplies},
	{"late request", itsClient, networked, func(r *run, s *seat, random *rand.Rand) {
		from, held := history.Now(), pick(random, s.proxies).HoldRequest(nil)
		if within(lease/2, held.Caught) {
			held.HangUp()
			time.Sleep(upTo(random, 3*lease/2))
		}
		held.Deliver()
		r.Add(history.Event{Kind: history.Severed, Client: s.client, From: from, At: history.Now()})
	}},

	{"kill", itsSeat, always, func(r *run, s *seat, _ *rand.Rand) { r.replace(s, syscall.SIGKILL) }},
	{"rolling replacement", itsSeat, always, func(r *run, s *seat, _ *rand.Rand) { r.replace(s, syscall.SIGTERM) }},
	{"server restart", everyone, restartable, func(r *run, _ *seat, random *rand.Rand) { r.restart(random, (*servers.Server).Stop) }},
	{"server crash", everyone, restartable, func(r *run, _ *seat, random *rand.Rand) { r.restart(random, (*servers.Server).Crash) }},
}

// fullServer leaves the clients the connections that they have.
var fullServer = fault{"full server", alone, isTable, func(r *run, _ *seat, _ *rand.Rand) {
	for first := true; ; first = false {
		conn, err := r.db.Conn(r.t.Context())
		if err != nil {
			break
		}
		defer func() { _ = conn.Close() }()
		if first && !r.store.IsPostgres() { // which spares hundreds of connections
			run := func(statement string) {
				_, err := conn.ExecContext(r.t.Context(), statement)
				check.OK(r.t, err)
			}
			run("SET @usual = @@max_connections, GLOBAL max_connections = 10")
			defer run("SET GLOBAL max_connections = @usual")
		}
	}
	time.Sleep(3 * lease / 2)
}}

// toggleSnapshot opens a snapshot of the lock table that lasts until the next
// round, or ends that of the last.
func (r *run) toggleSnapshot() {
	if tx := r.snapshot.Swap(nil); tx != nil {
		_ = tx.Rollback() // the server may have crashed since
	} else if tx, err := r.db.BeginTx(r.t.Context(), &sql.TxOptions{Isolation: sql.LevelRepeatableRead}); err == nil {
		_ = tx.QueryRow("SELECT count(*) FROM sqllock_locks").Scan(new(int)) // likewise
		r.snapshot.Store(tx)
	}
}

// aim calls strike while one of the client's workers waits at a moment. If none
// gets there in time, it strikes anyway.
func (s *seat) aim(moment syscall.Signal, strike func(name string)) {
	within(0, s.reached) // from an aim that gave up
	s.process.Signal(moment)
	name := worker.Slow.Names()[0]
	select {
	case name = <-s.reached:
	case <-time.After(2 * lease):
	}
	strike(name)
	s.process.Proceed()
}

func (s *seat) pause(random *rand.Rand) {
	s.process.Pause()
	time.Sleep(lease + upTo(random, lease))
	s.process.Signal(syscall.SIGCONT)
}

// force frees a name, and leaves time for a successor, but less than its holder
// may need to find out.
func (r *run) force(name string) {
	ctx, cancel := context.WithTimeout(r.t.Context(), r.soon())
	defer cancel()
	e := history.Event{Kind: history.Forced, Name: name, From: history.Now()}
	err := r.admin.ForceRelease(ctx, name)
	e.At, e.Certain = history.Now(), err == nil
	if err != nil {
		e.At += lease // it may be on its way yet
	}
	r.Add(e)
	time.Sleep(lease / 8)
}

func (r *run) loseReplies(s *seat, random *rand.Rand) {
	for range 4 {
		p, silent, from := pick(random, s.proxies), random.IntN(2) == 0, history.Now()
		if !within(lease/2, p.LoseReply(1+random.IntN(10), silent)) {
			p.LoseReply(0, false)
		}
		e := history.Event{Kind: history.Severed, Client: s.client, From: from, At: history.Now()}
		if silent {
			e.Kind, e.At = history.Troubled, e.At+10*time.Second // the longest wait for a reply
		}
		r.Add(e)
	}
}

func (r *run) replace(s *seat, signal syscall.Signal) {
	r.vacate(s, signal)
	r.fill(s)
}

func (r *run) restart(random *rand.Rand, stop func(*servers.Server)) {
	server, from := pick(random, r.site.servers), history.Now()
	stop(server)
	r.Add(history.Event{Kind: history.Severed, From: from, At: history.Now(), Certain: true})
	check.OK(r.t, server.Start())
}
