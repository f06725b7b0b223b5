package redis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/sqllock/driver"
)

// NewRedlock returns a driver that holds a lock while a majority of independent
// servers do. Five servers keep working with two down. Every user of a name
// must give the same servers, in any order. The options apply to each.
//
// A lock's lease is what was asked for, less 1% and 2 ms for the drift of the
// servers' clocks. A server that has lost its data must stay away for the
// longest lease in use, or it can vote for a second holder.
//
// Tokens rise however far the servers' clocks differ, as long as no server
// loses its data. After such a loss they rise only if the clocks agree to within
// the time between the two grants.
//
// Like [New], it does no I/O and never closes a client.
func NewRedlock(clients []goredis.UniversalClient, options ...Option) driver.Driver {
	refuse := func(err error) driver.Driver { return single{&server{refusal: err}} }
	if len(clients) == 0 {
		return refuse(invalid("NewRedlock has no clients; give it three or five"))
	}
	d := new(redlock)
	seen := map[string]int{}
	for i, client := range clients {
		s := newServer(client, options)
		if s.refusal != nil {
			return refuse(fmt.Errorf("server %d of the Redlock: %w", i+1, s.refusal))
		}
		if earlier, ok := seen[identity(client)]; ok {
			return refuse(invalid("servers %d and %d of the Redlock are the same, and must be independent", earlier+1, i+1))
		}
		seen[identity(client)] = i
		d.members = append(d.members, &member{server: s})
	}
	return d
}

// identity tells servers apart as far as that can be done without I/O.
func identity(client goredis.UniversalClient) string {
	if plain, ok := client.(plainClient); ok {
		if _, _, err := net.SplitHostPort(plain.Options().Addr); err == nil { // with Sentinel it is a label
			return plain.Options().Addr
		}
	}
	return fmt.Sprintf("%p", client)
}

type redlock struct{ members []*member }

// drift is the allowance for servers whose clocks run fast. The time that a
// call takes needs none: the Locker counts a lease from when it asked.
func drift(lease time.Duration) time.Duration { return lease/100 + 2*time.Millisecond }

func (d *redlock) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	if req.Shared || req.Limit > 0 {
		return driver.Grant{}, notSent(errShared)
	}
	claims := make([]*op, len(d.members))
	for i, m := range d.members {
		claims[i] = m.claim(req)
	}
	votes := poll(ctx, d.members, answers[vote].quorate, func(ctx context.Context, i int) (vote, error) {
		v := d.members[i].acquire(ctx, claims[i])
		return v, v.err
	})
	if votes.count(vote.granted) >= votes.quorum() {
		return d.confirm(ctx, req, votes)
	}

	d.undo(ctx, req, votes)
	switch {
	case votes.quorate():
		return driver.Grant{}, d.busy(req, votes)
	case !slices.ContainsFunc(votes, func(a answer[vote]) bool { return !a.value.untouched }):
		return driver.Grant{}, notSent(votes.failure())
	}
	return driver.Grant{}, cmp.Or(ctx.Err(), votes.failure())
}

// confirm writes the highest of the votes' tokens back to a majority that still
// has the grant. The next holder's majority shares a server with that one, and
// so draws a higher token even if its other servers' clocks are behind.
func (d *redlock) confirm(ctx context.Context, req driver.Request, votes answers[vote]) (driver.Grant, error) {
	token := slices.MaxFunc(votes.values(), func(a, b vote) int { return cmp.Compare(a.token, b.token) }).token
	err := d.agree(ctx, func(ctx context.Context, s *server) error {
		return s.do(ctx, newOp(confirmScript, []string{lockKey(req.Name), tokenKey(req.Name)}, req.ID, token)).standing()
	})
	if errors.Is(err, driver.ErrLost) {
		err = fmt.Errorf("%w: the votes of the Redlock were gone before they could be confirmed; use a longer lease", driver.ErrUnavailable)
	}
	if err != nil {
		d.undo(ctx, req, votes)
		return driver.Grant{}, err
	}
	d.forget(req.Name, req.ID)
	g := req.Grant(token)
	g.Lease, g.Ref = req.Lease-drift(req.Lease), strconv.FormatInt(millis(req.Lease), 10)
	return g, nil
}

// undo takes back the votes of a failed attempt. A vote that it misses is in a
// minority, and goes with the next attempt, with Release, or with its lease.
func (d *redlock) undo(ctx context.Context, req driver.Request, votes answers[vote]) {
	// A single try that ends as busy gets no Release, so it must also clear the
	// servers that have yet to answer, or that failed after they had written.
	final := req.Wake == nil && votes.quorate()
	allDone := func(as answers[struct{}]) bool {
		for i, a := range as {
			if votes[i].value.granted() && errors.Is(a.err, errPending) {
				return false
			}
		}
		return true
	}
	poll(ctx, d.members, allDone, func(ctx context.Context, i int) (struct{}, error) {
		m, v := d.members[i], votes[i]
		switch {
		case final && (v.value.granted() || v.value.unanswered || v.err != nil && !v.value.untouched):
			_, err := splitLoss(m.release(ctx, req.Name, req.ID))
			return struct{}{}, err
		case v.value.granted():
			return struct{}{}, m.do(ctx, newOp(undoScript, []string{lockKey(req.Name)}, req.ID, v.value.since)).err
		}
		return struct{}{}, v.err
	})
}

// busy describes the holder. If nobody is seen to have a majority, the rivals
// may all be undoing their votes, and no release will come to wake the caller.
func (d *redlock) busy(req driver.Request, votes answers[vote]) *driver.Busy {
	busy, most, live := new(driver.Busy), 0, false
	for i, a := range votes {
		if a.err != nil || a.value.granted() {
			continue
		}
		if n := votes.count(func(v vote) bool { return v.holder.id == a.value.holder.id }); n > most {
			most, busy.Owner, busy.Within = n, a.value.holder.owner, a.value.left
		}
		if req.Wake != nil && d.members[i].listener.watch(req.Name, req.ID, req.Wake) {
			live = true
		}
	}
	busy.Pushed = live && most >= votes.quorum()
	return busy
}

func (d *redlock) forget(name, id string) {
	for _, m := range d.members {
		m.listener.forget(name, id)
	}
}

// agree runs a step that fails with ErrLost where the grant does not stand.
func (d *redlock) agree(ctx context.Context, step func(context.Context, *server) error) error {
	return outcome(poll(ctx, d.members, decided, func(ctx context.Context, i int) (error, error) {
		return splitLoss(step(ctx, d.members[i].server))
	}))
}

func (d *redlock) Renew(ctx context.Context, grants []driver.Grant) []error {
	grants = slices.Clone(grants) // a slow server is asked after this returns
	fullLease := func(g driver.Grant) time.Duration {
		ms, _ := strconv.ParseInt(g.Ref, 10, 64)
		return max(g.Lease, time.Duration(ms)*time.Millisecond)
	}
	column := func(rows answers[[]error], grant int) standings {
		as := make(standings, len(rows))
		for i, row := range rows {
			if as[i].err = row.err; row.err == nil {
				as[i].value, as[i].err = splitLoss(row.value[grant])
			}
		}
		return as
	}
	allDecided := func(rows answers[[]error]) bool {
		for i := range grants {
			if !decided(column(rows, i)) {
				return false
			}
		}
		return true
	}
	rows := poll(ctx, d.members, allDecided, func(ctx context.Context, i int) ([]error, error) {
		errs := d.members[i].renew(ctx, grants, fullLease)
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

// Release has done its job once a majority is without the grant.
func (d *redlock) Release(ctx context.Context, g driver.Grant) error {
	d.forget(g.Name, g.ID)
	as := poll(ctx, d.members, standings.quorate, func(ctx context.Context, i int) (error, error) {
		return splitLoss(d.members[i].release(ctx, g.Name, g.ID))
	})
	if as.quorate() && !decided(as) {
		return nil
	}
	return outcome(as)
}

func (d *redlock) Close(ctx context.Context) error {
	var servers []*server
	for _, m := range d.members {
		servers = append(servers, m.server)
	}
	closeListeners(ctx, servers...)
	return nil
}
