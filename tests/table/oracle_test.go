package table_test

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/memlock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

var (
	seed  = flag.Uint64("seed", 1, "of the calls that memlock and the servers answer")
	moves = flag.Int("calls", 400, "how many such calls to make")
)

// memlock plays first. Each server then gets the same calls, and must give the same answers.
func TestServersAgreeWithMemlock(t *testing.T) {
	var answers []string
	synctest.Test(t, func(t *testing.T) {
		d := memlock.New().(table)
		answers = play(t, []table{d, d, d}, nil)
	})
	for _, want := range []string{
		"try exclusive: ok", "try exclusive: busy", "try shared: ok", "try shared: busy", "try permit: ok", "try permit: busy",
		"wait exclusive: ok", "wait shared: ok", "wait permit: ok", "set: ok", "set: busy", "any: ok", "any: busy", "batch",
		"cancel: ok", "renew: ok", "release: ok", "release: revoked", "release: forced", "resume: ok", "by token: ok", "by token: lost",
	} {
		if !slices.ContainsFunc(answers, func(answer string) bool { return strings.Contains(answer, want) }) {
			t.Errorf("the calls never came to %q", want)
		}
	}
	kit.Each(t, append(kit.Engines, targets.PgBouncerPQ), func(t *testing.T, _ context.Context, s targets.Store) {
		pools := make([]table, 3)
		for i := range pools {
			pools[i] = sqllock.Table(s.DB(t)).(table)
		}
		play(t, pools, answers)
	})
}

var contested = []string{"a", "b", "c", "d"}

// game is one run of the seeded calls.
type game struct {
	t             *testing.T
	ctx           context.Context
	random        *rand.Rand
	pools         []table
	calls         []*call
	move          int
	answers, want []string            // want is nil for memlock
	tokens        map[string][2]int64 // a name's highest, and that of its last exclusive grant
}

// call is a request or a set, which waits until it has grants.
type call struct {
	pool     table
	reqs     []driver.Request
	grants   []driver.Grant
	detached bool
}

func play(t *testing.T, pools []table, want []string) []string {
	g := &game{t: t, ctx: context.Background(), random: rand.New(rand.NewPCG(*seed, 0)), pools: pools, want: want, tokens: map[string][2]int64{}}
	defer func() {
		for _, c := range g.calls {
			for _, req := range c.reqs {
				_ = c.pool.Release(g.ctx, req.Grant(0)) // which ends the waits
			}
		}
	}()
	for g.move = range *moves {
		switch die := g.random.IntN(20); {
		case die == 0:
			g.takeAway()
		case len(g.calls) <= g.random.IntN(18):
			g.ask()
		default:
			g.goOn(pick(g, g.calls))
		}
		for _, c := range g.calls {
			if c.grants == nil {
				g.awaitTurn(c)
			}
		}
		g.compareQueues()
	}
	return g.answers
}

func pick[T any](g *game, from []T) T { return from[g.random.IntN(len(from))] }

func (g *game) agree(what, answer string) {
	g.t.Helper()
	g.answers = append(g.answers, fmt.Sprintf("%d %s: %s", g.move, what, answer))
	if n := len(g.answers); g.want != nil && g.answers[n-1] != g.want[n-1] {
		g.t.Fatalf("with -seed %d, after\n%s\nthe server says\n%s\nand memlock\n%s", *seed, strings.Join(g.answers[max(n-25, 0):n-1], "\n"), g.answers[n-1], g.want[n-1])
	}
}

func word(err error) string {
	switch {
	case err == nil:
		return "ok"
	case errors.Is(err, driver.ErrLocked):
		return "busy"
	case errors.Is(err, driver.ErrRevoked):
		return "revoked"
	case errors.Is(err, driver.ErrForcedOut):
		return "forced"
	case errors.Is(err, driver.ErrLost):
		return "lost"
	}
	return err.Error()
}

func (c *call) String() string {
	r, kind := c.reqs[0], "exclusive"
	switch {
	case len(c.reqs) > 1:
		kind = "set"
	case r.Shared:
		kind = "shared"
	case r.Limit > 0:
		kind = "permit"
	}
	verb := "try"
	if r.Wake != nil {
		verb = "wait"
	}
	return fmt.Sprintf("%s on %s, limit %d, %s %s", r.Owner, r.Name, r.Limit, verb, kind)
}

func newCall(pool table, like driver.Request, names ...string) *call {
	c := &call{pool: pool}
	for _, name := range names {
		like.Name, like.ID = name, newID()
		c.reqs = append(c.reqs, like)
	}
	return c
}

func (c *call) attempt(ctx context.Context) (err error) {
	if len(c.reqs) > 1 {
		c.grants, err = c.pool.AcquireAll(ctx, c.reqs)
		return err
	}
	grant, err := c.pool.Acquire(ctx, c.reqs[0])
	if err == nil {
		c.grants = []driver.Grant{grant}
	}
	return err
}

func (g *game) ask() {
	pool, like := pick(g, g.pools), driver.Request{Owner: fmt.Sprint("#", g.move), Lease: time.Hour, Fixed: g.random.IntN(8) == 0}
	switch die := g.random.IntN(10); {
	case die < 3:
		like.Shared = true
	case die < 7:
		like.Limit = 1 + g.random.IntN(4)
	}
	if g.random.IntN(2) == 0 {
		like.Wake = func() {}
	}
	names := slices.Clone(contested)
	g.random.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })

	switch die := g.random.IntN(12); {
	case die == 0:
		g.batch(pool, like, names)
	case die < 3:
		like.Wake = nil
		c := newCall(pool, like, names[:3]...)
		grant, err := pool.AcquireAny(g.ctx, c.reqs)
		g.agree(fmt.Sprint(names[:3], " any"), word(err)+" "+grant.Name)
		if err == nil {
			c.reqs, c.grants = []driver.Request{c.reqs[slices.Index(names, grant.Name)]}, []driver.Grant{grant}
			g.keep(c)
		}
	default:
		if names = names[:2]; die >= 5 {
			names = names[:1]
		}
		c := newCall(pool, like, slices.Sorted(slices.Values(names))...)
		g.agree(c.String(), word(c.attempt(g.ctx)))
		g.keep(c)
	}
}

// batch asks for free, held and repeated names at once. Repeats may be served in
// any order, so they only try, and are told apart by their tokens.
func (g *game) batch(pool table, like driver.Request, names []string) {
	names = append(names, fmt.Sprint("free ", g.move), fmt.Sprint("b, free ", g.move))
	if like.Wake == nil {
		names = append(names, names[0], names[0], names[4], names[4])
	}
	var (
		wg    sync.WaitGroup
		calls = make([]*call, len(names))
		errs  = map[*call]*error{}
	)
	for i, name := range names {
		c, err := newCall(pool, like, name), new(error)
		calls[i], errs[c] = c, err
		wg.Go(func() { *err = c.attempt(g.ctx) })
	}
	wg.Wait()
	token := func(c *call) int64 {
		if c.grants == nil {
			return 0
		}
		return c.grants[0].Token
	}
	slices.SortFunc(calls, func(a, b *call) int {
		return cmp.Or(strings.Compare(a.reqs[0].Name, b.reqs[0].Name), cmp.Compare(token(a), token(b)))
	})
	for _, c := range calls {
		g.agree("batch "+c.String(), word(*errs[c]))
		g.keep(c)
	}
}

// keep records a call that waits or holds.
func (g *game) keep(c *call) {
	if c.grants != nil || c.reqs[0].Wake != nil {
		g.calls = append(g.calls, c)
		g.granted(c)
	}
}

// granted checks that the tokens of a call are above those of the grants that conflict with it.
func (g *game) granted(c *call) {
	for _, grant := range c.grants {
		last, exclusive := g.tokens[grant.Name], !c.reqs[0].Shared && c.reqs[0].Limit == 0
		if grant.Token <= last[1] || exclusive && grant.Token <= last[0] {
			g.t.Errorf("move %d: %v has the token %d, after %v", g.move, c, grant.Token, last)
		}
		if last[0] = max(last[0], grant.Token); exclusive {
			last[1] = grant.Token
		}
		g.tokens[grant.Name] = last
		if grant.Brief > 0 {
			check.OK(g.t, c.pool.Renew(g.ctx, []driver.Grant{grant})[0])
		}
	}
}

// awaitTurn asks again for a waiter. A server's client learns of a grant only at its next look.
func (g *game) awaitTurn(c *call) {
	due := g.want != nil && strings.HasSuffix(g.want[len(g.answers)], ": ok")
	err := c.attempt(g.ctx)
	for start := time.Now(); due && errors.Is(err, driver.ErrLocked) && time.Since(start) < check.Patience/3; err = c.attempt(g.ctx) {
		time.Sleep(time.Millisecond)
	}
	g.agree("still "+c.String(), word(err))
	g.granted(c)
}

// goOn makes the next move of a call.
func (g *game) goOn(c *call) {
	switch die := g.random.IntN(10); {
	case c.grants == nil && die < 5:
		return
	case c.grants == nil:
		for _, req := range c.reqs {
			g.agree(c.String()+" cancel", word(c.pool.Release(g.ctx, req.Grant(0))))
		}
	case c.detached:
		next := newCall(pick(g, g.pools), c.reqs[0], c.reqs[0].Name)
		next.reqs[0].Owner, next.reqs[0].Wake = fmt.Sprint("#", g.move), nil
		grant, err := next.pool.Resume(g.ctx, c.grants[0], next.reqs[0])
		if errors.Is(err, driver.ErrLost) {
			err = driver.ErrLost // a handle is not told why
		}
		g.agree(c.String()+" resume", word(err))
		if err == nil {
			next.grants = []driver.Grant{grant}
			g.keep(next)
		} else {
			_ = c.pool.Release(g.ctx, c.grants[0]) // as the end of its time would
		}
	case die < 1:
		g.agree(c.String()+" renew", word(c.pool.Renew(g.ctx, c.grants)[0]))
		return
	case die < 3 && len(c.grants) == 1:
		err := c.pool.Detach(g.ctx, c.grants[0], time.Hour)
		g.agree(c.String()+" detach", word(err))
		if c.detached = err == nil; c.detached {
			return
		}
		fallthrough
	default:
		for _, grant := range c.grants {
			g.agree(c.String()+" release", word(c.pool.Release(g.ctx, grant)))
		}
	}
	g.calls = slices.DeleteFunc(g.calls, func(other *call) bool { return other == c })
}

// takeAway revokes or forces out the holders of a name, or one of them. It spares a
// set that waits, since that may find out at any time, and then queues anew.
func (g *game) takeAway() {
	name, pool := pick(g, contested), pick(g, g.pools)
	tokens := []int64{0, 0, 1 << 60}
	for _, c := range g.calls {
		for i, req := range c.reqs {
			if req.Name == name && c.grants != nil {
				tokens = append(tokens, c.grants[i].Token)
			} else if req.Name == name && len(c.reqs) > 1 {
				return
			}
		}
	}
	what, act, token := "revoke ", pool.Revoke, pick(g, tokens)
	if g.random.IntN(2) == 0 {
		what, act = "force ", pool.ForceRelease
	}
	if what += name; token != 0 {
		what += " by token"
	}
	g.agree(what, word(act(g.ctx, name, token)))
}

func (g *game) compareQueues() {
	infos, err := g.pools[0].Holders(g.ctx, contested)
	check.OK(g.t, err)
	var holders []string
	for _, info := range infos {
		text := fmt.Sprintf("%s %s shared=%v limit=%d revoked=%v", info.Name, info.Owner, info.Shared, info.Limit, info.Revoked)
		for _, w := range info.Waiters {
			text += " <" + w.Owner
		}
		holders = append(holders, text)
	}
	slices.Sort(holders)
	g.agree("holders", strings.Join(holders, "; "))
}
