package operations_test

import (
	"context"
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func TestList(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		l := s.Locker(t, sqllock.WithOwner("web-1"), kit.LongLease)
		lock := kit.Acquire(ctx, t, l, "order:1")
		kit.Acquire(ctx, t, l, "order:\x1b[2J\n", sqllock.WithLimit(3))
		kit.Acquire(ctx, t, l, "other")
		start(t, under(s, "true", "order:1")...)

		var holders []struct {
			Name, Owner, Mode string
			Token             int64
			Left              float64 `json:"left_seconds"`
			Waiters           []struct{ Owner string }
		}
		check.Eventually(t, "the waiter", func() bool {
			check.OK(t, json.Unmarshal([]byte(run(t, 0, "sqllock", "list", "order:", "--json", "--url", s.URL)), &holders))
			return len(holders) != 2 || len(holders[1].Waiters) == 1
		})
		if len(holders) != 2 || holders[0].Mode != "permit" || holders[1].Token != lock.Token() || holders[1].Owner != "web-1" || holders[1].Left <= 0 {
			t.Errorf("got %+v", holders)
		}

		table := run(t, 0, "sqllock", "list", "--url", s.URL)
		lines := strings.Split(strings.TrimSpace(table), "\n")
		check.Equal(t, "lines", len(lines), 4)
		check.Contains(t, table, `"order:\x1b[2J\n"`, "1 of 3")
		for _, line := range lines[1:] {
			check.Equal(t, "the column of the holder", strings.Index(line, "web-1"), strings.Index(lines[0], "HOLDER"))
		}
		kit.Acquire(ctx, t, l, "é\u009b2J\x7f\u202e\U000e0001")
		for _, subcommand := range []string{"list", "show"} {
			check.Contains(t, on(t, s, 0, subcommand, "é\u009b2J\x7f\u202e\U000e0001", "--json"), `"é\u009b2J\u007f\u202e\udb40\udc01"`)
		}
		check.Equal(t, "no match", on(t, s, 0, "list", "%", "--json"), "[]\n")
		for _, subcommand := range []string{"list", "show", "revoke", "history"} {
			check.Contains(t, on(t, s, 0, subcommand, "order:*"), `write: sqllock list "order:"`)
		}
	})
}

func TestMigrateCommand(t *testing.T) {
	kit.EachEmpty(t, kit.Engines, func(t *testing.T, _ context.Context, s targets.Store) {
		_, latest := dialectOf(t, s)
		migrate := func(step string) string {
			output, err := command(t, "sqllock", "migrate", step, "--url", s.URL).Output()
			check.OK(t, err)
			return strings.TrimSpace(string(output))
		}
		check.Contains(t, run(t, 69, under(s, "true", "n")...), `"sqllock migrate up"`)
		check.Equal(t, "version", migrate("version"), "0")
		check.Equal(t, "up", migrate("up"), strconv.Itoa(latest))
		check.Contains(t, on(t, s, 0, "migrate", "up"), "are up to date")
		run(t, 0, under(s, "true", "n")...)
		check.Equal(t, "down", migrate("down"), "0")
	})
}

func TestDoctor(t *testing.T) {
	kit.Each(t, targets.Backends, func(t *testing.T, _ context.Context, s targets.Store) {
		report := run(t, 0, "sqllock", "doctor", "--url", s.URL, "--strategy", s.Strategy)
		want := []string{"ok +version"}
		switch {
		case s.Target == targets.SQLite:
			want = append(want, "warn +strategy row", "ok +strategy table")
		case s.Kind == targets.PgBouncer.Kind:
			want = append(want, "pooler .*", "warn +strategy advisory .*PgBouncer", "ok +strategy row")
			run(t, 69, "sqllock", "doctor", "--url", s.URL, "--strategy", "advisory")
		case s.IsSQL():
			want = append(want, "ok +schema", "ok +privileges", "durability", "read-only", "ok +strategy advisory")
		default:
			want = append(want, "ok +locks")
		}
		for _, pattern := range want {
			if !regexp.MustCompile(pattern).MatchString(report) {
				t.Errorf("no line matches %q:\n%s", pattern, report)
			}
		}
	})
}

func TestDoctorGivesOneLineForAnEmptyDatabase(t *testing.T) {
	kit.EachEmpty(t, kit.Engines, func(t *testing.T, _ context.Context, s targets.Store) {
		report := on(t, s, 69, "doctor")
		check.Equal(t, "remedies in\n"+report, strings.Count(report, "migrate up"), 1)
		check.Equal(t, "failures in\n"+report, strings.Count(report, "\nfail "), 1)
		if s.Target != targets.SQLite {
			on(t, s, 0, "doctor", "--strategy", "advisory")
		}
	})
}

func TestStoreThatIsDownNeverShowsItsPassword(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, _ context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		network.Refuse(true)
		addr := proxied.Addr()
		for url, code := range map[string]int{
			"POSTGRESQL://u:hunter2@" + addr + "/d":   69,
			"mysql://u:hunter2@" + addr + "/d":        69,
			"u:hunter2@tcp(" + addr + ")/d":           69,
			"redis://u:hunter2@" + addr:               69,
			"postgres://u:hunter2/x@" + addr + "/d":   64,
			"postgres://u:hunter2@" + addr + "x/d":    64,
			"mongodb://u:hunter2@" + addr:             64,
			"zk://u:hunter2@" + addr + "/bad/../root": 64,
		} {
			for _, words := range [][]string{{"run", "n", "--", "true"}, {"doctor"}} {
				if output := run(t, code, append([]string{"sqllock", "--url", url}, words...)...); strings.Contains(output, "hunter2") {
					t.Errorf("the password shows in:\n%s", output)
				}
			}
		}
	})
}

func TestUsage(t *testing.T) {
	t.Parallel()
	s := targets.SQLite.Fresh(t)
	for want, words := range map[string][]string{
		"NAME -- COMMAND":      {"sqllock", "run", "--", "echo", "hello"},
		"it is empty":          {"SQLLOCK_URL=", "sqllock", "list"},
		"NAME -c 'LINE'":       {"sqllock", "run", "n"},
		"\trun":                {"sqllock", "lock"},
		"\trevoke":             {"sqllock", "unlock", "n"},
		"\tlist":               {"sqllock", "status"},
		"from 100ms to 24h":    under(s, "true", "--lease", "1ms", "n"),
		"such as 500ms, 30s":   under(s, "true", "--wait", "soon", "n"),
		"the limit is 512":     under(s, "true", strings.Repeat("n", 513)),
		"table, row, advisory": under(s, "true", "--strategy", "fast", "n"),
		"SQLite":               under(s, "true", "--strategy", " Row", "n"),
		"none of the others":   under(s, "true", "--shared", "--limit", "2", "n"),
	} {
		check.Contains(t, run(t, 64, words...), want)
	}
	run(t, 127, "sqllock", "run", "n", "--", "no-such-program")
	for _, line := range []string{"a && b", "./a && ./b"} {
		check.Contains(t, run(t, 127, "sqllock", "run", "--url", s.URL, "n", "--", line), "-c 'a && b'")
	}
	check.Contains(t, run(t, 0, "sqllock", "--version"), "sqllock version 0.3.0\n")
	check.Contains(t, run(t, 0, "sqllock", "completion", "bash"), "__start_sqllock")
	check.Contains(t, run(t, 0, "sqllock", "run", "n", "--help"), "Examples:")
}
