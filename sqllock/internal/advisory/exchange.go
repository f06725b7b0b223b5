package advisory

import (
	"context"
	"slices"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/internal/pin"
)

// round is the ops of a batch, by what the statement must do for them.
type round struct {
	frees, takes []*op
	beats        []*op // and the takes of ids that hold their key already
	holders      bool  // the conn holds a key that it is to keep
}

func keys(ops []*op) []store.Key {
	keys := make([]store.Key, len(ops))
	for i, o := range ops {
		keys[i] = o.hold.key
	}
	return keys
}

// exchange runs ops in one statement, and leaves its result in each.
func (c *sharedConn) exchange(ops []*op) {
	r := c.plan(ops)
	if len(r.frees)+len(r.takes)+len(r.beats) == 0 {
		return
	}
	// Running out of time closes the connection. By then every holder is past
	// its deadline, since its renewals have been queued behind this statement.
	limit := pin.StatementLimit
	if r.holders {
		limit = max(limit, c.session.Lease())
	}
	ctx, cancel := context.WithTimeout(c.life, limit)
	defer cancel()

	frees, takes := keys(r.frees), keys(r.takes)
	done, now, err := c.send(ctx, frees, takes)
	var failure error
	if err != nil {
		// The statement may have got anywhere, and the other locks still stand.
		if _, _, again := c.send(ctx, slices.Concat(frees, takes), nil); again != nil {
			failure = err
		}
		done = slices.Repeat([]bool{true}, len(frees))
	}
	c.record(r, done, now, dialect.Explain(err), failure)
}

func (c *sharedConn) send(ctx context.Context, frees, takes []store.Key) (done []bool, now store.Micros, err error) {
	err = c.pin.Run(ctx, func(ctx context.Context) (err error) {
		done, now, err = c.session.Exchange(ctx, frees, takes)
		return err
	})
	return done, now, err
}

// plan answers the ops that need no statement, and records the holds of the
// rest. Release comes only after the context of a take has ended, so it either
// finds the hold or there never is one.
func (c *sharedConn) plan(ops []*op) (r round) {
	h := c.hub
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, o := range ops {
		switch {
		case o.kind == take:
		case o.kind == free && c.holds[o.hold.key] != o.hold: // it was not granted
		case c.failure != nil:
			o.err = pin.Ended(c.failure)
			if o.kind == free {
				c.drop(o.hold)
			}
		case o.kind == free:
			c.drop(o.hold)
			r.frees = append(r.frees, o)
		default:
			r.beats = append(r.beats, o)
		}
	}
	r.holders = len(c.holds) > 0
	for _, o := range ops {
		if o.kind != take {
			continue
		}
		if c.failure != nil {
			o.err = errConnFailed
			continue
		}
		held := o.hold
		held.key = held.driver.key(held.name)
		switch holder := c.holds[held.key]; {
		case o.ctx.Err() != nil:
			o.err = dialect.Explain(o.ctx.Err())
		case holder != nil && holder.id == held.id && holder.token != 0 && !holder.released:
			o.token, o.lease = holder.token, c.session.Lease()
			r.beats = append(r.beats, o)
		case holder != nil:
			o.err = new(driver.Busy)
		case held.driver.holds >= held.driver.MaxLocks:
			o.err = errCap
		default:
			held.driver.holds++
			c.holds[held.key], h.holds[held.id] = held, held
			r.takes = append(r.takes, o)
		}
	}
	return r
}

// record applies the server's answer. After err no take was granted, and after
// failure nothing is known of the session.
func (c *sharedConn) record(r round, done []bool, now store.Micros, err, failure error) {
	c.hub.mu.Lock()
	defer c.hub.mu.Unlock()
	if failure != nil {
		c.fail(failure)
	}
	for i, o := range r.frees {
		if c.failure != nil {
			o.err = pin.Ended(c.failure)
		} else if !done[i] {
			o.err = driver.ErrLost
		}
	}
	for i, o := range r.takes {
		switch {
		case c.failure != nil:
			o.err = dialect.Explain(c.failure)
		case err != nil:
			o.err = err
		case !done[len(r.frees)+i]:
			o.err = new(driver.Busy)
		default:
			o.hold.token, o.token, o.lease = now, now, c.session.Lease()
			continue
		}
		c.drop(o.hold)
	}
	for _, o := range r.beats {
		if c.failure == nil {
			break
		}
		o.err = errConnFailed
		if o.kind == beat {
			o.err = pin.Ended(c.failure)
		}
	}
}

// drop forgets a hold. The caller has hub.mu.
func (c *sharedConn) drop(held *hold) {
	delete(c.holds, held.key)
	if c.hub.holds[held.id] == held {
		delete(c.hub.holds, held.id)
	}
	held.driver.holds--
	if held.token != 0 {
		held.driver.shortage.Ease()
	}
}
