package zk

import (
	"context"
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/locks/locks/sqllock/driver"
)

// refusalPause is the time between deletions that the server refuses.
const refusalPause = time.Second

func (b *backend) Release(ctx context.Context, g driver.Grant) error {
	c := b.lookUp(g.ID)
	if c == nil {
		return nil
	}
	s := c.session
	c.abandon()
	err := s.await(ctx, c.settled)
	if err == nil {
		err = c.outcome
	}
	if err != nil && s.ctx.Err() != nil {
		err = errSessionGone // and the node goes with it
	}
	if g.Token == 0 && errors.Is(err, driver.ErrLost) {
		return nil
	}
	return err
}

// abandon starts to remove the claim. A node lasts as long as its session, which
// other locks may keep alive, so the removal does not stop when the Locker does.
func (c *claim) abandon() {
	c.release.Do(func() {
		s := c.session
		if !s.start(c.keepRemoving) {
			c.unlist()
		}
		s.giveBack(s)
	})
}

func (c *claim) unlist() {
	b := c.session.backend
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.claims[c.id] == c {
		delete(b.claims, c.id)
	}
}

func (c *claim) keepRemoving() {
	s := c.session
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unwanted = true
	s.watches.remove(c.watching, c)

	tries := 0
	err := s.persist(s.ctx, func() error { tries++; return c.remove() })
	if errors.Is(err, errNodeGone) && tries > 1 {
		err = nil // the try that got no answer may have deleted it
	}
	c.unlist()
	c.outcome = s.explain(err)
	close(c.settled)

	for err != nil && !errors.Is(err, errNodeGone) && sleep(s.ctx, refusalPause) == nil {
		err = s.persist(s.ctx, c.remove)
	}
}

func (c *claim) remove() error {
	s := c.session
	err := c.resolveDoubt()
	if err == nil && c.node.path != "" {
		_, err = s.write(c.dir, deletion(c.node.path))
	}
	switch {
	case errors.Is(err, zk.ErrNoNode):
		err = errNodeGone
	case err != nil:
		return err
	}
	if c.hasDir {
		s.spare.add(c.dir)
	}
	if c.node.sequence > spent/2 {
		// A name in constant use is never swept, and needs a new counter.
		_, _ = s.write(c.dir, deletion(c.dir)) // the next release tries again
	}
	return err
}
