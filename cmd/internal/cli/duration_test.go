package cli

import (
	"testing"
	"time"
)

func TestDurations(t *testing.T) {
	for typed, want := range map[string]time.Duration{
		"30": 30 * time.Second, "0.5": 500 * time.Millisecond, "0": 0, " 30 S\n": 30 * time.Second, "1h30m": 90 * time.Minute,
		"1d": 24 * time.Hour, "1.5 days": 36 * time.Hour, "1w 2d": 9 * 24 * time.Hour, "5MIN": 5 * time.Minute, "+1µs": time.Microsecond,
	} {
		var got time.Duration
		if err := Duration(&got, time.Hour).Set(typed); err != nil || got != want {
			t.Errorf("%q: got %v and %v, want %v", typed, got, err, want)
		}
	}
	for _, typed := range []string{"", "soon", "-1s", "1h30", "1 2", "1month", "1M", "2 M 1d", "1e3", "1,5s", "99999999w", "106751d 2d"} {
		if err := Duration(new(time.Duration), 0).Set(typed); err == nil {
			t.Errorf("%q was accepted", typed)
		}
	}
}
