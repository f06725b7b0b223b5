package redis_test

import (
	"maps"
	"strings"
	"testing"

	"github.com/locks/locks/internal/finding"
)

func TestDiagnose(t *testing.T) {
	ctx, _ := begin(t)
	type levels = map[string]finding.Level // of the topics that are not OK
	expect := func(url string, want levels) {
		t.Helper()
		found, got := store(t, url).Diagnose(ctx), levels{}
		for _, f := range found {
			if f.Level != finding.OK {
				got[f.Topic] = f.Level
			}
			if strings.Contains(f.Text, "s3cret") {
				t.Errorf("the password is in %q", f.Text)
			}
		}
		if len(found) == 0 || !maps.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", url, found, want)
		}
	}

	group := several(t, 3, "--appendonly", "yes", "--appendfsync", "always")
	s, admin := group[0], dial(t, group[0].Addr)
	expect(s.URL, nil)
	expect(urlOf(group, "mode=redlock"), nil)
	expect(s.URL+"?replicas=1", levels{"replicas": finding.Fail})
	expect("redis://nobody:s3cret@"+s.Addr, levels{"connection": finding.Fail})
	must(t, admin.ACLSetUser(ctx, "blind", "on", ">s3cret", "+@connection").Err())
	expect("redis://blind:s3cret@"+s.Addr, levels{"settings": finding.Warn})

	group[1].Crash()
	expect(urlOf(group, "mode=redlock&dialer_retries=1"), levels{"connection": finding.Warn, "majority": finding.Warn})
	group[2].Crash()
	expect(urlOf(group, "mode=redlock&dialer_retries=1"), levels{"connection": finding.Warn, "majority": finding.Fail})

	replica := replicaOf(ctx, t, s, s.Addr)
	expect(s.URL, levels{"replicas": finding.Warn})
	expect(s.URL+"?replicas=1", nil)
	expect(replica.URL, levels{"read-only": finding.Fail, "durability": finding.Warn})
	must(t, admin.Do(ctx, "config", "set", "appendfsync", "everysec", "maxmemory-policy", "volatile-lru").Err())
	expect(s.URL+"?replicas=1", levels{"durability": finding.Warn, "eviction": finding.Warn})
	must(t, admin.ConfigSet(ctx, "maxmemory", "1gb").Err())
	expect(s.URL+"?replicas=1", levels{"durability": finding.Warn, "eviction": finding.Fail})
}
