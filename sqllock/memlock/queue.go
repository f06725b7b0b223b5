package memlock

import (
	"cmp"
	"slices"
	"time"

	"github.com/locks/locks/internal/queue"
	"github.com/locks/locks/sqllock/driver"
)

// The methods in this file are for callers that have memory.mu.

// waiterLease is the longest that a dead waiter holds a queue up.
const waiterLease = 3 * time.Second

// request is what a row is in the lock table.
type request struct {
	driver.Request
	position, token int64
	under           []queue.Hold // while it waits, what cannot end before it does
	since, expires  time.Time
	holds           bool // by the rule
	counted         bool // its caller has been given the grant
	revoked         bool
	kept            bool // no longer renewed
}

func (r *request) lastFor(d time.Duration) {
	if end := time.Now().Add(d); end.After(r.expires) {
		r.expires = end
	}
}

func (r *request) grant() driver.Grant {
	if !r.counted {
		r.counted, r.since, r.Wake, r.under = true, time.Now(), nil, nil
	}
	r.lastFor(r.Lease)
	return r.Grant(r.token)
}

func (r *request) wake() {
	if r.Wake != nil {
		r.Wake()
	}
}

func (m *memory) draw() int64 {
	m.token++
	return m.token
}

// queue returns the live requests for a name.
func (m *memory) queue(name string) []*request {
	now := time.Now()
	for _, r := range m.queues[name] {
		if !now.Before(r.expires) {
			m.end(r, driver.ErrExpired)
		}
	}
	return m.queues[name]
}

func (m *memory) find(name, id string) *request {
	for _, r := range m.queue(name) {
		if r.ID == id {
			return r
		}
	}
	return nil
}

// granted returns the request that holds under g, or why there is none.
func (m *memory) granted(g driver.Grant) (*request, error) {
	if r := m.find(g.Name, g.ID); r != nil && r.counted {
		return r, nil
	}
	return nil, cmp.Or(m.endings[g.ID], driver.ErrLost)
}

// enqueue returns a request in its queue for each of reqs. If one of a set has
// lost its position, they all start again, or two sets could wait for each other.
func (m *memory) enqueue(reqs []driver.Request) []*request {
	set := make([]*request, len(reqs))
	for i, req := range reqs {
		set[i] = m.find(req.Name, req.ID)
	}
	if !slices.Contains(set, nil) {
		return set
	}
	for i, req := range reqs {
		if set[i] != nil {
			m.remove(set[i])
		}
		delete(m.endings, req.ID)
		wake := req.Wake
		req.Wake = nil // the caller is awake
		set[i] = &request{Request: req, token: m.draw(), since: time.Now()}
		set[i].position = set[i].token
		m.store(req.Name, append(m.queues[req.Name], set[i]))
		set[i].Wake = wake
	}
	return set
}

// end removes a request that was not released.
func (m *memory) end(r *request, why error) {
	if r.counted && !r.kept {
		m.endings[r.ID] = why
	}
	m.remove(r)
	r.wake()
}

func (m *memory) remove(r *request) {
	m.store(r.Name, slices.DeleteFunc(slices.Clone(m.queues[r.Name]), func(other *request) bool { return other == r }))
}

// store replaces a queue, applies the rule, and wakes those who now hold.
func (m *memory) store(name string, requests []*request) {
	m.queues[name] = requests
	if len(requests) == 0 {
		delete(m.queues, name)
	}
	var ahead queue.Ahead
	for _, r := range requests {
		mode := queue.ModeOf(r.Request)
		if !r.holds && ahead.Admits(mode) {
			r.holds = true
			r.wake()
		}
		ahead.Add(mode)
	}
}

// busy says what is in the way of r. The first of a queue always holds.
func (m *memory) busy(r *request) *driver.Busy {
	requests := m.queues[r.Name]
	busy := &driver.Busy{
		Name: r.Name, Owner: requests[0].Owner, Left: time.Until(requests[0].expires),
		Pushed: true, Within: min(r.Lease, waiterLease) / 3,
	}
	for _, other := range requests[:slices.Index(requests, r)] {
		busy.Within = min(busy.Within, time.Until(other.expires))
		if !other.holds {
			busy.Ahead++
		}
	}
	return busy
}

// snapshot returns a queue as a reader of the lock table would see it.
func snapshot(name string, requests []*request) queue.Queue {
	q := queue.Queue{Name: name, Now: time.Now()}
	for _, r := range requests {
		q.Rows = append(q.Rows, queue.Row{
			Position: r.position, Token: r.token, Owner: r.Owner, Mode: queue.ModeOf(r.Request),
			Revoked: r.revoked, Since: r.since, Until: r.expires, Under: r.under,
		})
	}
	return q
}

func (m *memory) describe(name string) []driver.Info {
	infos, _ := snapshot(name, m.queue(name)).Describe()
	return infos
}
