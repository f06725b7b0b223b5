package redis

import (
	"cmp"
	"context"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// The steps on one server, of which both drivers are made.

// vote is one server's answer to an acquire.
type vote struct {
	result
	token, since int64         // if it granted
	holder       holder        // if not
	left         time.Duration // of the holder's lease
}

func (v vote) granted() bool { return v.err == nil && v.token > 0 }

// claim prepares an acquire, which must then be given to s.acquire. A release
// that starts after claim cannot be overtaken by it.
func (s *server) claim(req driver.Request) *op {
	s.claims.add(req.ID)
	keys := []string{lockKey(req.Name), tokenKey(req.Name), voidKey(req.Name, req.ID)}
	return newOp(acquireScript, keys, req.ID, millis(req.Lease), req.Owner, req.Wake != nil)
}

func (s *server) acquire(ctx context.Context, claim *op) vote {
	v := vote{result: s.do(ctx, claim)}
	switch {
	case v.err != nil:
	case v.first > 0:
		v.token, v.since = v.first, cmp.Or(v.second, v.first)
	default:
		var ok bool
		if v.holder, ok = parseHolder(v.text); !ok {
			v.err = foreign(claim.keys[0])
		}
		v.left = time.Duration(v.second+1) * time.Millisecond
	}
	return v
}

// standing reads the result of a script that says whether a grant stands.
func (r result) standing() error {
	switch {
	case r.err != nil:
		return r.err
	case r.first == 0:
		return errGone
	case r.first < 0:
		return errRevoked
	}
	return nil
}

// renew keeps each grant for the time that keep gives.
func (s *server) renew(ctx context.Context, grants []driver.Grant, keep func(driver.Grant) time.Duration) []error {
	ops := make([]*op, len(grants))
	for i, g := range grants {
		var ms int64
		if !g.Fixed {
			ms = millis(keep(g))
		}
		ops[i] = newOp(renewScript, []string{lockKey(g.Name)}, g.ID, ms)
	}
	errs := make([]error, len(grants))
	for i, r := range s.doAll(ctx, ops) {
		errs[i] = r.standing()
	}
	return errs
}

func (s *server) release(ctx context.Context, name, id string) error {
	var voidErr error
	if s.claims.has(id) {
		voidErr = s.do(ctx, newOp(voidScript, []string{voidKey(name, id)}, id, millis(strayLife))).err
	}
	// A server that is too full for the mark can still delete.
	r := s.do(ctx, newOp(releaseScript, []string{lockKey(name)}, id))
	switch {
	case r.err == nil && r.first > 0:
		return nil
	case r.err == nil && r.unanswered:
		return voidErr // the first copy may be what removed the key
	}
	return cmp.Or(r.err, voidErr, errGone)
}

// lastTick returns the record and the server's clock, in microseconds.
func (s *server) lastTick(ctx context.Context, g driver.Grant) result {
	return s.do(ctx, newOp(lastTickScript, []string{lockKey(g.Name), tickKey(g.Name)}, g.ID))
}

func tickTime(micros int64) time.Time {
	if micros == 0 {
		return time.Time{}
	}
	return time.UnixMicro(micros)
}

func (s *server) recordTick(ctx context.Context, g driver.Grant, tick time.Time) error {
	return s.do(ctx, newOp(recordTickScript, []string{lockKey(g.Name), tickKey(g.Name)}, g.ID, tick.UnixMicro())).standing()
}
