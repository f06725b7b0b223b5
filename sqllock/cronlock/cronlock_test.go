package cronlock_test

import (
	"context"
	"errors"
	"maps"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/robfig/cron/v3"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/cronlock"
	"github.com/locks/locks/sqllock/memlock"
)

func TestEachTickRunsOnce(t *testing.T) {
	for _, spec := range []string{"@every 1m", "* * * * *", "CRON_TZ=UTC 0 * * * * *"} {
		synctest.Test(t, func(t *testing.T) {
			store, start := memlock.New(), time.Now()
			var mu sync.Mutex
			runs, want := map[time.Duration]int{}, map[time.Duration]int{}
			for range 3 {
				time.Sleep(7 * time.Second) // replicas start at different times
				c := cron.New()
				_, err := cronlock.Add(c, spec, sqllock.New(store), "report", func(_ context.Context, tick time.Time, _ *sqllock.Lock) error {
					mu.Lock()
					defer mu.Unlock()
					runs[tick.Sub(start)]++
					return nil
				})
				if err != nil {
					t.Fatal(err)
				}
				c.Start()
				defer func() { <-c.Stop().Done() }()
			}
			for i := range 10 {
				time.Sleep(time.Minute)
				want[time.Duration(i+1)*time.Minute] = 1
			}
			mu.Lock()
			defer mu.Unlock()
			if !maps.Equal(runs, want) {
				t.Errorf("%q: got %v, want %v", spec, runs, want)
			}
		})
	}
}

func TestBadSpec(t *testing.T) {
	job := func(context.Context, time.Time, *sqllock.Lock) error { return nil }
	if _, err := cronlock.Add(cron.New(), "@every 10ms", sqllock.New(memlock.New()), "report", job); !errors.Is(err, sqllock.ErrInvalidArgument) {
		t.Errorf("got %v", err)
	}
}
