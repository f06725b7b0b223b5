package operations_test

import (
	"context"
	"io"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

func get(t *testing.T, url string) (status int, body string) {
	t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	check.OK(t, err)
	defer func() { _ = response.Body.Close() }()
	text, err := io.ReadAll(response.Body)
	check.OK(t, err)
	return response.StatusCode, string(text)
}

func TestSidecarOutlivesAnOutage(t *testing.T) {
	kit.EachEmpty(t, kit.Networked, func(t *testing.T, _ context.Context, s targets.Store) {
		proxied, network := s.Proxied(t)
		network.Refuse(true)
		p := start(t, "SQLLOCK_URL= "+proxied.URL+"\n", "SQLLOCK_MIGRATE=True", "SQLLOCK_SCHEDULE=@every 1s", "sqllock-reaper", "--listen", "0")
		_, addr, _ := strings.Cut(lineWith(t, p, "listening"), "address=")
		status := func(route string) int {
			code, _ := get(t, "http://"+addr+route)
			return code
		}
		for _, name := range []string{"first", "second"} {
			lineWith(t, p, "will be tried again")
			check.Equal(t, "/healthz", status("/healthz"), http.StatusOK)
			check.Equal(t, "/readyz", status("/readyz"), http.StatusServiceUnavailable)
			network.Refuse(false)
			check.Eventually(t, "readiness", func() bool { return status("/readyz") == http.StatusOK })
			check.OK(t, s.Seed(name, 1))
			check.Contains(t, lineWith(t, p, "crashed holder"), "name="+name+"0", "owner=old-host:1")
			lineWith(t, p, "swept")
			network.Refuse(true)
			network.Reset()
		}
		lineWith(t, p, "will be tried again")
		_, metrics := get(t, "http://"+addr+"/metrics")
		check.Contains(t, metrics, "sqllock_reaper_crashed_holders_total 2\n", "sqllock_reaper_deleted_rows_total 2\n")

		p.Signal(syscall.SIGTERM)
		output, code := p.Rest(t)
		check.Equal(t, "exit code", code, 0)
		check.Contains(t, output, "reaper stopped")
	})
}

func TestSidecarSweepsOnce(t *testing.T) {
	kit.EachEmpty(t, kit.Engines, func(t *testing.T, _ context.Context, s targets.Store) {
		check.Contains(t, run(t, 69, "sqllock-reaper", "--once", "--url", s.URL), "sqllock migrate up")
		check.Contains(t, run(t, 0, "sqllock-reaper", "--once", "--migrate", "--url", s.URL), "swept once: found 0 crashed")
		check.OK(t, s.Seed("n", 3))
		check.Contains(t, run(t, 0, "sqllock-reaper", "--once", "--url", s.URL), "crashed=3", "deleted=3")
	})
}

func TestInterruptedSweepIsNoSuccess(t *testing.T) {
	t.Parallel()
	s, network := targets.Postgres.Fresh(t).Proxied(t)
	held := network.HoldRequest(proxy.Containing("sqllock_locks"))
	p := start(t, "sqllock-reaper", "--once", "--url", s.URL)
	check.Receive(t, "the sweep", held.Caught)
	p.Signal(syscall.SIGTERM)
	if output, code := p.Rest(t); code == 0 {
		t.Errorf("it exits with 0, and says %q", output)
	}
}

func TestSidecarUsage(t *testing.T) {
	t.Parallel()
	url := "SQLLOCK_URL=" + targets.SQLite.Fresh(t).URL
	for want, words := range map[string][]string{
		"--url or SQLLOCK_URL": {"sqllock-reaper"},
		"it is empty":          {"SQLLOCK_URL= ", "sqllock-reaper"},
		"only a SQL database":  {"sqllock-reaper", "--url", "redis://127.0.0.1:1"},
		"at least 1m":          {url, "sqllock-reaper", "--retention", "5s"},
		"SQLLOCK_RETENTION":    {url, "SQLLOCK_RETENTION=ten", "sqllock-reaper"},
		"every minute":         {url, "sqllock-reaper", "--schedule", "every minute"},
		":9464 for every":      {url, "sqllock-reaper", "--listen", "http://127.0.0.1:9464"},
	} {
		check.Contains(t, run(t, 64, words...), want)
	}
}
