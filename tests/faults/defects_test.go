package faults_test

import (
	"context"
	"testing"
	"time"

	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/targets"
)

type tableDriver interface {
	driver.Driver
	driver.Guarder
	driver.Revoker
	driver.TickRecorder
}

// defects are ways to break the lock table, each with the rules that must catch it.
var defects = map[string]struct {
	apply  func(tableDriver) driver.Driver
	breaks []rule
}{
	"release checks no holder": {func(d tableDriver) driver.Driver { return releasesAnyone{d} }, []rule{oneHolder}},
	"early expiry":             {func(d tableDriver) driver.Driver { return expiresEarly{d} }, []rule{oneHolder}},
	"repeated token":           {func(d tableDriver) driver.Driver { return repeatsTokens{d} }, []rule{tokensRise}},
	"guard does nothing":       {func(d tableDriver) driver.Driver { return guardsNothing{d} }, []rule{guardHolds, addsUp, oneHolder}},
	"one permit too many":      {func(d tableDriver) driver.Driver { return oneTooMany{d} }, []rule{withinLimit}},
	"ticks are forgotten":      {func(d tableDriver) driver.Driver { return forgetsTicks{d} }, []rule{ticksOnce}},
}

type (
	releasesAnyone struct{ tableDriver }
	expiresEarly   struct{ tableDriver }
	repeatsTokens  struct{ tableDriver }
	guardsNothing  struct{ tableDriver }
	oneTooMany     struct{ tableDriver }
	forgetsTicks   struct{ tableDriver }
)

func (d releasesAnyone) Release(ctx context.Context, g driver.Grant) error {
	_ = d.ForceRelease(ctx, g.Name)
	return d.tableDriver.Release(ctx, g)
}

func (d expiresEarly) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	req.Lease /= 5
	g, err := d.tableDriver.Acquire(ctx, req)
	g.Lease *= 5
	return g, err
}

func (d repeatsTokens) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	g, err := d.tableDriver.Acquire(ctx, req)
	g.Token -= g.Token % time.Second.Microseconds()
	return g, err
}

func (guardsNothing) Guard(context.Context, driver.Grant, driver.Tx) error { return nil }

func (d oneTooMany) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	if req.Limit > 0 {
		req.Limit++
	}
	return d.tableDriver.Acquire(ctx, req)
}

func (forgetsTicks) RecordTick(context.Context, driver.Grant, time.Time) error { return nil }

func TestCheckerCatchesBrokenDrivers(t *testing.T) {
	t.Parallel()
	for name, defect := range defects {
		t.Run(name, func(t *testing.T) {
			takeRoom(t)
			r := startRun(t, new(site), targets.Postgres.Fresh(t), *seed, name)
			for _, rule := range defect.breaks {
				check.Eventually(t, "a breach of: "+string(rule), func() bool {
					r.progress(20)
					return r.verify()[rule] != ""
				})
			}
		})
	}
}

func TestCheckerExcusesOnlyWhatIsDocumented(t *testing.T) {
	overlap := func(until time.Duration, excuse event) []event {
		return []event{
			{Kind: granted, Client: 1, Name: "n", Token: 1, From: 1, At: 2}, {Kind: believes, Client: 1, At: until},
			{Kind: granted, Client: 2, Name: "n", Token: 2, From: 7, At: 8}, {Kind: believes, Client: 2, At: 9},
			excuse,
		}
	}
	reset := event{Kind: severed, Client: 1, From: 4, At: 5, Certain: true}
	for name, c := range map[string]struct {
		events     []event
		inSessions bool
		want       rule
	}{
		"forced":                {overlap(10, event{Kind: forced, Name: "n", From: 4, At: 5}), false, ""},
		"another name forced":   {overlap(10, event{Kind: forced, Name: "m", From: 4, At: 5}), false, oneHolder},
		"forced afterwards":     {overlap(20, event{Kind: forced, Name: "n", From: 14, At: 15}), false, oneHolder},
		"reset of a session":    {overlap(10, reset), true, ""},
		"reset under the table": {overlap(10, reset), false, oneHolder},
		"reset of another":      {overlap(10, event{Kind: severed, Client: 3, From: 4, At: 5}), true, oneHolder},
		"never told":            {overlap(2*lease, reset), true, toldInTime},
	} {
		if got := verify(c.events, c.inSessions); c.want == "" && len(got) > 0 || c.want != "" && got[c.want] == "" {
			t.Errorf("%s: got %v, want a breach of %q", name, got, c.want)
		}
	}
}
