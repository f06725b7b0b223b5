package zk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"

	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/zk/internal/conn"
)

// contender is what one grant id has on one session: at most one node.
type contender struct {
	session session
	id, dir string
	room    int // of the session, for the node

	release sync.Once
	settled chan struct{} // closed when Release has its outcome
	outcome error

	// mu is held across requests, so that a release comes after an attempt
	// whose caller has given up. It guards what follows.
	mu       sync.Mutex
	node     position // zero if none is known
	token    int64
	doubt    bool // a request that got no answer may have made a node
	hasDir   bool // dir has been seen to be a container of ours
	watching string
	unwanted bool
	revoked  bool // as its release has found
}

func (b *backend) Acquire(ctx context.Context, req driver.Request) (grant driver.Grant, err error) {
	if req.Shared || req.Limit > 0 {
		return grant, fmt.Errorf("%w: ZooKeeper locks are exclusive; use the lock table (%w)", errors.ErrUnsupported, driver.ErrNotSent)
	}
	// If the session turns out to have ended, the request joins the queue anew.
	for range 2 {
		c, openErr := b.join(ctx, req)
		if openErr != nil {
			return grant, fmt.Errorf("%w (%w)", openErr, driver.ErrNotSent)
		}
		grant, err = conn.Call(ctx, c.session.Session, func(ctx context.Context) (driver.Grant, error) { return c.advance(ctx, req) })
		if err == nil || !c.session.Ended() {
			break
		}
	}
	if req.Wake == nil && errors.Is(err, driver.ErrLocked) {
		_ = b.Release(ctx, req.Grant(0)) // goes on in the background if it fails
	}
	return grant, err
}

// join returns the contender of req on a session that has not ended.
func (b *backend) join(ctx context.Context, req driver.Request) (*contender, error) {
	if c := b.lookUp(req.ID); c != nil {
		if !c.session.Ended() {
			return c, nil
		}
		c.abandon()
	}
	dir := b.dir(req.Name)
	room := conn.Room(positionPrefix(dir, req.ID))
	s, err := b.pool.Lease(ctx, req.Lease, room)
	if err != nil {
		return nil, err
	}
	c := &contender{session: session{s, b}, id: req.ID, dir: dir, room: room, settled: make(chan struct{})}
	c.hasDir = s.Reuse(c.dir)
	b.contenders.Store(c.id, c)
	return c, nil
}

func (b *backend) lookUp(id string) *contender {
	found, _ := b.contenders.Load(id)
	c, _ := found.(*contender)
	return c
}

// advance takes the contender as far as it can go now.
func (c *contender) advance(ctx context.Context, req driver.Request) (driver.Grant, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ctx.Err() == nil && !c.unwanted {
		switch err := c.step(ctx, req); {
		case err == nil:
			grant := req.Grant(c.token)
			// A node lasts as long as its session, whatever was asked for. So the
			// Locker must renew a fixed lease too, and is free to extend it.
			grant.Fixed = false
			grant.Lease, grant.Ref = c.session.Lease(), c.node.path
			return grant, nil
		case !errors.Is(err, zk.ErrNoNode):
			return driver.Grant{}, err
		}
	}
	return driver.Grant{}, cmp.Or(ctx.Err(), context.Canceled)
}

// step returns nil if the contender holds the name, and zk.ErrNoNode if a node went
// away under it, so that it must look again.
func (c *contender) step(ctx context.Context, req driver.Request) error {
	s := c.session
	if err := c.resolveDoubt(); err != nil {
		return err
	}
	created, alone := c.node.path == "", false
	if created && req.Wake == nil {
		if err := c.look(); err != nil {
			return err
		}
	}
	if created {
		var err error
		if alone, err = c.enqueue(ctx, req.Owner); err != nil {
			return err
		}
	}
	if c.node.sequence == spent {
		return fmt.Errorf("%w: the name's queue has run out of sequence numbers, and starts again once it is empty", driver.ErrUnavailable)
	}
	if alone {
		return nil
	}

	queue, foreign, err := s.queue(c.dir)
	ahead := slices.Index(queue, c.node)
	switch {
	case err != nil:
		return err
	case foreign != "":
		return conn.Foreign(foreign)
	case ahead < 0: // an operator has deleted it
		c.node = position{}
		return zk.ErrNoNode
	case ahead > 0:
		return c.wait(queue[:ahead], req.Wake)
	case created:
		return nil
	}
	// The read may come from a server that has not heard of the session's end.
	if err := s.ShowLife(ctx); err != nil {
		return err
	}
	_, err = s.Write(c.dir, conn.Check(c.node.path, conn.AnyVersion))
	return err
}

// look ends a try of a busy name before it has a node. The nodes of tries that
// overlap would keep the name busy after its holder has gone.
func (c *contender) look() error {
	queue, foreign, err := c.session.queue(c.dir)
	if len(queue) > 0 { // a follower may not have heard of the release
		if _, err = c.session.Client.Sync(c.dir); err == nil {
			queue, foreign, err = c.session.queue(c.dir)
		}
	}
	if err != nil || foreign != "" || len(queue) == 0 {
		return err
	}
	return c.wait(queue, nil)
}

// enqueue creates the contender's node, and reports whether it is the only one.
func (c *contender) enqueue(ctx context.Context, owner string) (alone bool, err error) {
	s := c.session
	if !c.hasDir {
		if err := s.makeDir(c.dir); err != nil {
			c.doubt = conn.Dropped(err)
			return false, err
		}
		c.hasDir = true
	}
	acl, err := s.ACL()
	if err == nil {
		err = s.ShowLife(ctx)
	}
	if err != nil {
		return false, err
	}
	// Rewriting the container returns its state in the same transaction: how
	// many children it has, and the transaction's id, which is the node's czxid.
	results, err := s.Write(c.dir,
		&zk.CreateRequest{Path: positionPrefix(c.dir, c.id), Data: encodeLabel(owner), Acl: acl, Flags: zk.FlagEphemeralSequential},
		&zk.SetDataRequest{Path: c.dir, Data: []byte(dirMark), Version: conn.AnyVersion})
	switch {
	case errors.Is(err, zk.ErrNoNode):
		c.hasDir = false
		return false, err
	case err != nil:
		c.doubt = true
		return false, err
	}
	node, ok := parsePosition(results[0].String)
	if !ok {
		c.node = position{path: results[0].String} // for Release
		return false, fmt.Errorf("the grant id %q is not 32 hex digits", c.id)
	}
	c.node, c.token = node, results[1].Stat.Mzxid
	return results[1].Stat.NumChildren == 1, nil
}

// resolveDoubt finds, by its grant id, a node whose creation got no answer.
func (c *contender) resolveDoubt() error {
	if !c.doubt {
		return nil
	}
	err := c.findNode()
	if err != nil && !conn.IsAny(err, zk.ErrNoNode, zk.ErrNoAuth, conn.ErrForeign) {
		return err
	}
	c.doubt = false
	return nil
}

func (c *contender) findNode() error {
	s := c.session
	// After this write the creation has either happened or been refused: the
	// leader takes no request from a server that the session has left.
	if _, err := s.Write(c.dir, conn.Check(c.dir, conn.AnyVersion)); err != nil {
		return err
	}
	if err := s.checkDir(c.dir); err != nil {
		return err
	}
	c.hasDir = true
	queue, _, err := s.queue(c.dir)
	for _, p := range queue {
		if p.id != c.id {
			continue
		}
		// An earlier session's node has the same id, and is about to go.
		exists, stat, err := s.Client.Exists(p.path)
		if err != nil {
			return err
		}
		if exists && stat.EphemeralOwner == s.Client.SessionID() {
			c.node, c.token = p, stat.Czxid
		}
	}
	return err
}

// wait watches the last of the nodes ahead, so that a release wakes one waiter.
func (c *contender) wait(ahead []position, wake func()) error {
	holder, _, err := c.session.entry(ahead[0].path)
	if err == nil && wake != nil {
		c.session.Unwatch(c.watching, c.id)
		c.watching = ahead[len(ahead)-1].path
		err = c.session.Watch(c.watching, c.id, wake)
	}
	if err != nil {
		return err
	}
	return &driver.Busy{Owner: holder, Ahead: len(ahead) - 1, Pushed: wake != nil}
}
