package proxy

import (
	"bytes"
	"slices"
)

// Match picks a request by its bytes. It must not keep them or call the Proxy.
// A nil Match picks any.
type Match func(request []byte) bool

// Containing picks a request that has text in it, such as a lock's name.
func Containing(text string) Match {
	return func(request []byte) bool { return bytes.Contains(request, []byte(text)) }
}

// Commit picks the commit of a SQL client's transaction.
func Commit(request []byte) bool {
	return bytes.HasSuffix(bytes.ToLower(bytes.TrimRight(request, "\x00")), []byte("commit"))
}

// Held is one request or reply that the proxy holds back, with all that follows
// it in the same direction of its connection. Other connections go on.
//
// Deliver, Reset or Silence ends it. Before the catch, each just calls it off.
type Held struct {
	// Caught is closed when the request or reply is being held.
	Caught <-chan struct{}
	// Answered is closed when the server has answered a held request that was
	// delivered, or its connection has ended since.
	Answered <-chan struct{}

	proxy            *Proxy
	match            Match
	reply            bool
	caught, answered chan struct{}

	// The rest is guarded by Proxy.mu.
	link *link // set at the catch
	over bool
}

// HoldRequest holds back the next request that matches. It can be delivered even
// after its client has given up and closed the connection.
func (p *Proxy) HoldRequest(match Match) *Held { return p.arm(match, false) }

// HoldReply lets the next request that matches through, and holds back its
// reply: once that is caught, the server has acted and the client does not know.
func (p *Proxy) HoldReply(match Match) *Held { return p.arm(match, true) }

func (p *Proxy) arm(match Match, reply bool) *Held {
	h := &Held{proxy: p, match: match, reply: reply, caught: make(chan struct{}), answered: make(chan struct{})}
	h.Caught, h.Answered = h.caught, h.answered
	p.set(func() { p.armed = append(p.armed, h) })
	return h
}

// Deliver sends on what was held.
func (h *Held) Deliver() { h.end(func(*link) {}) }

// Reset throws away what was held, and closes both ends of its connection.
func (h *Held) Reset() { h.end(h.proxy.drop) }

// Silence throws away what was held, and does to its connection what
// [Proxy.Silence] does.
func (h *Held) Silence() { h.end(func(l *link) { l.silenced = true }) }

// HangUp closes the client's end of the connection, and goes on holding. The
// client tries again, while its first request is still on its way.
func (h *Held) HangUp() {
	h.proxy.set(func() {
		if h.link != nil {
			_ = h.link.client.Close()
		}
	})
}

func (h *Held) end(fate func(*link)) {
	p := h.proxy
	p.set(func() {
		if h.link != nil && !h.over {
			fate(h.link)
		}
		h.over = true
		p.armed = slices.DeleteFunc(p.armed, func(other *Held) bool { return other == h })
	})
}

// catch returns once no Held wants data any more. The caller has p.mu.
func (p *Proxy) catch(l *link, reply bool, data []byte) {
	var h *Held
	if reply {
		h, l.onReply = l.onReply, nil
	} else if i := slices.IndexFunc(p.armed, func(h *Held) bool { return h.match == nil || h.match(data) }); i >= 0 && l.onReply == nil {
		h = p.armed[i]
		p.armed = slices.Delete(p.armed, i, i+1)
		if h.reply {
			l.onReply = h
			return
		}
	}
	if h == nil || h.over {
		return
	}
	h.link = l
	close(h.caught)
	for !h.over && !l.dead {
		p.changed.Wait()
	}
	if !reply {
		l.answer()
		l.awaited = h
		if l.dead || l.silenced {
			l.answer()
		}
	}
}

// answer ends the wait for the answer to a delivered request. The caller has Proxy.mu.
func (l *link) answer() {
	if l.awaited != nil {
		close(l.awaited.answered)
		l.awaited = nil
	}
}
