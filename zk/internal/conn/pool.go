package conn

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/locks/locks/sqllock/driver"
)

const (
	// idleLimit is how long a session stays open without a user.
	idleLimit = time.Minute
	// sessionRoom is the most bytes that the paths of a session's ephemeral nodes
	// may have. The end of a session is one transaction that lists them all, and
	// a server that has logged one too large for jute.maxbuffer, 1 MiB by default,
	// stops and cannot start again (ZOOKEEPER-4306).
	sessionRoom = 900 << 10
)

// Config says how to reach an ensemble.
type Config struct {
	Servers     []string // from ParseServers
	Root        string   // the node that heartbeats read, and that errors name
	ACL         []zk.ACL // one entry, for new nodes unless the root restricts them
	Credentials []byte   // of the digest scheme, or nil
	Dial        func(ctx context.Context, network, address string) (net.Conn, error)
	Err         error // what is wrong with the above; if set, no session is opened
}

// Pool is the sessions of one driver.
type Pool struct {
	config   Config
	shortest atomic.Int64 // see shortestLease; zero until it is known

	mu       sync.Mutex
	sessions []*Session // all that have anything running, oldest first
}

// NewPool does no I/O.
func NewPool(config Config) *Pool { return &Pool{config: config} }

// Room is what an ephemeral sequential node takes of its session: the length of
// its path, the prefix, and a sequence number that may have a sign.
func Room(prefix string) int { return 4 + len(prefix) + 11 }

// Borrow returns an open session with the given timeout, which stays open until
// GiveBack. Leases that differ never share one. The caller may create ephemeral
// nodes that take up to room, which is set aside until Vacate.
func (p *Pool) Borrow(ctx context.Context, timeout time.Duration, room int) (*Session, error) {
	s, err := p.join(timeout, room)
	if err != nil {
		return nil, err
	}
	if err := s.Await(ctx, s.opened); err != nil {
		s.Vacate(room)
		s.GiveBack()
		return nil, err
	}
	return s, nil
}

func (p *Pool) join(timeout time.Duration, room int) (*Session, error) {
	if p.config.Err != nil {
		return nil, fmt.Errorf("%w: %w", driver.ErrInvalidArgument, p.config.Err)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.sessions, func(s *Session) bool {
		return s.asked == timeout && !s.retiring && !s.Ended() && s.taken+room <= sessionRoom
	})
	if i < 0 {
		s, err := p.newSession(timeout)
		if err != nil {
			return nil, err
		}
		i, p.sessions = len(p.sessions), append(p.sessions, s)
	}
	s := p.sessions[i]
	s.users++
	s.taken += room
	return s, nil
}

// Vacate says that the nodes for which room was set aside are gone for certain.
func (s *Session) Vacate(room int) {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.taken -= room
}

// GiveBack ends one Borrow.
func (s *Session) GiveBack() {
	s.pool.mu.Lock()
	defer s.pool.mu.Unlock()
	s.users--
	s.idleSince = time.Now()
}

// retire starts to close s if it has had no user for idle. The caller has p.mu.
func (p *Pool) retire(s *Session, idle time.Duration) {
	if !s.retiring && s.users == 0 && time.Since(s.idleSince) >= idle {
		s.retiring = true
		close(s.retired)
	}
}

func (p *Pool) forget(s *Session) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.sessions = slices.DeleteFunc(p.sessions, func(other *Session) bool { return other == s })
}

// Close closes the sessions that nobody uses. The others carry the locks of
// another Locker on this driver, which will call Close in its turn.
func (p *Pool) Close(ctx context.Context) error {
	var closing []*Session
	p.mu.Lock()
	for _, s := range p.sessions {
		p.retire(s, 0)
		if s.users == 0 {
			closing = append(closing, s)
		}
	}
	p.mu.Unlock()
	for _, s := range closing {
		select {
		case <-s.stopped:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return nil
}
