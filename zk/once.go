package zk

import (
	"context"
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/zk/internal/conn"
)

// record is a name's tick node. Its tick is zero if there is none.
type record struct {
	tick    time.Time
	version int32
	written int64 // the id of the transaction that last wrote it
}

func (s session) readRecord(path string) (record, error) {
	data, stat, err := s.Client.Get(path)
	if err != nil {
		return record{}, ignoreMissing(err)
	}
	tick, ok := decodeTick(data)
	if !ok || stat.EphemeralOwner != 0 {
		return record{}, conn.Foreign(path)
	}
	return record{tick, stat.Version, stat.Mzxid}, nil
}

// asHolder is conn.Call on the session of a grant.
func asHolder[T any](ctx context.Context, b *backend, g driver.Grant, fn func(context.Context, session) (T, error)) (result T, err error) {
	c := b.lookUp(g.ID)
	if c == nil {
		return result, errNoGrant
	}
	result, err = conn.Call(ctx, c.session.Session, func(ctx context.Context) (T, error) { return fn(ctx, c.session) })
	return result, c.session.verdict(err)
}

func (b *backend) LastTick(ctx context.Context, g driver.Grant) (tick, now time.Time, err error) {
	type times struct{ tick, now time.Time }
	read, err := asHolder(ctx, b, g, func(_ context.Context, s session) (times, error) {
		now, err := s.clock() // a write, so the read below is not stale
		if err != nil {
			return times{}, err
		}
		last, err := s.readRecord(s.tick(g.Name))
		return times{last.tick, now}, err
	})
	return read.tick, read.now, err
}

func (b *backend) RecordTick(ctx context.Context, g driver.Grant, tick time.Time) error {
	_, err := asHolder(ctx, b, g, func(ctx context.Context, s session) (struct{}, error) {
		for ctx.Err() == nil {
			if again, err := s.raise(g, tick); !again {
				return struct{}{}, err
			}
		}
		return struct{}{}, ctx.Err()
	})
	return err
}

// raise writes the tick in one transaction with a check of the holder's node.
// It asks for another try if the record was not as it had read it.
func (s session) raise(g driver.Grant, tick time.Time) (again bool, err error) {
	path := s.tick(g.Name)
	last, err := s.readRecord(path)
	if err != nil {
		return false, err
	}
	acl, err := s.ACL()
	if err != nil {
		return false, err
	}
	ops := []conn.Op{conn.Check(g.Ref, conn.AnyVersion)}
	switch {
	case last.tick.IsZero():
		ops = append(ops, &zk.CreateRequest{Path: path, Data: encodeTick(tick), Acl: acl})
	case tick.After(last.tick):
		ops = append(ops, &zk.SetDataRequest{Path: path, Data: encodeTick(tick), Version: last.version})
	}
	results, err := s.Write(path, ops...)
	switch {
	case len(results) == 0 || results[0].Error != nil:
		return false, err
	case errors.Is(err, zk.ErrNoNode):
		err = s.MakePath(s.ticks)
		return err == nil, err
	}
	return conn.IsAny(err, zk.ErrNodeExists, zk.ErrBadVersion), err
}

// Tick and ResetTick are for "sqllock tick", and need no grant.

func (b *backend) Tick(ctx context.Context, name string) (time.Time, error) {
	last, err := b.currentRecord(ctx, name)
	return last.tick, err
}

// ResetTick deletes the record that it has read, so that a repeat spares a later one.
func (b *backend) ResetTick(ctx context.Context, name string) error {
	last, err := b.currentRecord(ctx, name)
	if err != nil || last.tick.IsZero() {
		return err
	}
	_, err = withSession(ctx, b, func(_ context.Context, s session) ([]zk.MultiResponse, error) {
		// A node that is made again starts at version 0, so each try looks first.
		if now, err := s.syncedRecord(name); err != nil || now.written != last.written {
			return nil, err
		}
		return s.Write(s.tick(name), &zk.DeleteRequest{Path: s.tick(name), Version: last.version})
	})
	if conn.IsAny(err, zk.ErrNoNode, zk.ErrBadVersion) {
		return nil
	}
	return err
}

func (b *backend) currentRecord(ctx context.Context, name string) (record, error) {
	return withSession(ctx, b, func(_ context.Context, s session) (record, error) { return s.syncedRecord(name) })
}

func (s session) syncedRecord(name string) (record, error) {
	if _, err := s.Client.Sync(s.ticks); err != nil { // a follower catches up
		return record{}, err
	}
	return s.readRecord(s.tick(name))
}
