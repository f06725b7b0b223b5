package table

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/locks/locks/internal/queue"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// request is the client's record of a row, from before its enqueue is sent
// until its release has been tried. Any other row of the heartbeat is an orphan.
// A process may hold a great many, so what only a wait needs stands apart.
type request struct {
	row store.Ref // its id is empty until one is sent, and its position until that is answered
	// sent is when the enqueue was, or the latest beat that came in time for a brief lease.
	sent   time.Time
	flight chan struct{} // closed once the enqueue that is under way has ended
	wait   *wait         // until it is granted
	bell   *bell         // while it has one
	serial int32         // of its rows: each enqueue has a new id, so a late one is an orphan
	eager  bool          // it holds, and has not confirmed that
}

// wait is a request that has not been granted.
type wait struct {
	driver.Request
	state    store.State  // as it was enqueued
	standing store.Answer // the latest
	guard    store.Outcome
	failure  error // of the latest look
	since    time.Time
	beaten   time.Time     // when the enqueue or the latest beat was sent, in time or not
	slept    bool          // an earlier beat found it asleep
	turn     time.Duration // of its line, once it has left that
	cycles   cycleSearch
}

// brief is the lease of a row until it is confirmed.
func brief(lease time.Duration) time.Duration { return min(lease, store.MaxBrief) }

// asleep reports whether a wait has ever gone without a beat for the longest brief lease.
func (w *wait) asleep() bool { return w.slept || age(w.beaten) >= store.MaxBrief*9/10 }

func (w *wait) asked(id string) store.Request {
	return store.Request{Name: w.Name, ID: id, Owner: w.Owner, Mode: queue.ModeOf(w.Request), Lease: w.Lease.Microseconds(), Fixed: w.Fixed, State: w.state}
}

// admit returns the record of each request, and makes those that are missing.
func (t *Table) admit(reqs []driver.Request) []*request {
	all := make([]*request, len(reqs))
	t.mu.Lock()
	defer t.mu.Unlock()
	for i, req := range reqs {
		r := t.requests[req.ID]
		if r == nil {
			r = &request{row: store.Ref{Name: req.Name}}
			t.requests[req.ID] = r
			t.pool.Retain()
		}
		all[i] = r
	}
	return all
}

// keyOf returns the Locker's part of a row's id.
func keyOf(id string) string {
	key, _, _ := strings.Cut(id, "-")
	return key
}

// withdraw stops all work for a request, waits for its enqueue, and returns its
// row and its bell. The record stays until forget. ok is false if there is none.
func (t *Table) withdraw(ctx context.Context, id string) (row store.Ref, b *bell, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	r := t.requests[keyOf(id)]
	if r == nil {
		return row, nil, false
	}
	t.leave(r)
	b, r.bell, r.wait = r.bell, nil, nil
	t.land(ctx, r)
	return r.row, b, true
}

// land waits until no enqueue of r is under way, or ctx ends. The caller has t.mu.
func (t *Table) land(ctx context.Context, r *request) {
	if flight := r.flight; flight != nil {
		t.mu.Unlock()
		defer t.mu.Lock()
		select {
		case <-flight:
		case <-ctx.Done():
		}
	}
}

// forget makes an orphan of whatever row a request still has.
func (t *Table) forget(id string) {
	t.mu.Lock()
	r := t.requests[keyOf(id)]
	if r != nil {
		t.leave(r)
		r.bell.drop()
		r.bell, r.wait = nil, nil
		delete(t.requests, keyOf(id))
	}
	t.mu.Unlock()
	if r != nil {
		t.pool.Release()
	}
}

// grantOf makes the grant of a row. Its Ref is what a guard needs of that row.
func grantOf(req driver.Request, row store.Ref) driver.Grant {
	g := req.Grant(row.Token)
	g.ID = row.ID
	if row.Position != row.Token || row.Version != 0 || row.First != 0 {
		g.Ref = strconv.FormatInt(row.Position, 10) + " " + strconv.FormatInt(row.Version, 10) + " " + strconv.FormatInt(row.First, 10)
	}
	return g
}

func rowOf(g driver.Grant) store.Ref {
	row := store.Ref{Name: g.Name, ID: g.ID, Position: g.Token, Token: g.Token}
	if fields := strings.Fields(g.Ref); len(fields) == 3 {
		for i, n := range []*int64{&row.Position, &row.Version, &row.First} {
			*n, _ = strconv.ParseInt(fields[i], 10, 64) // grantOf wrote it
		}
	}
	return row
}
