package redis

import (
	"context"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/sqllock/driver"
)

// New returns a driver on one server, on the master that Sentinel names, or on
// a Cluster, whichever client reaches. A Ring is refused.
//
// It does no I/O, and never closes or reconfigures client. A bad argument makes
// every call of a Locker fail with sqllock.ErrInvalidArgument.
func New(client goredis.UniversalClient, options ...Option) driver.Driver {
	return single{newServer(client, options)}
}

// single is the driver on one server.
type single struct{ server *server }

func (d single) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	if req.Shared || req.Limit > 0 {
		return driver.Grant{}, notSent(errShared)
	}
	s := d.server
	v := s.acquire(ctx, s.claim(req))
	switch {
	case v.untouched:
		return driver.Grant{}, notSent(v.err)
	case v.err != nil:
		return driver.Grant{}, v.err
	case v.granted():
		s.listener.forget(req.Name, req.ID)
		return req.Grant(v.token), nil
	}
	busy := &driver.Busy{Owner: v.holder.owner, Within: v.left}
	if req.Wake != nil {
		busy.Pushed = s.listener.watch(req.Name, req.ID, req.Wake)
	} else if v.unanswered {
		// No Release follows a single try. At worst the stray copy gets one lease.
		_ = s.release(ctx, req.Name, req.ID)
	}
	return driver.Grant{}, busy
}

func (d single) Renew(ctx context.Context, grants []driver.Grant) []error {
	return d.server.renew(ctx, grants, func(g driver.Grant) time.Duration { return g.Lease })
}

func (d single) Release(ctx context.Context, g driver.Grant) error {
	d.server.listener.forget(g.Name, g.ID)
	return d.server.release(ctx, g.Name, g.ID)
}

func (d single) List(ctx context.Context, prefix string) ([]driver.Info, error) {
	entries, err := d.server.list(ctx, prefix)
	var infos []driver.Info
	for _, e := range entries {
		infos = append(infos, e.Info)
	}
	return infos, err
}

func (d single) Revoke(ctx context.Context, name string) error {
	return d.takeAway(ctx, name, revokeScript)
}

func (d single) ForceRelease(ctx context.Context, name string) error {
	return d.takeAway(ctx, name, releaseScript)
}

// takeAway runs a script on the present grant of name, if there is one. It
// reads the id first, so that a repeat of the script spares the next holder.
func (d single) takeAway(ctx context.Context, name string, how *script) error {
	e, held, err := readEntry(name, d.server.do(ctx, inspectOp(name)))
	if !held {
		return err
	}
	return d.server.do(ctx, newOp(how, []string{lockKey(name)}, e.id)).err
}

func (d single) LastTick(ctx context.Context, g driver.Grant) (tick, now time.Time, err error) {
	r := d.server.lastTick(ctx, g)
	return tickTime(r.first), time.UnixMicro(r.second), r.err
}

func (d single) RecordTick(ctx context.Context, g driver.Grant, tick time.Time) error {
	return d.server.recordTick(ctx, g, tick)
}

func (d single) Close(ctx context.Context) error {
	closeListeners(ctx, d.server)
	return nil
}
