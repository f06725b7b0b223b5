package zk

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

func TestArgumentsAsTyped(t *testing.T) {
	b := New([]string{" a , b:2182,", "", "::1", "[::1]", "[::1]:7", "zk_1.example."}, " shop//locks/ ", Option{}).(*backend)
	want := []string{"a:2181", "b:2182", "[::1]:2181", "[::1]:2181", "[::1]:7", "zk_1.example.:2181"}
	if b.err != nil || !slices.Equal(b.servers, want) || b.root != "/shop/locks" {
		t.Errorf("got %q and %q: %v", b.servers, b.root, b.err)
	}
}

func TestBadArguments(t *testing.T) {
	one := []string{"127.0.0.1"}
	for _, c := range []struct {
		cause string
		d     driver.Driver
	}{
		{"no ZooKeeper server", New(nil, "/r")},
		{"server 2 is not a host", New([]string{"a", "zk://b"}, "/r")},
		{"server 1 is not a host", New([]string{"a:2181/chroot"}, "/r")},
		{"server 1 is not a host", New([]string{"a b"}, "/r")},
		{"server 1 is not a host", New([]string{":2181"}, "/r")},
		{"from 1 to 65535", New([]string{"a:70000"}, "/r")},
		{"root is missing", New(one, "/")},
		{"keeps for itself", New(one, "/zookeeper/x")},
		{"refuses in a path", New(one, "/a/../b")},
		{"refuses in a path", New(one, "/😀")},
		{"refuses in a path", New(one, "/\xff")},
		{"the limit is 512", New(one, strings.Repeat("r", 512))},
		{"colon", New(one, "/r", WithDigest("a:b", "c"))},
		{"empty", New(one, "/r", WithDigest("", "c"))},
		{"dialer is nil", New(one, "/r", WithDialer(nil))},
	} {
		if c.d.(*backend).Validate() == nil {
			t.Errorf("no error that says %q", c.cause)
			continue
		}
		_, err := c.d.Acquire(t.Context(), driver.Request{Name: "job", Lease: time.Second})
		if !errors.Is(err, driver.ErrNotSent) || !errors.Is(err, driver.ErrInvalidArgument) || errors.Is(err, driver.ErrUnavailable) || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("got %v, want an error that says %q", err, c.cause)
		}
	}
}

func TestPulse(t *testing.T) {
	const lease = 30 * time.Second
	now := time.Now()
	ago := func(ms time.Duration) time.Time { return now.Add(-ms * time.Millisecond) }
	for name, c := range map[string]struct {
		beat beat
		want bool
	}{
		"none":                     {beat{}, false},
		"reported":                 {beat{ago(1500), ago(1490)}, true},
		"not reported yet":         {beat{ago(900), ago(890)}, false},
		"held up in the network":   {beat{ago(2000), ago(10)}, false},
		"from before a pause":      {beat{ago(3000), ago(2990)}, false},
		"a handshake, straight on": {beat{sent: now}, true},
	} {
		var p pulse
		if p.record(c.beat); p.covers(now, lease) != c.want {
			t.Errorf("%s: want %v", name, c.want)
		}
	}
}

func TestSteadyBeatsNeverDelayAWrite(t *testing.T) {
	for _, lease := range []time.Duration{time.Second, 30 * time.Second, 45 * time.Second, 2 * time.Minute, 24 * time.Hour} {
		var p pulse
		now, roundTrip := time.Now(), min(lease/200, time.Second/2)
		p.record(beat{sent: now})
		for range 30 {
			sent := now.Add(beatInterval(lease))
			for answered := sent.Add(roundTrip); now.Before(answered); now = now.Add(roundTrip / 2) {
				if !p.covers(now, lease) {
					t.Fatalf("a lease of %v has a gap", lease)
				}
			}
			p.record(beat{sent, now})
		}
	}
}

func FuzzHandshake(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x25\x00\x00\x00\x00\x00\x00\x75\x30\x01\x00\x00\x00\x00\x00\x00\x07"))
	f.Add([]byte("HTTP/1.1 400 Bad Request"))
	f.Fuzz(func(t *testing.T, head []byte) {
		if timeout, ok := parseHandshake(head); timeout < 0 || ok && (head[0] != 0 || head[1] != 0) {
			t.Errorf("%q was read as a session of %v", head, timeout)
		}
	})
}
