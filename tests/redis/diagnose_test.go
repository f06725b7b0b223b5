package redis_test

import (
	"context"
	"crypto/rand"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/locks/locks/internal/doctor"
	"github.com/locks/locks/tests/internal/commands"
)

// diagnose returns what the doctor says of the servers, without its trial lock.
func diagnose(t *testing.T, url string) []doctor.Finding {
	t.Helper()
	return slices.DeleteFunc(commands.Doctor(t, url), func(f doctor.Finding) bool { return f.Topic == "locks" })
}

func TestDiagnose(t *testing.T) {
	ctx, _ := begin(t)
	type levels = map[string]doctor.Level // of the topics that are not OK
	expect := func(url string, want levels) {
		t.Helper()
		found, got := diagnose(t, url), levels{}
		for _, f := range found {
			if f.Level != doctor.OK {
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

	group := several(t, 3)
	s, admin := group[0], dial(t, group[0].Addr)
	expect(s.URL, nil)
	expect(urlOf(group, "mode=redlock"), nil)
	expect(s.URL+"?replicas=1", levels{"replicas": doctor.Fail})
	expect("redis://nobody:s3cret@"+s.Addr, levels{"connection": doctor.Fail})
	must(t, admin.ACLSetUser(ctx, "blind", "on", ">s3cret", "+@connection").Err())
	expect("redis://blind:s3cret@"+s.Addr, levels{"connection": doctor.Fail})
	expect("redis://blind:s3cret@"+s.Addr+"?best_effort=true", levels{"connection": doctor.Warn})

	group[1].Crash()
	expect(urlOf(group, "mode=redlock"), levels{"connection": doctor.Warn, "majority": doctor.Warn})
	group[2].Crash()
	expect(urlOf(group, "mode=redlock"), levels{"connection": doctor.Warn, "majority": doctor.Fail})

	replica := replicaOf(ctx, t, s, s.Addr)
	expect(s.URL, nil)
	expect(s.URL+"?best_effort=true", levels{"replicas": doctor.Warn})
	expect(replica.URL, levels{"read-only": doctor.Fail})
	must(t, admin.ConfigSet(ctx, "maxmemory-policy", "volatile-lru").Err())
	expect(s.URL, levels{"eviction": doctor.Warn})
}

// agree checks that the doctor fails the topics, in order, and no others. So must a try fail, or not.
func agree(ctx context.Context, t *testing.T, url string, topics ...string) {
	t.Helper()
	var failed []string
	for _, f := range diagnose(t, url) {
		if f.Level == doctor.Fail {
			failed = append(failed, f.Topic)
		}
	}
	_, err := open(t, url).TryAcquire(ctx, rand.Text())
	if !slices.Equal(slices.Compact(failed), topics) || (err == nil) != (len(topics) == 0) {
		t.Errorf("%s: the doctor fails %q, want %q; a try gives %v", url, failed, topics, err)
	}
}
