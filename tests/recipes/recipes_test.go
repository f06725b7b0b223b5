// Package recipes_test runs the programs of docs/recipes.md.
package recipes_test

import (
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/manual"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

func TestMain(m *testing.M) { kit.Main(m) }

var built = sync.OnceValues(func() (string, error) {
	dir, err := servers.TempDir()
	if err != nil {
		return "", err
	}
	if output, err := exec.Command("go", "build", "-buildvcs=false", "-o", dir+"/", "./...").CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, output)
	}
	return dir, nil
})

func start(t *testing.T, recipe string, args ...string) *child.Process {
	t.Helper()
	dir, err := built()
	check.OK(t, err)
	return child.Start(t, exec.Command(filepath.Join(dir, recipe), args...))
}

func output(t *testing.T, p *child.Process) string {
	t.Helper()
	text, code := p.Rest(t)
	if code != 0 {
		t.Fatalf("it exited with %d: %s", code, text)
	}
	return text
}

func TestManualQuotesThePrograms(t *testing.T) {
	sources := ""
	for _, recipe := range []string{"gocron", "jobqueue", "leader", "payments", "shutdown"} {
		sources += manual.Page(t, "tests/recipes/"+recipe+"/main.go")
	}
	blocks := manual.Blocks(manual.Page(t, "docs/recipes.md"))
	check.Equal(t, "the page has code", len(blocks) > 0, true)
	for _, block := range blocks {
		if block.Language == "go" && !strings.Contains(sources, block.Text) {
			t.Errorf("no program has:\n%s", block.Text)
		}
	}
}

func TestPaymentsAreMadeOnceAndOverdrawNothing(t *testing.T) {
	t.Parallel()
	got := output(t, start(t, "payments", targets.Postgres.Empty(t).URL))
	check.Equal(t, "the output", got, "23 transfers: ann 80, bob 120, cy 10, dee 90\n")
}

func TestGocronRunsEachTickOnce(t *testing.T) {
	kit.Slow(t)
	t.Parallel()
	with := start(t, "gocron", targets.Postgres.Empty(t).URL)
	without := start(t, "gocron", "-min-hold", "0s", targets.Postgres.Empty(t).URL)
	check.Equal(t, "with a minimum hold", output(t, with), "5 runs for 5 ticks on 3 replicas\n")
	var runs int
	_, err := fmt.Sscan(output(t, without), &runs)
	check.OK(t, err)
	t.Logf("%d runs without one", runs)
	check.Equal(t, "ticks run again without one", runs > 5, true)
}

func TestJobQueueDoesEachJobOnce(t *testing.T) {
	t.Parallel()
	s := targets.Postgres.Empty(t)
	check.Equal(t, "the output", output(t, start(t, "jobqueue", s.URL)), `export 1: the queue is down
export 1 is refused while it is queued: true
export 1 is done by this delivery: true
export 1 is done by this delivery: false
export 2 is done by this delivery: true
export 2 is done by this delivery: false
`)
	check.Equal(t, "exports", check.Number(t, s.DB(t), "SELECT count(*) FROM exports"), 2)
}

func TestFollowersFindTheirLeader(t *testing.T) {
	t.Parallel()
	s := targets.Postgres.Empty(t)
	finds := func(node *child.Process, leader string) {
		t.Helper()
		line := "there is no leader"
		for line == "there is no leader" {
			line = check.Receive(t, "the leader", node.Lines)
		}
		check.Equal(t, "the node's line", line, "the leader is "+leader)
	}
	a := start(t, "leader", s.URL, "node-a:8080")
	finds(a, "node-a:8080")
	b := start(t, "leader", s.URL, "node-b:8080")
	finds(b, "node-a:8080")
	a.Signal(syscall.SIGTERM)
	finds(b, "node-b:8080")
	output(t, a)
}

func TestShutdownFinishesWorkAndLeavesNoLock(t *testing.T) {
	t.Parallel()
	s := targets.Postgres.Empty(t)
	service := start(t, "shutdown", s.URL)
	address, ctx, l := check.Receive(t, "the address", service.Lines), check.Context(t), s.Locker(t)
	service.Expect(t, "leading")

	body, rest := io.Pipe()
	defer func() { _ = rest.Close() }()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+address, body)
	check.OK(t, err)
	answer := make(chan string, 1)
	go func() {
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		if err != nil {
			answer <- err.Error()
			return
		}
		_ = response.Body.Close()
		answer <- response.Status
	}()
	service.Expect(t, "uploading")
	service.Signal(syscall.SIGTERM)
	service.Expect(t, "draining")
	kit.Busy(ctx, t, l, "upload")
	kit.Busy(ctx, t, l, "scheduler")

	check.OK(t, rest.Close())
	check.Equal(t, "the answer", check.Receive(t, "the answer", answer), "200 OK")
	check.Equal(t, "its last words", output(t, service), "")
	check.Equal(t, "uploads", check.Number(t, s.DB(t), "SELECT count(*) FROM uploads"), 1)
	kit.Free(ctx, t, l, "upload")
	kit.Free(ctx, t, l, "scheduler")
}
