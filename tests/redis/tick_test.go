package redis_test

import (
	"context"
	"testing"
	"time"

	"github.com/locks/locks/redis"
)

type ticks interface {
	Tick(context.Context, string) (time.Time, error)
	ResetTick(context.Context, string) error
}

func TestTickIsShownAndReset(t *testing.T) {
	ctx, name := begin(t)
	group := several(t, 3)
	tick := time.UnixMicro(1700000000000001)
	var admin ticks
	for _, url := range []string{group[0].URL, urlOf(group, "mode=redlock")} {
		d := store(t, url).Driver
		admin = d.(ticks)
		for range 2 {
			if ran, err := locker(t, d).Once(ctx, name, tick, succeed); !ran || err != nil {
				t.Fatalf("Once with no record: %v, %v", ran, err)
			}
			if got, err := admin.Tick(ctx, name); err != nil || !got.Equal(tick) {
				t.Errorf("Tick: %v, %v", got, err)
			}
			if url != group[0].URL {
				for _, s := range group { // a slow server records it later
					client := dial(t, s.Addr)
					eventually(ctx, t, "the record", func() bool { return len(keys(ctx, t, client, "*:tick:*")) == 1 })
				}
			}
			must(t, admin.ResetTick(ctx, name))
		}
	}
	group[2].Crash()
	broken(t, admin.ResetTick(ctx, name), true, "server 3")
}

// A reset is there to let an earlier tick run, so the newer record may be the lower.
func TestLateResetSparesANewerRecord(t *testing.T) {
	ctx, name := begin(t)
	p := proxied(t, private(t))
	d := warm(ctx, t, redis.New(patient(t, p)))
	l, admin, tick := locker(t, d), d.(ticks), time.UnixMicro(1700000000000001)
	must(t, admin.ResetTick(ctx, name)) // loads the script
	for _, newer := range []time.Time{tick.Add(-time.Hour), tick.Add(time.Hour)} {
		_, err := l.Once(ctx, name, tick, succeed)
		must(t, err)
		arrive := overtaken(ctx, t, "1700000000000001", func(ctx context.Context) { _ = admin.ResetTick(ctx, name) }, p)
		must(t, admin.ResetTick(ctx, name))
		_, err = l.Once(ctx, name, newer, succeed)
		must(t, err)
		arrive()
		if got, err := admin.Tick(ctx, name); err != nil || !got.Equal(newer) {
			t.Errorf("the record is %v, %v; want %v", got, err, newer)
		}
	}
}
