package conn

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

const (
	// The bounds on how long a server may stay silent before another is tried.
	minSilence = 500 * time.Millisecond
	maxSilence = 5 * time.Second
)

// dialer opens the connections of one session's client. Left to itself
// the client hides the timeout that was granted, waits a second between rounds
// of servers, and replaces an expired session with a new one, on which it then
// sends the old one's requests. A dialer never dials once its session has ended.
type dialer struct {
	ctx        context.Context // the session's
	end        context.CancelCauseFunc
	dial       func(ctx context.Context, network, address string) (net.Conn, error)
	heartbeats *heartbeats
	watches    *watches

	granted atomic.Int64 // the session timeout; zero until a server has answered

	// Only the client's connecting goroutine uses these.
	servers  []string
	turn     int
	dialled  time.Time
	failures int       // since the last handshake
	failing  time.Time // since when

	mu     sync.Mutex
	socket net.Conn
	outage context.Context         // ends, with a cause, when every server has failed once more
	report context.CancelCauseFunc // ends outage
}

func (d *dialer) lease() time.Duration { return time.Duration(d.granted.Load()) }

// silence is how long a server gets to answer. Heartbeats are far more
// frequent, and a quarter of a lease leaves time to renew elsewhere.
func (d *dialer) silence() time.Duration {
	if d.lease() == 0 {
		return maxSilence
	}
	return min(max(d.lease()/4, minSilence), maxSilence)
}

// connect is the client's Dialer.
func (d *dialer) connect(network, address string, _ time.Duration) (net.Conn, error) {
	d.hangUp()
	gap := min(max(d.lease()/20, 25*time.Millisecond), 250*time.Millisecond) / time.Duration(len(d.servers))
	if err := Sleep(d.ctx, time.Until(d.dialled.Add(gap-rand.N(gap/2+1)))); err != nil {
		return nil, err
	}
	d.dialled = time.Now()
	ctx, cancel := context.WithTimeout(d.ctx, d.silence())
	defer cancel()
	c, err := d.dial(ctx, network, address)
	if err != nil {
		d.failed(err)
		return nil, err
	}

	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.ctx.Err(); err != nil {
		_ = c.Close()
		return nil, err
	}
	d.socket = c
	return &socket{Conn: c, dialer: d, reader: bufio.NewReader(c), dialled: time.Now()}, nil
}

// hangUp drops the connection without a word, so the session lives on.
func (d *dialer) hangUp() {
	d.mu.Lock()
	c := d.socket
	d.socket = nil
	d.mu.Unlock()
	if c != nil {
		_ = c.Close()
	}
}

func (d *dialer) nextOutage() context.Context {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.outage
}

// failed records that the server whose turn it is gave no session.
func (d *dialer) failed(cause error) {
	d.failures++
	if d.failures == 1 {
		d.failing = time.Now()
	}
	if d.failures%len(d.servers) != 0 {
		return
	}
	// The cause is not wrapped: a dial's timeout must not pass for the caller's.
	err := fmt.Errorf("%w: cannot reach ZooKeeper at %s: %s", driver.ErrUnavailable, d.servers[d.turn], cause.Error())
	switch {
	case d.lease() == 0:
		d.end(err)
	case time.Since(d.failing) > d.lease():
		d.end(errCutOff)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.report(err)
	d.outage, d.report = context.WithCancelCause(context.Background())
}

// Sleep waits for d, unless ctx ends first.
func Sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
