package zk

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/zk/internal/conn"
)

// listReads is how many names are read at a time.
const listReads = 32

func (b *backend) List(ctx context.Context, prefix string) ([]driver.Info, error) {
	return withSession(ctx, b, func(ctx context.Context, s session) ([]driver.Info, error) {
		now, err := s.clock()
		var keys []string
		if err == nil {
			keys, _, err = s.Client.Children(s.locks)
		}
		if err != nil {
			return nil, ignoreMissing(err)
		}
		var names []string
		for _, key := range keys {
			if name, ok := decodeKey(key); ok && strings.HasPrefix(name, prefix) {
				names = append(names, name)
			}
		}
		return s.describeAll(ctx, names, now)
	})
}

func (*backend) Queues() {}

// Holders leaves ListedAt zero, since it takes a write to read the leader's clock.
func (b *backend) Holders(ctx context.Context, names []string) ([]driver.Info, error) {
	names = slices.Clone(names) // the reads may outlast the call
	return withSession(ctx, b, func(ctx context.Context, s session) ([]driver.Info, error) {
		if _, err := s.Client.Sync(s.locks); err != nil { // a follower catches up
			return nil, err
		}
		return s.describeAll(ctx, names, time.Time{})
	})
}

func (s session) describeAll(ctx context.Context, names []string, now time.Time) ([]driver.Info, error) {
	infos := make([]driver.Info, len(names))
	reads, readCtx := errgroup.WithContext(ctx)
	reads.SetLimit(listReads)
	for i, name := range names {
		if readCtx.Err() == nil {
			reads.Go(func() (err error) {
				infos[i], err = s.describe(name, now)
				return err
			})
		}
	}
	if err := cmp.Or(reads.Wait(), ctx.Err()); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(infos, func(info driver.Info) bool { return info.Token == 0 }), nil
}

// describe returns the holder of name, or the zero Info.
func (s session) describe(name string, now time.Time) (info driver.Info, err error) {
	queue, _, err := s.queue(s.dir(name))
	for _, p := range queue {
		owner, stat, err := s.entry(p.path)
		switch {
		case conn.IsAny(err, zk.ErrNoNode, conn.ErrForeign):
		case err != nil:
			return info, err
		case info.Token != 0:
			info.Waiters = append(info.Waiters, driver.Waiter{Owner: owner, Since: time.UnixMilli(stat.Ctime)})
		default:
			info = driver.Info{
				Name: name, Owner: owner, Token: stat.Czxid, Revoked: stat.Version != unrevoked,
				AcquiredAt: time.UnixMilli(stat.Ctime),
			}
			if !now.IsZero() {
				info.ListedAt = time.UnixMilli(max(now.UnixMilli(), stat.Ctime))
			}
		}
	}
	return info, err
}

func (b *backend) Revoke(ctx context.Context, name string, token int64) error {
	return b.onHolder(ctx, name, token, func(path, owner string) conn.Op {
		return &zk.SetDataRequest{Path: path, Data: encodeLabel(owner), Version: conn.AnyVersion}
	})
}

func (b *backend) ForceRelease(ctx context.Context, name string, token int64) error {
	return b.onHolder(ctx, name, token, func(path, _ string) conn.Op { return conn.Delete(path) })
}

// onHolder applies one operation to the node of the present holder, if it has
// the token or that is zero. It finds and acts in two calls, and a path is one
// grant's alone, so that neither a delay nor a repeat hits the next holder.
func (b *backend) onHolder(ctx context.Context, name string, token int64, action func(path, owner string) conn.Op) error {
	dir := b.dir(name)
	act, err := withSession(ctx, b, func(_ context.Context, s session) (conn.Op, error) {
		if _, err := s.Write(dir, conn.Check(dir, conn.AnyVersion)); err != nil {
			return nil, err
		}
		queue, foreign, err := s.queue(dir)
		switch {
		case len(queue) > 0:
			owner, stat, err := s.entry(queue[0].path)
			if err == nil && token != 0 && stat.Czxid != token {
				return nil, errNoGrant
			}
			return action(queue[0].path, owner), err
		case foreign != "":
			return nil, conn.Foreign(foreign)
		}
		return nil, err
	})
	tries := 0
	if err == nil && act != nil {
		_, err = withSession(ctx, b, func(_ context.Context, s session) ([]zk.MultiResponse, error) {
			tries++
			return s.Write(dir, act)
		})
	}
	// A try that got no answer may be what deleted the node.
	if token != 0 && (err == nil && act == nil || errors.Is(err, zk.ErrNoNode) && tries < 2) {
		return errNoGrant
	}
	return ignoreMissing(err)
}

func ignoreMissing(err error) error {
	if errors.Is(err, zk.ErrNoNode) {
		return nil
	}
	return err
}
