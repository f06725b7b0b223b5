package operations_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/manual"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// listening returns the URL of a sidecar.
func listening(t *testing.T, sidecar *child.Process) string {
	t.Helper()
	_, addr, _ := strings.Cut(lineWith(t, sidecar, "listening"), "address=")
	return "http://" + addr
}

// counted waits for a count that is later than a time, and returns the metrics.
func counted(t *testing.T, base string, after time.Time) (metrics map[string]float64) {
	t.Helper()
	check.Eventually(t, "a count", func() bool {
		_, text := get(t, base+"/metrics")
		metrics = map[string]float64{}
		for _, match := range regexp.MustCompile(`(?m)^(sqllock_\w+) (\S+)$`).FindAllStringSubmatch(text, -1) {
			value, err := strconv.ParseFloat(match[2], 64)
			check.OK(t, err)
			metrics[match[1]] = value
		}
		return metrics["sqllock_last_count_timestamp_seconds"] > float64(after.UnixMicro())/1e6
	})
	return metrics
}

func TestSidecarCountsWhatAnAlertNeeds(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		l, before, rows, blocked := s.Locker(t, kit.LongLease), time.Now(), 4.0, 0.0
		kit.Acquire(ctx, t, l, "a")
		kit.Acquire(ctx, t, l, "b", sqllock.Shared())
		kit.Acquire(ctx, t, l, "b", sqllock.Shared())
		kit.Pending(ctx, t, s.Locker(t, kit.LongLease), "a")
		kit.Queued(ctx, t, l, "a", 1)
		if s.Target != targets.SQLite {
			lock := kit.Acquire(ctx, t, l, "c")
			guard(ctx, t, s, lock)
			check.OK(t, lock.Release(ctx))
			rows, blocked = 5, 1
		}

		metrics := counted(t, listening(t, start(t, "sqllock-reaper", "--url", s.URL, "--listen", "127.0.0.1:0")), before)
		for name, want := range map[string]float64{"locks_held": 3, "waiters": 1, "blocked_names": blocked, "table_rows": rows} {
			check.Equal(t, name, metrics["sqllock_"+name], want)
		}
		hold, wait := metrics["sqllock_oldest_hold_seconds"], metrics["sqllock_longest_wait_seconds"]
		if wait <= 0 || hold < wait || hold > time.Since(before).Seconds() || metrics["sqllock_table_bytes"] <= 0 {
			t.Errorf("got %v", metrics)
		}
		page := strings.Join(manual.Section(t, "docs/reaper.md", "Metrics"), "\n")
		for name := range metrics {
			check.Contains(t, page, "`"+name+"`")
		}
		for _, name := range regexp.MustCompile(`sqllock_\w+`).FindAllString(strings.Join(fenced(t, "Alerts"), "\n"), -1) {
			if _, exported := metrics[name]; !exported {
				t.Errorf("an alert reads %s, which is not exported", name)
			}
		}
	})
}

func TestSidecarCountsBetweenSweeps(t *testing.T) {
	kit.Slow(t)
	kit.Each(t, []targets.Target{targets.SQLite}, func(t *testing.T, ctx context.Context, s targets.Store) {
		before := time.Now()
		base := listening(t, start(t, "sqllock-reaper", "--url", s.URL, "--listen", "127.0.0.1:0", "--schedule", "@every 24h"))
		check.Equal(t, "held at first", counted(t, base, before)["sqllock_locks_held"], 0)
		kit.Acquire(ctx, t, s.Locker(t, kit.LongLease), "n")
		check.Equal(t, "held later", counted(t, base, time.Now())["sqllock_locks_held"], 1)
	})
}

// Each trouble fires its own alert and no other.
func TestRunbookAlerts(t *testing.T) {
	t.Parallel()
	cache, err := os.UserCacheDir()
	check.OK(t, err)
	promtool, err := exec.LookPath("promtool")
	if err != nil {
		promtool, err = exec.LookPath(filepath.Join(cache, "sqllock-tests", "promtool"))
	}
	if err != nil {
		servers.Need(t, fmt.Errorf("promtool is %w", servers.ErrMissing))
	}

	// Half an hour of samples, a minute apart.
	healthy := map[string]string{
		"sqllock_blocked_names": "0x28 1 1", "sqllock_longest_wait_seconds": "20x30", "sqllock_oldest_hold_seconds": "600x30",
		"sqllock_reaper_crashed_holders_total": "4x30", "sqllock_table_rows": "5000x30",
		"sqllock_reaper_last_success_timestamp_seconds": "0+60x30", "sqllock_last_count_timestamp_seconds": "0+60x30",
	}
	troubles := []struct{ alert, metric, values string }{
		{},
		{"SqllockNameBlocked", "sqllock_blocked_names", "0x25 1x4"},
		{"SqllockLongWait", "sqllock_longest_wait_seconds", "0+60x30"},
		{"SqllockLongHold", "sqllock_oldest_hold_seconds", "3000+60x30"},
		{"SqllockHoldersCrash", "sqllock_reaper_crashed_holders_total", "4x25 5x4"},
		{"SqllockTableLarge", "sqllock_table_rows", "2000000x30"},
		{"SqllockReaperStalled", "sqllock_reaper_last_success_timestamp_seconds", "60x30"},
		{"SqllockCountsStale", "sqllock_last_count_timestamp_seconds", "60x30"},
		{"SqllockCountsStale", "sqllock_last_count_timestamp_seconds", "0+60x5"},
	}
	var cases strings.Builder
	cases.WriteString("rule_files: [rules.yml]\nevaluation_interval: 1m\ntests:\n")
	for _, trouble := range troubles {
		cases.WriteString("- interval: 1m\n  input_series:\n")
		for metric, values := range healthy {
			if metric == trouble.metric {
				values = trouble.values
			}
			fmt.Fprintf(&cases, "  - {series: %s, values: %s}\n", metric, values)
		}
		firing := ""
		if trouble.alert != "" {
			firing = fmt.Sprintf(`{labels: '{alertname="%s"}', value: 1}`, trouble.alert)
		}
		fmt.Fprintf(&cases, "  promql_expr_test:\n  - {eval_time: 30m, expr: 'count by (alertname) (ALERTS{alertstate=\"firing\"})', exp_samples: [%s]}\n", firing)
	}

	dir, rules := t.TempDir(), strings.Join(fenced(t, "Alerts"), "\n")
	for _, match := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(rules, -1) {
		check.Contains(t, cases.String(), match[1])
		check.Contains(t, strings.Join(manual.Section(t, "docs/runbook.md", "Runbook"), "\n"), match[1])
	}
	check.OK(t, os.WriteFile(filepath.Join(dir, "rules.yml"), []byte(rules), 0o600))
	check.OK(t, os.WriteFile(filepath.Join(dir, "cases.yml"), []byte(cases.String()), 0o600))
	if output, err := exec.Command(promtool, "test", "rules", filepath.Join(dir, "cases.yml")).CombinedOutput(); err != nil {
		t.Errorf("%v: %s", err, output)
	}
}
