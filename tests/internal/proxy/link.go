package proxy

import (
	"bytes"
	"net"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// link is one proxied connection.
type link struct {
	client, server net.Conn
	opened         time.Time   // when its handshake would be over
	asking         atomic.Bool // the client was the last to send

	// The rest is guarded by Proxy.mu.
	dead     bool
	muted    bool  // replies are swallowed
	silenced bool  // everything is
	onReply  *Held // is to catch the next reply
	awaited  *Held // has been delivered, and not answered
}

// packet is what one read gave.
type packet struct {
	data []byte
	last bool // the sender has hung up
	due  time.Time
}

// pump carries one direction of a link.
func (p *Proxy) pump(l *link, from, to net.Conn) {
	var wire chan packet // once there has been latency, all goes through it, in order
	buf := make([]byte, 32<<10)
	reply := from == l.server
	for first, open := !reply, true; open; first = false {
		n, err := from.Read(buf)
		k := packet{data: buf[:n], last: err != nil}
		if prefix := p.banned.Load(); first && prefix != nil && bytes.HasPrefix(k.data, *prefix) {
			p.set(func() { p.drop(l) })
			return
		}
		if n > 0 && !l.asking.Swap(!reply) && !reply {
			p.requests.Add(1)
		}
		p.bytes.Add(int64(n))
		open = !k.last
		latency := time.Duration(p.latency.Load())
		if latency == 0 && wire == nil {
			p.forward(l, to, k)
			continue
		}
		if wire == nil {
			wire = make(chan packet, 256)
			defer close(wire)
			p.wg.Go(func() {
				for k := range wire {
					sleepUntil(k.due)
					p.forward(l, to, k)
				}
			})
		}
		k.data, k.due = bytes.Clone(k.data), time.Now().Add(max(time.Until(l.opened), 0)+latency/2)
		wire <- k
	}
}

// sleepUntil leaves the last stretch to the kernel, since Go's timers round up to a millisecond.
func sleepUntil(due time.Time) {
	time.Sleep(time.Until(due) - 2*time.Millisecond)
	for time.Until(due) > 0 {
		rest := unix.NsecToTimeval(max(time.Until(due), 0).Nanoseconds())
		_, _ = unix.Select(0, nil, nil, nil, &rest) // a signal ends it early
	}
}

// forward sends a packet on, if the faults let it.
func (p *Proxy) forward(l *link, to net.Conn, k packet) {
	reply := to == l.client
	pass, delay := p.admit(l, reply, k.data)
	if pass {
		time.Sleep(delay)
		if _, err := to.Write(k.data); err != nil {
			k.last = true
		}
	}
	if k.last {
		p.hangUp(l, reply)
	}
}

// hangUp passes on that one end has gone.
func (p *Proxy) hangUp(l *link, byServer bool) {
	p.set(func() {
		// A server may ignore a request whose sender it knows to have left.
		for !byServer && l.awaited != nil {
			p.changed.Wait()
		}
		if byServer {
			l.answer()
		}
		if !l.silenced {
			p.drop(l)
		}
	})
}

// admit waits out a black hole or a Held, and decides the fate of data.
func (p *Proxy) admit(l *link, reply bool, data []byte) (pass bool, delay time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for p.blackHole && !l.dead {
		p.changed.Wait()
	}
	if len(data) == 0 || l.dead {
		return false, 0
	}
	if reply && l.awaited != nil {
		l.answer()
		p.changed.Broadcast()
	}
	if !l.silenced {
		p.catch(l, reply, data)
	}
	if !reply || l.silenced {
		return !l.silenced, 0
	}
	if p.countdown > 0 && !l.muted {
		p.countdown--
		if p.countdown == 0 {
			l.muted = true
			if !p.silent {
				p.drop(l)
			}
			close(p.lost)
		}
	}
	return !l.muted, p.delay
}
