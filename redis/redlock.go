package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/redis/internal/transport"
	"github.com/locks/locks/sqllock/driver"
)

// NewRedlock returns a driver that holds a lock while a majority of independent
// servers do. Five servers keep working with two down. Every user of a name
// must give the same servers, in any order. The options apply to each.
//
// A lock's lease is what was asked for, less 1% and 2 ms for the drift of the
// servers' clocks. A server that evicts, or that may have forgotten a lock in a
// restart, gives no vote, as [New] would give no grant.
//
// Tokens rise however far the servers' clocks differ, as long as no server
// loses its data. After such a loss they rise only if the clocks agree to within
// the time between the two grants.
//
// Like [New], it does no I/O and never closes a client.
func NewRedlock(clients []goredis.UniversalClient, options ...Option) driver.Driver {
	refuse := func(err error) driver.Driver { return single{server{transport.Refusing(err)}} }
	if len(clients) == 0 {
		return refuse(transport.Invalid("NewRedlock has no clients; give it three or five"))
	}
	d := new(redlock)
	seen := map[string]int{}
	for i, client := range clients {
		s := newServer(client, options)
		if s.Err() != nil {
			return refuse(fmt.Errorf("server %d of the Redlock: %w", i+1, s.Err()))
		}
		if earlier, ok := seen[s.Identity()]; ok {
			return refuse(transport.Invalid("servers %d and %d of the Redlock are the same, and must be independent", earlier+1, i+1))
		}
		seen[s.Identity()] = i
		d.members = append(d.members, s)
	}
	return d
}

type redlock struct{ members []*transport.Server }

var _ recipe = (*redlock)(nil)

// byID is g as the servers know it. A vote that came too late to be confirmed
// has a token of its own, and counts all the same.
func byID(g driver.Grant) driver.Grant {
	g.Token = 0
	return g
}

func (d *redlock) at(i int) server { return server{d.members[i]} }

// drift is the allowance for servers whose clocks run fast. The time that a
// call takes needs none: the Locker counts a lease from when it asked.
func drift(lease time.Duration) time.Duration { return lease/100 + 2*time.Millisecond }

func (d *redlock) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	if req.Shared || req.Limit > 0 {
		return driver.Grant{}, notSent(errShared)
	}
	attempts := make([]*transport.Op, len(d.members))
	for i := range attempts {
		attempts[i] = d.at(i).acquireOp(req)
	}
	settled := func(votes transport.Answers[vote]) bool {
		usable, against := votes.Count(func(v vote) bool { return v.Err == nil }), votes.Count(func(v vote) bool { return !v.granted() })
		return votes.Quorate() && (usable >= votes.Quorum() || against > votes.Spare())
	}
	votes := transport.Poll(ctx, d.members, settled, func(ctx context.Context, i int) (vote, error) {
		v := d.at(i).acquire(ctx, req, attempts[i])
		if errors.Is(v.Err, driver.ErrLocked) { // the server has just started, which is a vote against
			return v, nil
		}
		return v, v.Err
	})
	if votes.Count(vote.granted) >= votes.Quorum() {
		return d.confirm(ctx, req, votes)
	}

	d.undo(ctx, req, votes)
	switch {
	case votes.Quorate():
		return driver.Grant{}, d.busy(req, votes)
	case !slices.ContainsFunc(votes, func(a transport.Answer[vote]) bool { return !a.Value.Untouched }):
		return driver.Grant{}, notSent(votes.Failure())
	}
	return driver.Grant{}, cmp.Or(ctx.Err(), votes.Failure())
}

// confirm writes the highest of the votes' tokens back to a majority that still
// has the grant. The next holder's majority shares a server with that one, and
// so draws a higher token even if its other servers' clocks are behind.
func (d *redlock) confirm(ctx context.Context, req driver.Request, votes transport.Answers[vote]) (driver.Grant, error) {
	token := slices.MaxFunc(votes.Values(), func(a, b vote) int { return cmp.Compare(a.token, b.token) }).token
	err := d.agree(ctx, func(ctx context.Context, s server) error {
		return standing(s.Do(ctx, transport.NewOp(confirmScript, []string{lockKey(req.Name), tokenKey(req.Name)}, req.ID, token)))
	})
	if errors.Is(err, driver.ErrLost) {
		err = fmt.Errorf("%w: the votes of the Redlock were gone before they could be confirmed; use a longer lease", driver.ErrUnavailable)
	}
	if err != nil {
		d.undo(ctx, req, votes)
		return driver.Grant{}, err
	}
	d.forget(req.Name, req.ID)
	d.voidStrays(ctx, req, votes)
	for _, v := range votes.Values() {
		req.Lease = leaseOn(v.Condition, req.Lease)
	}
	g := req.Grant(token)
	g.Lease, g.Ref = req.Lease-drift(req.Lease), strconv.FormatInt(transport.Millis(req.Lease), 10)
	return g, nil
}

// voidStrays shuts out the other copies of a granted request, on the servers
// that have voted for it. The rest are too few to bring it back once it is lost.
func (d *redlock) voidStrays(ctx context.Context, req driver.Request, votes transport.Answers[vote]) {
	ctx, cancel := context.WithTimeout(ctx, req.Lease/10) // a silent server must not cost the grant
	defer cancel()
	var wg sync.WaitGroup
	for i, v := range votes {
		if v.Value.granted() && d.at(i).MayArrive(req.ID) {
			wg.Go(func() { _ = d.at(i).void(ctx, req.Name, req.ID) })
		}
	}
	wg.Wait()
}

// undo takes back the votes of a failed attempt. A vote that it misses is in a
// minority, and goes with the next attempt, with Release, or with its lease.
func (d *redlock) undo(ctx context.Context, req driver.Request, votes transport.Answers[vote]) {
	// A single try that ends as busy gets no Release, so it must also clear the
	// servers that have yet to answer, or that failed after they had written.
	final := req.Wake == nil && votes.Quorate()
	allDone := func(as transport.Answers[struct{}]) bool {
		for i, a := range as {
			if votes[i].Value.granted() && errors.Is(a.Err, transport.ErrPending) {
				return false
			}
		}
		return true
	}
	transport.Tidy(ctx, d.members, allDone, func(ctx context.Context, i int) (struct{}, error) {
		m, v := d.at(i), votes[i]
		switch {
		case final && (v.Value.granted() || v.Value.Unanswered || v.Err != nil && !v.Value.Untouched):
			_, err := splitLoss(m.release(ctx, req.Grant(0)))
			return struct{}{}, err
		case v.Value.granted():
			return struct{}{}, m.undo(ctx, req.Name, req.ID, v.Value.since)
		}
		return struct{}{}, v.Err
	})
}

// busy describes the holder. If nobody is seen to have a majority, the rivals
// may all be undoing their votes, and no release will come to wake the caller.
func (d *redlock) busy(req driver.Request, votes transport.Answers[vote]) *driver.Busy {
	busy, most, live := new(driver.Busy), 0, false
	for i, a := range votes {
		if starting := new(driver.Busy); errors.As(a.Value.Err, &starting) {
			busy.Stuck = fmt.Errorf("server %d of the Redlock: %w", i+1, starting.Stuck)
			continue
		}
		if a.Err != nil || a.Value.granted() {
			continue
		}
		if n := votes.Count(func(v vote) bool { return v.holder.id == a.Value.holder.id }); n > most {
			most, busy.Owner, busy.Within = n, a.Value.holder.owner, a.Value.left
		}
		if req.Wake != nil && d.at(i).Listener.Watch(lockKey(req.Name), req.ID, req.Wake) {
			live = true
		}
	}
	if most >= votes.Quorum() {
		busy.Stuck = nil
	}
	busy.Left, busy.Pushed = busy.Within, live && most >= votes.Quorum()
	return busy
}

func (d *redlock) forget(name, id string) {
	for _, m := range d.members {
		m.Listener.Forget(lockKey(name), id)
	}
}

// agree runs a step that fails with ErrLost where the grant does not stand.
func (d *redlock) agree(ctx context.Context, step func(context.Context, server) error) error {
	return outcome(transport.Poll(ctx, d.members, decided, func(ctx context.Context, i int) (error, error) {
		return splitLoss(step(ctx, d.at(i)))
	}))
}

func (d *redlock) Renew(ctx context.Context, grants []driver.Grant) []error {
	grants = slices.Clone(grants) // a slow server is asked after this returns
	for i, g := range grants {
		grants[i] = byID(g)
	}
	fullLease := func(g driver.Grant) time.Duration {
		ms, _ := strconv.ParseInt(g.Ref, 10, 64)
		return max(g.Lease, time.Duration(ms)*time.Millisecond)
	}
	column := func(rows transport.Answers[[]error], grant int) standings {
		as := make(standings, len(rows))
		for i, row := range rows {
			if as[i].Err = row.Err; row.Err == nil {
				as[i].Value, as[i].Err = splitLoss(row.Value[grant])
			}
		}
		return as
	}
	allDecided := func(rows transport.Answers[[]error]) bool {
		for i := range grants {
			if !decided(column(rows, i)) {
				return false
			}
		}
		return true
	}
	rows := transport.Poll(ctx, d.members, allDecided, func(ctx context.Context, i int) ([]error, error) {
		errs := d.at(i).renew(ctx, grants, fullLease)
		var failure error
		for _, err := range errs {
			if _, failure = splitLoss(err); failure == nil {
				break // the server is there, even if it has failed other grants
			}
		}
		return errs, failure
	})
	errs := make([]error, len(grants))
	for i := range grants {
		errs[i] = outcome(column(rows, i))
	}
	return errs
}

func (d *redlock) Extend(ctx context.Context, g driver.Grant, by time.Duration) error {
	return d.agree(ctx, func(ctx context.Context, s server) error { return s.extend(ctx, byID(g), by, drift(by)) })
}

// Keep has no Resume to go with it: those who raced for one handle could split
// the votes, so that none had the lock, and the handle was spent.
func (d *redlock) Keep(ctx context.Context, g driver.Grant, keep time.Duration) error {
	return d.agree(ctx, func(ctx context.Context, s server) error { return s.keep(ctx, byID(g), keep+drift(keep)) })
}

// Release has done its job once a majority is without the grant.
func (d *redlock) Release(ctx context.Context, g driver.Grant) error {
	d.forget(g.Name, g.ID)
	as := transport.Tidy(ctx, d.members, standings.Quorate, func(ctx context.Context, i int) (error, error) {
		return splitLoss(d.at(i).release(ctx, byID(g)))
	})
	if as.Quorate() && !decided(as) {
		return nil
	}
	return outcome(as)
}

func (d *redlock) Close(ctx context.Context) error {
	transport.Close(ctx, d.members...)
	return nil
}
