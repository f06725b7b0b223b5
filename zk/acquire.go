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
)

// claim is what one grant id has on one session: at most one node.
type claim struct {
	session *session
	id, dir string

	release sync.Once
	settled chan struct{} // closed when Release has its outcome
	outcome error

	// mu is held across requests, so that a release comes after an attempt
	// whose caller has given up. It guards what follows.
	mu       sync.Mutex
	node     place // zero if none is known
	token    int64
	doubt    bool // a request that got no answer may have made a node
	hasDir   bool // dir has been seen to be a container of ours
	watching string
	unwanted bool
}

func (b *backend) Acquire(ctx context.Context, req driver.Request) (grant driver.Grant, err error) {
	if req.Shared || req.Limit > 0 {
		return grant, fmt.Errorf("%w: ZooKeeper locks are exclusive; use the lock table (%w)", errors.ErrUnsupported, driver.ErrNotSent)
	}
	// If the session turns out to have ended, the request joins the queue anew.
	for range 2 {
		c, openErr := b.claim(ctx, req)
		if openErr != nil {
			return grant, fmt.Errorf("%w (%w)", openErr, driver.ErrNotSent)
		}
		grant, err = call(ctx, c.session, func(ctx context.Context) (driver.Grant, error) { return c.advance(ctx, req) })
		if err == nil || c.session.ctx.Err() == nil {
			break
		}
	}
	if req.Wake == nil && errors.Is(err, driver.ErrLocked) {
		_ = b.Release(ctx, req.Grant(0)) // goes on in the background if it fails
	}
	return grant, err
}

// claim returns the claim of req on a session that has not ended.
func (b *backend) claim(ctx context.Context, req driver.Request) (*claim, error) {
	if c := b.lookUp(req.ID); c != nil {
		if c.session.ctx.Err() == nil {
			return c, nil
		}
		c.abandon()
	}
	s, err := b.borrow(ctx, req.Lease)
	if err != nil {
		return nil, err
	}
	c := &claim{session: s, id: req.ID, dir: b.dir(req.Name), settled: make(chan struct{})}
	c.hasDir = s.spare.take(c.dir)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.claims[c.id] = c
	return c, nil
}

func (b *backend) lookUp(id string) *claim {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.claims[id]
}

// advance takes the claim as far as it can go now.
func (c *claim) advance(ctx context.Context, req driver.Request) (driver.Grant, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for ctx.Err() == nil && !c.unwanted {
		switch err := c.step(ctx, req); {
		case err == nil:
			grant := req.Grant(c.token)
			grant.Lease, grant.Ref = c.session.link.lease(), c.node.path
			return grant, nil
		case !errors.Is(err, zk.ErrNoNode):
			return driver.Grant{}, err
		}
	}
	return driver.Grant{}, cmp.Or(ctx.Err(), context.Canceled)
}

// step returns nil if the claim holds the name, and zk.ErrNoNode if a node went
// away under it, so that it must look again.
func (c *claim) step(ctx context.Context, req driver.Request) error {
	s := c.session
	if err := c.resolveDoubt(); err != nil {
		return err
	}
	created, alone := c.node.path == "", false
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
		return foreignNode(foreign)
	case ahead < 0: // an operator has deleted it
		c.node = place{}
		return zk.ErrNoNode
	case ahead > 0:
		return c.wait(queue[:ahead], req.Wake)
	case created:
		return nil
	}
	// The read may come from a server that has not heard of the session's end.
	if err := s.showLife(ctx); err != nil {
		return err
	}
	_, err = s.write(c.dir, check(c.node.path, anyVersion))
	return err
}

// enqueue creates the claim's node, and reports whether it is the only one.
func (c *claim) enqueue(ctx context.Context, owner string) (alone bool, err error) {
	s := c.session
	if !c.hasDir {
		if err := s.makeDir(c.dir); err != nil {
			c.doubt = dropped(err)
			return false, err
		}
		c.hasDir = true
	}
	if err := s.showLife(ctx); err != nil {
		return false, err
	}
	// Rewriting the container returns its state in the same transaction: how
	// many children it has, and the transaction's id, which is the node's czxid.
	results, err := s.write(c.dir,
		&zk.CreateRequest{Path: placePrefix(c.dir, c.id), Data: encodeLabel(owner), Acl: s.acl, Flags: zk.FlagEphemeralSequential},
		&zk.SetDataRequest{Path: c.dir, Data: []byte(dirMark), Version: anyVersion})
	switch {
	case errors.Is(err, zk.ErrNoNode):
		c.hasDir = false
		return false, err
	case err != nil:
		c.doubt = true
		return false, err
	}
	node, ok := parsePlace(results[0].String)
	if !ok {
		c.node = place{path: results[0].String} // for Release
		return false, fmt.Errorf("the grant id %q is not 32 hex digits", c.id)
	}
	c.node, c.token = node, results[1].Stat.Mzxid
	return results[1].Stat.NumChildren == 1, nil
}

// resolveDoubt finds, by its grant id, a node whose creation got no answer.
func (c *claim) resolveDoubt() error {
	if !c.doubt {
		return nil
	}
	err := c.findNode()
	if err != nil && !isAny(err, zk.ErrNoNode, zk.ErrNoAuth, errForeign) {
		return err
	}
	c.doubt = false
	return nil
}

func (c *claim) findNode() error {
	s := c.session
	// After this write the creation has either happened or been refused: the
	// leader takes no request from a server that the session has left.
	if _, err := s.write(c.dir, check(c.dir, anyVersion)); err != nil {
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
		exists, stat, err := s.conn.Exists(p.path)
		if err != nil {
			return err
		}
		if exists && stat.EphemeralOwner == s.conn.SessionID() {
			c.node, c.token = p, stat.Czxid
		}
	}
	return err
}

// wait watches the last of the nodes ahead, so that a release wakes one waiter.
func (c *claim) wait(ahead []place, wake func()) error {
	holder, err := c.session.contender(ahead[0].path)
	if err == nil && wake != nil {
		err = c.watch(ahead[len(ahead)-1].path, wake)
	}
	if err != nil {
		return err
	}
	return &driver.Busy{Owner: holder.owner, Ahead: len(ahead) - 1, Pushed: wake != nil}
}
