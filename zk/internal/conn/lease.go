package conn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// On an ensemble a follower reports its sessions every half tick, and the
// heartbeats allow for that only in a lease of minTicks. No server tells its
// tickTime, but the shortest session that it grants is two ticks by default.
const (
	minTicks  = 15
	usualTick = 2 * time.Second
)

// Lease is Borrow for a lock. It raises a lease that is too short to be safe,
// and fails if the servers grant no longer one.
func (p *Pool) Lease(ctx context.Context, lease time.Duration, room int) (*Session, error) {
	shortest, err := p.shortestLease(ctx, lease)
	if err != nil {
		return nil, err
	}
	s, err := p.Borrow(ctx, max(lease, shortest), room)
	// With the default limits a server grants 20 ticks. So here one of them has
	// been set, and if that is the lower one, the usual tick is the better guess.
	if err == nil && s.Lease() < min(shortest, minTicks*usualTick) {
		s.Vacate(room)
		s.GiveBack()
		return nil, fmt.Errorf("the ZooKeeper ensemble grants sessions of at most %v, in which a holder that is cut off could be told too late; "+
			"raise maxSessionTimeout to %v, or lower minSessionTimeout to twice the tickTime", s.Lease(), min(shortest, minTicks*usualTick))
	}
	return s, err
}

// shortestLease is minTicks on an ensemble, and next to nothing on a lone
// server. The first call finds that out, on a session with the given timeout.
func (p *Pool) shortestLease(ctx context.Context, timeout time.Duration) (time.Duration, error) {
	if known := p.shortest.Load(); known > 0 {
		return time.Duration(known), nil
	}
	s, err := p.Borrow(ctx, timeout, 0)
	if err != nil {
		return 0, err
	}
	defer s.GiveBack()
	voters, err := Call(ctx, s, func(context.Context) (int, error) { return s.Voters() })
	shortest := time.Millisecond
	if errors.Is(err, driver.ErrUnavailable) || ctx.Err() != nil {
		return 0, cmp.Or(err, ctx.Err())
	}
	if err != nil || voters > 1 { // one that hides its members is taken for an ensemble
		probe, err := p.join(MinLease, 0)
		if err != nil {
			return 0, err
		}
		err = probe.Await(ctx, probe.opened)
		probe.GiveBack()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.retire(probe, 0)
		// So short a session may expire before its first request, but the handshake has told its length.
		if shortest = probe.Lease() * minTicks / 2; shortest == 0 {
			return 0, err
		}
	}
	p.shortest.Store(int64(shortest))
	return shortest, nil
}

// MinLease is the shortest lease that a Locker takes.
const MinLease = 100 * time.Millisecond

// Voters counts the voting members of the ensemble. A lone server has none.
func (s *Session) Voters() (int, error) {
	config, _, err := s.Client.Get("/zookeeper/config")
	return strings.Count(string(config), ":participant"), err
}
