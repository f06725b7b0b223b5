package redis

import (
	"context"
	"errors"
	"fmt"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/redis/internal/transport"
	"github.com/locks/locks/sqllock/driver"
)

var (
	errGone    = fmt.Errorf("%w, or Redis lost its key", driver.ErrExpired)
	errNoToken = fmt.Errorf("%w: no grant with that token holds the name", driver.ErrLost)
	errShared  = fmt.Errorf("%w: Redis has exclusive locks only; Shared and WithLimit need the lock table", errors.ErrUnsupported)
)

// notSent marks the error of an Acquire that has left nothing behind.
func notSent(err error) error { return fmt.Errorf("%w (%w)", err, driver.ErrNotSent) }

// New returns a driver on one server, on the master that Sentinel names, or on
// a Cluster, whichever client reaches. A Ring is refused.
//
// It does no I/O, and never closes or reconfigures client. A bad argument makes
// every call of a Locker fail with sqllock.ErrInvalidArgument.
func New(client goredis.UniversalClient, options ...Option) driver.Driver {
	return single{server{newServer(client, options)}}
}

// single is the driver on one server.
type single struct{ server server }

var _ interface {
	recipe
	driver.Resumer
} = single{}

// recipe is what both drivers can do.
type recipe interface {
	driver.Keeper
	driver.Inspector
	driver.Revoker
	driver.TickRecorder
	driver.Closer
}

func (d single) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	if req.Shared || req.Limit > 0 {
		return driver.Grant{}, notSent(errShared)
	}
	s := d.server
	v := s.acquire(ctx, req, s.acquireOp(req))
	switch {
	case errors.Is(v.Err, driver.ErrLocked): // the server has just started
		if req.Wake == nil {
			_ = s.voidStrays(ctx, req.Name, req.ID)
		}
		return driver.Grant{}, v.Err
	case v.Untouched:
		return driver.Grant{}, notSent(v.Err)
	case v.Err != nil:
		return driver.Grant{}, v.Err
	case v.granted():
		s.Listener.Forget(lockKey(req.Name), req.ID)
		return d.granted(ctx, req, v.Result), nil
	}
	busy := &driver.Busy{Owner: v.holder.owner, Within: v.left, Left: v.left}
	if req.Wake != nil {
		busy.Pushed = s.Listener.Watch(lockKey(req.Name), req.ID, req.Wake)
	} else if v.Unanswered {
		// No Release follows a single try. At worst the stray copy gets one lease.
		_ = s.voidStrays(ctx, req.Name, req.ID)
	}
	return driver.Grant{}, busy
}

// granted shuts out the other copies of the request, which would take the name
// again if they arrived after this grant had been forced out. One that gets
// past has another token, so it takes the name for nobody, and for one lease.
func (d single) granted(ctx context.Context, req driver.Request, r transport.Result) driver.Grant {
	_ = d.server.voidStrays(ctx, req.Name, req.ID)
	req.Lease = leaseOn(r.Condition, req.Lease)
	return req.Grant(r.First)
}

func (d single) Renew(ctx context.Context, grants []driver.Grant) []error {
	return d.server.renew(ctx, grants, func(g driver.Grant) time.Duration { return g.Lease })
}

func (d single) Release(ctx context.Context, g driver.Grant) error {
	d.server.Listener.Forget(lockKey(g.Name), g.ID)
	return d.server.release(ctx, g)
}

func (d single) Extend(ctx context.Context, g driver.Grant, by time.Duration) error {
	return d.server.extend(ctx, g, by, 0)
}

func (d single) Keep(ctx context.Context, g driver.Grant, keep time.Duration) error {
	return d.server.keep(ctx, g, keep)
}

func (d single) Detach(ctx context.Context, g driver.Grant, keep time.Duration) error {
	return d.Keep(ctx, g, keep)
}

func (d single) Resume(ctx context.Context, from driver.Grant, req driver.Request) (driver.Grant, error) {
	if req.Shared || req.Limit != 0 {
		return driver.Grant{}, notSent(errShared)
	}
	r := d.server.Do(ctx, d.server.grantOp(resumeScript, req, from.ID, from.Token))
	if r.Untouched && !errors.Is(r.Err, driver.ErrLocked) {
		return driver.Grant{}, notSent(r.Err)
	}
	if err := standing(r); err != nil {
		return driver.Grant{}, err
	}
	return d.granted(ctx, req, r), nil
}

func (d single) List(ctx context.Context, prefix string) ([]driver.Info, error) {
	return infosOf(d.server.list(ctx, prefix))
}

func (d single) Holders(ctx context.Context, names []string) ([]driver.Info, error) {
	return infosOf(d.server.holders(ctx, names))
}

func (d single) Revoke(ctx context.Context, name string, token int64) error {
	return d.takeAway(ctx, revoke, name, token)
}

func (d single) ForceRelease(ctx context.Context, name string, token int64) error {
	return d.takeAway(ctx, force, name, token)
}

// takeAway acts on the present grant of name, if there is one. It
// reads the grant first, so that a repeat of the script spares the next holder.
func (d single) takeAway(ctx context.Context, how bool, name string, token int64) error {
	e, held, err := readEntry(name, d.server.Do(ctx, inspectOp(name)))
	if err != nil || !held && token == 0 {
		return err
	}
	return d.server.takeAway(ctx, how, name, e.id, token, e.AcquiredAt.UnixMicro())
}

func (d single) Close(ctx context.Context) error {
	transport.Close(ctx, d.server.Server)
	return nil
}
