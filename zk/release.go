package zk

import (
	"context"
	"errors"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/zk/internal/conn"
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
	err := s.Await(ctx, c.settled)
	if err == nil {
		err = c.outcome
	}
	if err != nil && !errors.Is(err, driver.ErrLost) && s.Ended() {
		err = errSessionGone // and the node goes with it
	}
	if g.Token == 0 && errors.Is(err, driver.ErrLost) {
		return nil
	}
	return err
}

// abandon starts to remove the contender. A node lasts as long as its session,
// which other locks may keep alive, so the removal does not stop when the Locker does.
func (c *contender) abandon() {
	c.release.Do(func() {
		s := c.session
		if !s.Start(c.keepRemoving) {
			s.contenders.CompareAndDelete(c.id, c)
		}
		s.GiveBack()
	})
}

func (c *contender) keepRemoving() {
	s := c.session
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unwanted = true
	s.Unwatch(c.watching, c.id)

	tries := 0
	err := s.Persist(s.Context(), func() error { tries++; return c.remove() })
	if errors.Is(err, errNodeGone) && tries > 1 {
		err = nil // the try that got no answer may have deleted it
	}
	s.contenders.CompareAndDelete(c.id, c)
	c.outcome = s.Explain(err)
	if err == nil && c.revoked {
		c.outcome = driver.ErrRevoked
	}
	close(c.settled)

	for err != nil && !errors.Is(err, errNodeGone) && conn.Sleep(s.Context(), refusalPause) == nil {
		err = s.Persist(s.Context(), c.remove)
	}
	s.Vacate(c.room)
}

func (c *contender) remove() error {
	s := c.session
	err := c.resolveDoubt()
	if err == nil && c.node.path != "" {
		_, err = s.Write(c.dir, &zk.DeleteRequest{Path: c.node.path, Version: unrevoked})
	}
	if errors.Is(err, zk.ErrBadVersion) {
		c.revoked = true
		_, err = s.Write(c.dir, conn.Delete(c.node.path))
	}
	switch {
	case errors.Is(err, zk.ErrNoNode):
		err = errNodeGone
	case err != nil:
		return err
	}
	if c.hasDir {
		s.Leave(c.dir)
	}
	if c.node.sequence > spent/2 {
		// A name in constant use is never swept, and needs a new counter.
		_, _ = s.Write(c.dir, conn.Delete(c.dir)) // the next release tries again
	}
	return err
}
