// Package proxy is a loopback TCP proxy that injects network faults.
package proxy

import (
	"net"
	"sync"
	"sync/atomic"
	"time"
)

// Proxy forwards connections to one address.
type Proxy struct {
	listener net.Listener
	target   atomic.Pointer[string]
	wg       sync.WaitGroup
	requests atomic.Int64
	bytes    atomic.Int64
	banned   atomic.Pointer[[]byte]
	latency  atomic.Int64 // of a round trip, in nanoseconds

	mu        sync.Mutex
	changed   *sync.Cond
	links     map[*link]struct{}
	closed    bool
	refusing  bool
	blackHole bool
	delay     time.Duration
	countdown int // replies until the one to lose; zero for none
	silent    bool
	lost      chan struct{}
	armed     []*Held // those that have caught nothing yet
}

// New starts a proxy to target on a free loopback port.
func New(target string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	p := &Proxy{listener: listener, links: map[*link]struct{}{}}
	p.Redirect(target)
	p.changed = sync.NewCond(&p.mu)
	p.wg.Go(p.accept)
	return p, nil
}

// Addr returns the host and port to connect to.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Redirect sends new connections to another address.
func (p *Proxy) Redirect(target string) { p.target.Store(&target) }

// Ban closes every connection whose first request starts with prefix.
func (p *Proxy) Ban(prefix []byte) { p.banned.Store(&prefix) }

// Requests returns how many round trips clients have begun.
func (p *Proxy) Requests() int64 { return p.requests.Load() }

// Bytes returns how much has been sent, in both directions.
func (p *Proxy) Bytes() int64 { return p.bytes.Load() }

// Close ends every connection, and waits for the proxy's goroutines.
func (p *Proxy) Close() {
	p.set(func() { p.closed = true })
	_ = p.listener.Close()
	p.Reset()
	p.wg.Wait()
}

// Reset closes both ends of every open connection.
func (p *Proxy) Reset() {
	p.set(func() {
		for l := range p.links {
			p.drop(l)
		}
	})
}

// Refuse closes new connections at once, as a server that is down would.
func (p *Proxy) Refuse(on bool) { p.set(func() { p.refusing = on }) }

// BlackHole stops all traffic, closes included, and leaves the sockets open.
// What was sent meanwhile arrives when it is turned off, as with TCP.
func (p *Proxy) BlackHole(on bool) { p.set(func() { p.blackHole = on }) }

// Latency puts the server a round trip away: all that is sent takes half of it
// to arrive, however much is on its way, and a new connection takes one more.
func (p *Proxy) Latency(roundTrip time.Duration) { p.latency.Store(int64(roundTrip)) }

// Silence makes every open connection swallow all that is sent from now on,
// closes included, as a NAT does that has forgotten them. New ones work.
func (p *Proxy) Silence() {
	p.set(func() {
		for l := range p.links {
			l.silenced = true
		}
	})
}

// Delay holds back every reply for d, one after another on a connection.
func (p *Proxy) Delay(d time.Duration) { p.set(func() { p.delay = d }) }

// LoseReply drops the nth reply from now, counting from 1, so that the server
// has acted and the client cannot know. That connection is then reset or, with
// silent, stays open and never answers again. The channel is closed when it
// has happened. An n of zero calls it off.
func (p *Proxy) LoseReply(n int, silent bool) <-chan struct{} {
	lost := make(chan struct{})
	p.set(func() { p.countdown, p.silent, p.lost = n, silent, lost })
	return lost
}

func (p *Proxy) set(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
	p.changed.Broadcast()
}

// drop closes a link. The caller has p.mu.
func (p *Proxy) drop(l *link) {
	l.dead = true
	_, _ = l.client.Close(), l.server.Close()
	delete(p.links, l)
	l.answer()
}

func (p *Proxy) accept() {
	for {
		client, err := p.listener.Accept()
		if err != nil {
			return
		}
		server, err := net.Dial("tcp", *p.target.Load())
		if err != nil {
			_ = client.Close()
			continue
		}
		l := &link{client: client, server: server, opened: time.Now().Add(time.Duration(p.latency.Load()))}
		p.set(func() {
			p.links[l] = struct{}{}
			if p.closed || p.refusing {
				p.drop(l)
			}
		})
		p.wg.Go(func() { p.pump(l, client, server) })
		p.wg.Go(func() { p.pump(l, server, client) })
	}
}
