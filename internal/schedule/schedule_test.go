package schedule

import (
	"strings"
	"testing"
	"time"
)

func TestSpellings(t *testing.T) {
	from := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC) // a Tuesday
	for spec, want := range map[string]time.Duration{
		"@every 1m": time.Minute, " @EVERY   90S\n": 90 * time.Second, "@Hourly": time.Hour, "*/5 * * * *": 5 * time.Minute,
		"*/5\t* * * * *": 5 * time.Second, "0 0 * * WED": 24 * time.Hour, "cron_tz=Etc/GMT+1 0 0 * * *": time.Hour,
	} {
		s, err := Parse(spec)
		if err != nil {
			t.Errorf("%q: %v", spec, err)
		} else if got := s.Next(from).Sub(from); got != want {
			t.Errorf("%q fires after %v, want %v", spec, got, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	for spec, want := range map[string]string{
		"": "no fields", "CRON_TZ=UTC": "no fields", "@every 10ms": "whole number", "@every -1m": "whole number",
		"@every 1.5s": "whole number", "0 0 30 2 *": "never fires", "* * *": "fields", "TZ=Nowhere * * * * *": "Nowhere",
	} {
		if _, err := Parse(spec); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", spec, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, spec := range []string{"@every 1m", "TZ=UTC", "TZ= TZ=", "1-5/2 * * * * ?", ", , , , ,"} {
		f.Add(spec)
	}
	f.Fuzz(func(t *testing.T, spec string) {
		now := time.Now()
		if s, err := Parse(spec); err == nil && !s.Next(now).After(now) {
			t.Errorf("%q was accepted, and does not fire", spec)
		}
	})
}
