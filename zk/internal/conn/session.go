package conn

import (
	"context"
	"errors"
	"io"
	"log"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/locks/locks/internal/batch"
)

// tidyLimit bounds the clean-up before a session is closed.
const tidyLimit = 2 * time.Second

// Session is one ZooKeeper session, across any number of connections. It is
// never replaced in place, so whatever succeeds on it shows that it was alive.
type Session struct {
	// Client takes no context. Use it within Call or Start, and never set a
	// watch with it.
	Client *zk.Conn

	pool       *Pool
	asked      time.Duration // the timeout; dialer.lease is what was granted
	dialer     *dialer
	heartbeats heartbeats
	acl        atomic.Pointer[rootACL]
	writes     *batch.Coalescer[*write]

	ctx     context.Context // ends with the session, and its cause says why
	end     context.CancelCauseFunc
	opened  chan struct{} // closed when it is connected and authenticated
	retired chan struct{} // closed when nobody uses it, or ever will
	stopped chan struct{} // closed when nothing of it runs any more

	// Guarded by pool.mu.
	users     int
	taken     int  // of sessionRoom
	retiring  bool // retired is closed
	idleSince time.Time

	watches  watches
	spare    spare
	sweeping sync.Mutex

	starting sync.Mutex // guards sealed
	sealed   bool       // no further call starts
	calls    sync.WaitGroup
	loops    sync.WaitGroup
}

func (p *Pool) newSession(timeout time.Duration) (*Session, error) {
	s := &Session{pool: p, asked: timeout, opened: make(chan struct{}), retired: make(chan struct{}), stopped: make(chan struct{})}
	s.ctx, s.end = context.WithCancelCause(context.Background())
	s.dialer = &dialer{ctx: s.ctx, end: s.end, dial: p.config.Dial, heartbeats: &s.heartbeats, watches: &s.watches}
	s.dialer.outage, s.dialer.report = context.WithCancelCause(context.Background())
	s.spare.dirs = map[string]bool{}
	s.watches.byPath = map[string]map[string]func(){}
	s.writes = batch.New(writeLanes, maxWrites, s.commit)
	c, events, err := zk.Connect(p.config.Servers, timeout,
		zk.WithHostProvider(s.dialer), zk.WithDialer(s.dialer.connect), zk.WithLogger(log.New(io.Discard, "", 0)),
		zk.WithEventCallback(s.watches.notice))
	if err != nil {
		s.end(err)
		return nil, err
	}
	s.Client = c
	go s.run(events)
	return s, nil
}

// Lease is the timeout that the server granted.
func (s *Session) Lease() time.Duration { return s.dialer.lease() }

// Context ends with the session.
func (s *Session) Context() context.Context { return s.ctx }

// Ended reports whether the session is over, so that its nodes are gone or will go.
func (s *Session) Ended() bool { return s.ctx.Err() != nil }

// run owns every goroutine of the session.
func (s *Session) run(events <-chan zk.Event) {
	s.loops.Go(s.open)
	select {
	case <-s.ctx.Done():
		// A holder may not know yet, so the server must not be told to close
		// the session: its nodes have to last until it expires.
		s.dialer.hangUp()
	case <-s.retired:
		s.tidy()
	}
	s.Client.Close()
	s.dialer.hangUp()
	for range events { // closed when the client has stopped
	}
	s.watches.fireAll()

	s.drain()
	s.loops.Wait()
	s.pool.forget(s)
	close(s.stopped)
}

func (s *Session) open() {
	greet := func() error { _, err := s.beat(); return err }
	if s.pool.config.Credentials != nil {
		greet = func() error { return s.Client.AddAuth("digest", s.pool.config.Credentials) }
	}
	if err := s.Persist(s.ctx, greet); err != nil {
		s.end(s.Explain(err))
		return
	}
	close(s.opened)
	s.loops.Go(s.keepSweeping)
	s.keepBeating()
}

// tidy lets the last releases finish, removes the containers that they leave
// empty, and ends the session.
func (s *Session) tidy() {
	done := make(chan struct{})
	s.loops.Go(func() {
		defer close(done)
		s.drain()
		s.sweep(true)
	})
	ctx, cancel := context.WithTimeout(context.Background(), tidyLimit)
	defer cancel()
	err := s.Await(ctx, done)
	s.end(errClosed)
	if err != nil || s.Lease() == 0 {
		s.dialer.hangUp() // nobody is there to take the goodbye
	}
}

// Start runs fn in the background, unless the session has ended.
func (s *Session) Start(fn func()) bool {
	s.starting.Lock()
	defer s.starting.Unlock()
	s.sealed = s.sealed || s.ctx.Err() != nil
	if !s.sealed {
		s.calls.Go(fn)
	}
	return !s.sealed
}

// drain refuses new calls, and waits for those that have started.
func (s *Session) drain() {
	s.starting.Lock()
	s.sealed = true
	s.starting.Unlock()
	s.calls.Wait()
}

// Await waits for done, unless every server fails in a round of attempts that
// began after the call. The round before may tell of an outage that is over.
func (s *Session) Await(ctx context.Context, done <-chan struct{}) (err error) {
	for rounds := 0; err == nil; rounds++ {
		outage := s.dialer.nextOutage()
		select {
		case <-done:
			return nil
		case <-ctx.Done():
			err = ctx.Err()
		case <-s.ctx.Done():
			err = context.Cause(s.ctx)
		case <-outage.Done():
			if rounds > 0 {
				err = context.Cause(outage)
			}
		}
	}
	select {
	case <-done:
		return nil
	default:
		return err
	}
}

// Persist repeats fn for as long as it loses its connection. The client holds a
// request back until it has connected again, so this does not spin.
func (s *Session) Persist(ctx context.Context, fn func() error) error {
	for {
		err := fn()
		if errors.Is(err, zk.ErrSessionExpired) {
			s.end(errExpired)
		}
		switch {
		case err == nil:
			return nil
		case s.ctx.Err() != nil:
			return context.Cause(s.ctx)
		case !Dropped(err) || ctx.Err() != nil:
			return err
		}
	}
}

// Call runs fn, which must be safe to repeat. The client takes no context, so
// fn has a goroutine of its own, and may go on after Call has returned.
func Call[T any](ctx context.Context, s *Session, fn func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var result, none T
	var err error
	done := make(chan struct{})
	s.Start(func() {
		defer close(done)
		err = s.Persist(ctx, func() (err error) {
			result, err = fn(ctx)
			return err
		})
	})
	if err := s.Await(ctx, done); err != nil {
		return none, err
	}
	return result, s.Explain(err)
}
