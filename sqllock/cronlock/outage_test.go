package cronlock_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/memlock"
)

type recorder interface {
	driver.Driver
	driver.TickRecorder
}

// failing is a store that fails for a time.
type failing struct {
	recorder
	err      error
	from, to time.Time
}

func (d failing) Acquire(ctx context.Context, req driver.Request) (driver.Grant, error) {
	if now := time.Now(); !now.Before(d.from) && now.Before(d.to) {
		return driver.Grant{}, d.err
	}
	return d.recorder.Acquire(ctx, req)
}

func TestTickOutlastsAnOutage(t *testing.T) {
	const one, two, three = "Jan 1 01:00 UTC", "Jan 1 02:00 UTC", "Jan 1 03:00 UTC"
	for _, c := range []struct {
		err        error
		from, long time.Duration
		want       []string
	}{
		{driver.ErrUnavailable, time.Hour, 2 * time.Second, []string{one, two, three}},
		{errors.New("wrong password"), time.Hour, 2 * time.Second, []string{one, two, three}},
		{driver.ErrNotMigrated, time.Hour, 2 * time.Second, []string{two, three}}, // it has never worked
		{driver.ErrNotMigrated, 2 * time.Hour, 2 * time.Second, []string{one, two, three}},
		{driver.ErrUnavailable, 2*time.Hour - time.Minute, time.Hour + 2*time.Minute, []string{one, three}},
	} {
		synctest.Test(t, func(t *testing.T) {
			var r record
			from, scheduler := time.Now().Add(c.from), cron.New(cron.WithLocation(time.UTC))
			r.add(t, scheduler, failing{memlock.New().(recorder), c.err, from, from.Add(c.long)}, "@hourly", 0)
			scheduler.Start()
			time.Sleep(3*time.Hour + 2*time.Minute)
			<-scheduler.Stop().Done()
			r.expect(t, c.want...)
		})
	}
}
