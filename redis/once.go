package redis

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/redis/internal/transport"
	"github.com/locks/locks/sqllock/driver"
)

// The records of Once. Tick and ResetTick are for "sqllock tick", and need no grant.

// lastTick returns the record and the server's clock, in microseconds.
func (s server) lastTick(ctx context.Context, g driver.Grant) transport.Result {
	o := transport.NewOp(lastTickScript, []string{lockKey(g.Name), tickKey(g.Name)}, g.ID)
	if g.ID != "" {
		o.Admit = mayRecord
	}
	return s.Do(ctx, o)
}

func tickTime(micros int64) time.Time {
	if micros == 0 {
		return time.Time{}
	}
	return time.UnixMicro(micros)
}

func (s server) recordTick(ctx context.Context, g driver.Grant, tick time.Time) error {
	return standing(s.Do(ctx, transport.NewOp(recordTickScript, []string{lockKey(g.Name), tickKey(g.Name)}, g.ID, g.Token, tick.UnixMicro())))
}

// resetTick deletes the record that it has read, so that a late copy spares a different one.
func (s server) resetTick(ctx context.Context, name string) error {
	r := s.lastTick(ctx, driver.Grant{Name: name})
	if r.Err != nil {
		return r.Err
	}
	return s.Do(ctx, transport.NewOp(resetTickScript, []string{lockKey(name), tickKey(name)}, "", r.First)).Err
}

func (d single) LastTick(ctx context.Context, g driver.Grant) (tick, now time.Time, err error) {
	r := d.server.lastTick(ctx, g)
	return tickTime(r.First), time.UnixMicro(r.Second), r.Err
}

func (d single) RecordTick(ctx context.Context, g driver.Grant, tick time.Time) error {
	return d.server.recordTick(ctx, g, tick)
}

func (d single) Tick(ctx context.Context, name string) (time.Time, error) {
	tick, _, err := d.LastTick(ctx, driver.Grant{Name: name})
	return tick, err
}

func (d single) ResetTick(ctx context.Context, name string) error {
	return d.server.resetTick(ctx, name)
}

// LastTick gives the latest of the records, and the middle one of the clocks.
func (d *redlock) LastTick(ctx context.Context, g driver.Grant) (tick, now time.Time, err error) {
	replies, err := survey(ctx, d, func(ctx context.Context, s server) (transport.Reply, error) {
		r := s.lastTick(ctx, g)
		return r.Reply, r.Err
	})
	if err != nil {
		return time.Time{}, time.Time{}, err
	}
	latest := slices.MaxFunc(replies, func(a, b transport.Reply) int { return cmp.Compare(a.First, b.First) })
	slices.SortFunc(replies, func(a, b transport.Reply) int { return cmp.Compare(a.Second, b.Second) })
	return tickTime(latest.First), time.UnixMicro(replies[len(replies)/2].Second), nil
}

func (d *redlock) RecordTick(ctx context.Context, g driver.Grant, tick time.Time) error {
	return d.agree(ctx, func(ctx context.Context, s server) error { return s.recordTick(ctx, byID(g), tick) })
}

func (d *redlock) Tick(ctx context.Context, name string) (time.Time, error) {
	tick, _, err := d.LastTick(ctx, driver.Grant{Name: name})
	return tick, err
}

// ResetTick needs every server, since the record on any one of them counts.
func (d *redlock) ResetTick(ctx context.Context, name string) error {
	var all errgroup.Group
	for i := range d.members {
		all.Go(func() error {
			if err := d.at(i).resetTick(ctx, name); err != nil {
				return fmt.Errorf("server %d of the Redlock still has the tick: %w", i+1, err)
			}
			return nil
		})
	}
	return all.Wait()
}
