package redis

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/locks/locks/redis/internal/transport"
	"github.com/locks/locks/sqllock/driver"
)

// server has the steps on one server, of which both drivers are made. A step
// knows a grant by its id and, unless that is zero, its token.
type server struct{ *transport.Server }

// vote is one server's answer to an acquire.
type vote struct {
	transport.Result
	token, since int64         // if it granted
	holder       holder        // if not
	left         time.Duration // of the holder's lease
}

func (v vote) granted() bool { return v.Err == nil && v.token > 0 }

// acquireOp prepares an attempt, which must then be given to s.acquire. A
// release that starts after acquireOp cannot be overtaken by it.
func (s server) acquireOp(req driver.Request) *transport.Op {
	return s.grantOp(acquireScript, req, req.Wake != nil)
}

func (s server) grantOp(script *transport.Script, req driver.Request, rest ...any) *transport.Op {
	keys := []string{lockKey(req.Name), tokenKey(req.Name), voidKey(req.Name, req.ID)}
	args := append([]any{transport.Millis(req.Lease), req.Owner}, rest...)
	o := transport.NewOp(script, keys, req.ID, args...)
	o.Admit = mayGrant
	if req.Fixed {
		o.Admit = func(c *transport.Condition) error { return cmp.Or(mayFix(c, req.Lease), mayGrant(c)) }
	}
	return s.Expect(o)
}

func (s server) acquire(ctx context.Context, req driver.Request, attempt *transport.Op) vote {
	v := vote{Result: s.Do(ctx, attempt)}
	switch {
	case errors.Is(v.Err, driver.ErrLocked) && v.First > 0:
		// The restart showed only once the key was made. At worst that stays for its lease.
		_ = s.undo(ctx, req.Name, req.ID, cmp.Or(v.Second, v.First))
	case v.Err != nil:
	case v.First > 0:
		v.token, v.since = v.First, cmp.Or(v.Second, v.First)
	default:
		var ok bool
		if v.holder, ok = parseHolder(v.Text); !ok {
			v.Err = transport.Foreign(lockKey(req.Name))
		}
		v.left = time.Duration(v.Second+1) * time.Millisecond
	}
	return v
}

// undo takes back what one attempt has made, and leaves the id fit for another.
func (s server) undo(ctx context.Context, name, id string, since int64) error {
	return s.Do(ctx, transport.NewOp(undoScript, []string{lockKey(name)}, id, since)).Err
}

// standing reads the result of a script that says whether a grant stands.
func standing(r transport.Result) error {
	switch {
	case r.Err != nil:
		return r.Err
	case r.First == 0:
		return errGone
	case r.First == -1:
		return driver.ErrRevoked
	case r.First == -2:
		return driver.ErrForcedOut
	}
	return nil
}

// renew keeps each grant for the time that keep gives.
func (s server) renew(ctx context.Context, grants []driver.Grant, keep func(driver.Grant) time.Duration) []error {
	ops := make([]*transport.Op, len(grants))
	for i, g := range grants {
		var d time.Duration
		if !g.Fixed {
			d = keep(g)
		}
		ops[i] = endOp(renewScript, g, d)
	}
	errs := make([]error, len(grants))
	for i, r := range s.DoAll(ctx, ops) {
		errs[i] = standing(r)
	}
	return errs
}

func (s server) keep(ctx context.Context, g driver.Grant, d time.Duration) error {
	return standing(s.Do(ctx, endOp(keepScript, g, d)))
}

func endOp(script *transport.Script, g driver.Grant, d time.Duration) *transport.Op {
	return transport.NewOp(script, []string{lockKey(g.Name)}, g.ID, g.Token, transport.Millis(d))
}

// extend keeps g for by, and for the allowance more.
func (s server) extend(ctx context.Context, g driver.Grant, by, allowance time.Duration) error {
	o := endOp(renewScript, g, by+allowance)
	o.Admit = func(c *transport.Condition) error { return mayFix(c, by) }
	return standing(s.Do(ctx, o))
}

// void makes the server refuse to make a key for the id.
func (s server) void(ctx context.Context, name, id string) error {
	return s.Do(ctx, transport.NewOp(voidScript, []string{voidKey(name, id)}, id, transport.Millis(transport.StrayLife))).Err
}

// voidStrays is void if a copy of a request for the id may still arrive.
func (s server) voidStrays(ctx context.Context, name, id string) error {
	if !s.MayArrive(id) {
		return nil
	}
	return s.void(ctx, name, id)
}

func (s server) release(ctx context.Context, g driver.Grant) error {
	voidErr := s.voidStrays(ctx, g.Name, g.ID) // a server that is too full for this can still delete
	r := s.Do(ctx, transport.NewOp(releaseScript, []string{lockKey(g.Name)}, g.ID, g.Token))
	switch {
	case r.Err != nil && r.Unanswered:
		s.Remember(released(g.ID))
	case r.Err == nil && r.First == 0 && (r.Unanswered || s.MayArrive(released(g.ID))):
		return voidErr // an earlier copy may be what removed the key
	case r.Err == nil && r.First == 0 && voidErr != nil:
		return voidErr
	}
	return standing(r)
}

// released stands for the releases of a grant among the requests that may arrive.
func released(id string) string { return "release " + id }

// What an operator does to a grant.
const revoke, force = false, true

// takeAway acts on the grant with the id, or on one that has since as its SINCE
// and so has resumed it, and on no later one. It fails only if a token is given
// and that grant is gone.
func (s server) takeAway(ctx context.Context, how bool, name, id string, token, since int64) error {
	r := s.Do(ctx, transport.NewOp(takeAwayScript, []string{lockKey(name)}, id, token, since, how, transport.Millis(transport.StrayLife)))
	if r.Err == nil && r.First <= 0 && token != 0 && !r.Unanswered {
		return errNoToken
	}
	return r.Err
}
