package table_test

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/locks/locks/internal/lockstate"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

var (
	seed  = flag.Uint64("seed", 1, "of the calls that the rules and the servers answer")
	calls = flag.Int("calls", 500, "how many such calls to make")
)

// reference is one name under the rules in Go. Its clock gains a microsecond at each step.
type reference struct {
	row store.Row
	now store.Micros
}

func (r *reference) step(rule func(*lockstate.State) error) error {
	r.now++
	n, err := lockstate.Load(r.row, r.now)
	if err != nil {
		return err
	}
	err = rule(n)
	if change, changed := n.Change(); changed {
		r.row = change.Row
	}
	if errors.Is(err, lockstate.ErrAgain) {
		return r.step(rule)
	}
	return err
}

// table is the calls that the test makes of the lock table.
type table interface {
	driver.Driver
	driver.Keeper
	driver.Resumer
	driver.Revoker
	driver.Inspector
}

// actor has one request at a time, and a pool of its own.
type actor struct {
	table
	req            driver.Request
	waiting        bool
	since          store.Micros
	stored, inRule driver.Grant // with a token while it thinks that it holds the name
}

// match makes each call of both the server and the rules.
type match struct {
	t      *testing.T
	ctx    context.Context
	db     *sql.DB
	random *rand.Rand
	rules  reference
	token  int64
	log    []string
	seen   map[string]int // the count of each call's answers
}

func TestServersAgreeWithTheRules(t *testing.T) {
	kit.Each(t, append(kit.Networked, targets.PgBouncerPQ), func(t *testing.T, _ context.Context, s targets.Store) {
		m := &match{
			t: t, ctx: t.Context(), db: s.DB(t), random: rand.New(rand.NewPCG(*seed, 0)),
			rules: reference{row: store.Row{Name: "n"}}, seen: map[string]int{},
		}
		actors := make([]*actor, 6)
		for i := range actors {
			db := s.DB(t)
			db.SetMaxOpenConns(1) // without a bell, so that only these calls decide the order
			actors[i] = &actor{table: sqllock.Table(db).(table)}
		}
		for range *calls {
			a := actors[m.random.IntN(len(actors))]
			m.play(a)
			// No waiter runs out, however slow the machine.
			check.Exec(t, m.db, "UPDATE sqllock_waiters SET expires_at = '2100-01-01' WHERE id <> ''")
			m.compareHolders(a)
		}
		for _, want := range []string{
			"exclusive: ok", "exclusive: busy", "shared: ok", "shared: busy", "permit: ok", "permit: busy", "permit: clash",
			"renew: ok", "renew: lost", "release: ok", "release: lost", "resume: ok",
		} {
			if m.seen[want] == 0 {
				t.Errorf("the calls never came to %q", want)
			}
		}
	})
}

func (m *match) play(a *actor) {
	switch die := m.random.IntN(20); {
	case die == 0:
		m.agree("revoke", a.Revoke(m.ctx, "n", 0), func(n *lockstate.State) error { n.Revoke(n.Holders()); return nil })
	case die == 1:
		m.agree("force", a.ForceRelease(m.ctx, "n", 0), func(n *lockstate.State) error { n.ForceRelease(n.Holders(), true); return nil })
	case a.waiting && die < 5:
		m.giveUp(a)
	case a.stored.Token == 0:
		m.acquire(a)
	case die < 5:
		m.agree("renew", a.Renew(m.ctx, []driver.Grant{a.stored})[0], func(n *lockstate.State) error { return n.Renew(a.inRule) })
	case die < 8: // as good as a crash and the end of the lease
		m.agree("expire", a.Keep(m.ctx, a.stored, time.Microsecond), func(n *lockstate.State) error { return n.Keep(a.inRule, time.Microsecond) })
		m.release(a)
	case die < 10:
		m.resume(a)
	default:
		m.release(a)
	}
}

func (m *match) newID() string {
	return fmt.Sprintf("%016x%016x", m.random.Uint64(), m.random.Uint64())
}

func (m *match) acquire(a *actor) {
	if !a.waiting {
		id := m.newID()
		a.req, a.since = driver.Request{Name: "n", ID: id, Owner: id[:6], Lease: time.Hour}, m.rules.now+1
		switch die := m.random.IntN(10); {
		case die < 3:
			a.req.Shared = true
		case die < 7:
			a.req.Limit = 2 + die/6
		}
		if m.random.IntN(3) > 0 {
			a.req.Wake = func() {}
		}
	}
	what := "exclusive"
	if a.req.Shared {
		what = "shared"
	} else if a.req.Limit > 0 {
		what = "permit"
	}
	var err error
	a.stored, err = a.Acquire(m.ctx, a.req)
	answer := m.agree(what, err, func(n *lockstate.State) (err error) {
		a.inRule, _, err = n.Acquire(lockstate.Ask{Request: a.req, Since: a.since})
		return err
	})
	a.waiting = answer == "busy" && a.req.Wake != nil
	switch answer {
	case "ok":
		m.granted(a)
	case "clash":
		m.giveUp(a)
	}
}

func (m *match) resume(a *actor) {
	req, from := a.req, a.inRule
	req.ID, req.Wake = m.newID(), nil
	g, err := a.Resume(m.ctx, a.stored, req)
	var inRule driver.Grant
	answer := m.agree("resume", err, func(n *lockstate.State) (err error) {
		inRule, _, err = n.Resume(from, lockstate.Ask{Request: req})
		return err
	})
	if answer == "ok" {
		m.release(a) // the sender has nothing left
		a.req, a.stored, a.inRule = req, g, inRule
		m.granted(a)
	}
}

func (m *match) granted(a *actor) {
	if a.stored.Token <= m.token {
		m.t.Fatalf("the token went from %d to %d", m.token, a.stored.Token)
	}
	m.token = a.stored.Token
}

func (m *match) giveUp(a *actor) {
	m.agree("give up", a.Release(m.ctx, a.req.Grant(0)), func(n *lockstate.State) error { n.Release(a.req.ID); return nil })
	a.waiting = false
}

func (m *match) release(a *actor) {
	m.agree("release", a.Release(m.ctx, a.stored), func(n *lockstate.State) error {
		if !n.Release(a.inRule.ID) {
			return lockstate.ErrGone
		}
		return nil
	})
	a.stored = driver.Grant{}
}

// agree ends the test unless a rule answers as the server has.
func (m *match) agree(what string, server error, rule func(*lockstate.State) error) string {
	got, want := answer(server), answer(m.rules.step(rule))
	m.log = append(m.log, what+": "+got)
	m.seen[what+": "+got]++
	if got != want {
		m.fail("%s: the server says %s, and the rules %s", what, got, want)
	}
	return got
}

func answer(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, driver.ErrLocked):
		return "busy"
	case errors.Is(err, driver.ErrLost):
		return "lost"
	case errors.Is(err, driver.ErrLimitClash):
		return "clash"
	}
	return err.Error()
}

func (m *match) compareHolders(a *actor) {
	infos, err := a.Holders(m.ctx, []string{"n"})
	check.OK(m.t, err)
	check.OK(m.t, m.rules.step(func(n *lockstate.State) error {
		if got, want := describe(infos), describe(n.Infos()); got != want {
			m.fail("the server has %s, and the rules %s", got, want)
		}
		return nil
	}))
}

func describe(infos []driver.Info) (text string) {
	slices.SortFunc(infos, func(a, b driver.Info) int { return cmp.Compare(a.Token, b.Token) })
	for _, h := range infos {
		text += fmt.Sprintf("[%s shared=%v limit=%d revoked=%v", h.Owner, h.Shared, h.Limit, h.Revoked)
		for _, w := range h.Waiters {
			text += " <" + w.Owner
		}
		text += "]"
	}
	return text
}

func (m *match) fail(format string, args ...any) {
	m.t.Fatalf("seed %d, call %d: %s\nthe last calls: %q", *seed, len(m.log), fmt.Sprintf(format, args...), m.log[max(len(m.log)-12, 0):])
}
