package zk_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/zk"
)

// The session moves to a new connection while its create is held on the old one.
func TestLateCreateRevivesNobody(t *testing.T) {
	s := shared(t)
	p := s.proxyTo(s.addr)
	d, other := zk.New([]string{p.Addr()}, s.root), s.locker()
	s.lockerOn(d) // closes it
	req := driver.Request{Name: "job", ID: strings.Repeat("a", 32), Owner: "test", Lease: 15 * time.Second}
	create := p.HoldRequest(proxy.Containing(req.ID))
	g, err := d.Acquire(s.ctx, req)
	s.must(err)
	s.await(create.Caught, "the create")

	s.must(other.ForceRelease(s.ctx, "job"))
	s.must(other.Do(s.ctx, "job", func(context.Context, *sqllock.Lock) error { return nil }))
	create.Deliver()
	s.await(create.Answered, "the create to arrive")
	s.is(d.Renew(s.ctx, []driver.Grant{g})[0], driver.ErrLost)
	s.take(other, "job")
	s.is(d.Release(s.ctx, g), driver.ErrLost)
}

// Tries that joined the queue would keep a free name busy for each other.
func TestTryOfABusyNameMakesNoNode(t *testing.T) {
	s := shared(t)
	s.take(s.locker(), "job")
	s.busy(s.locker(), "job")
	_, stat, err := s.raw().Get(s.root + "/locks/job")
	if s.must(err); stat.Cversion != 1 {
		t.Errorf("the queue has changed %d times, and only the holder should have joined it", stat.Cversion)
	}
}
