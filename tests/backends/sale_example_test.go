package backends_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/locks/locks/reaper"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/manual"
	"github.com/locks/locks/tests/internal/targets"
)

func TestFiftyProcessesOfTheExampleSellExactlyTheStock(t *testing.T) {
	kit.Slow(t)
	program := filepath.Join(t.TempDir(), "flashsale")
	if output, err := exec.Command("go", "build", "-C", manual.Root, "-buildvcs=false", "-o", program, "./docs/examples/flashsale").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	for _, target := range kit.Networked { // in turn, since each keeps the machine busy
		t.Run(target.Name, func(t *testing.T) { sellOut(t, program, target.Empty(t)) })
	}
}

func sellOut(t *testing.T, program string, s targets.Store) {
	const (
		name                                     = "stock:sneakers"
		items, sellers, deadHolders, deadWaiters = 300, 50, 2, 5
	)
	start := func(s targets.Store, flags ...string) (*child.Process, int) {
		if s.IsPostgres() {
			flags = append(flags, "-driver", "pgx", "-dsn", s.URL)
		} else {
			flags = append(flags, "-driver", "mysql", "-dsn", s.DSN())
		}
		cmd := exec.Command(program, flags...)
		p := child.Start(t, cmd)
		return p, cmd.Process.Pid
	}
	shop, _ := start(s, "-stock", strconv.Itoa(items))
	shop.Expect(t, fmt.Sprintf("0 orders, %d items left", items))
	ctx, db, l := t.Context(), s.DB(t), s.Locker(t, kit.LongLease)
	reapBeside(t, s.DB(t))

	// The sale opens when all are in line.
	gate := kit.Free(ctx, t, l, name)
	distant, network := s.Proxied(t)
	network.Latency(30 * time.Millisecond)
	far, farID := start(distant, "-lease", "5s")
	near := map[int]*child.Process{}
	for len(near) < sellers-1 {
		p, id := start(s, "-lease", "5s")
		if near[id] = p; len(near)%5 == 0 { // a server that is swamped by logins fails a first call
			kit.Queued(ctx, t, l, name, len(near)+1)
		}
	}
	kit.Queued(ctx, t, l, name, sellers)
	check.OK(t, gate.Release(ctx))
	check.Eventually(t, "a round of sales", func() bool { return check.Number(t, db, "SELECT count(*) FROM orders") >= sellers })

	kill := func(id int) {
		near[id].Signal(syscall.SIGKILL)
		delete(near, id)
	}
	for killed := 0; killed < deadHolders; {
		// With the stock's row locked, a holder cannot finish its guarded transaction.
		tx := check.Begin(t, db, sql.LevelReadCommitted)
		var left, holder int
		check.OK(t, tx.QueryRow("SELECT items FROM stock FOR UPDATE").Scan(&left))
		if left == 0 {
			t.Fatal("the sale was over before the kills")
		}
		check.Eventually(t, "a seller to stall", func() bool {
			infos, err := l.Holders(ctx, name)
			check.OK(t, err)
			if len(infos) == 0 || infos[0].Token <= check.Number(t, db, "SELECT max(token) FROM orders") {
				return false
			}
			holder, err = strconv.Atoi(infos[0].Owner[strings.LastIndex(infos[0].Owner, ":")+1:])
			check.OK(t, err)
			return near[holder] != nil || holder == farID
		})
		if holder != farID {
			kill(holder)
			killed++
		}
		for id := range near {
			if killed == 1 && len(near) > sellers-2-deadWaiters {
				kill(id)
			}
		}
		check.OK(t, tx.Rollback())
	}

	near[farID] = far
	for id, p := range near {
		if output, code := p.Rest(t); code != 0 || !strings.HasSuffix(output, fmt.Sprintf("%d orders, 0 items left\n", items)) {
			t.Errorf("seller %d said %q, and exited with %d", id, output, code)
		}
	}
	for query, want := range map[string]int64{
		"SELECT items FROM stock":                 0,
		"SELECT count(*) FROM orders":             items,
		"SELECT count(DISTINCT item) FROM orders": items,
		"SELECT count(*) FROM orders a JOIN orders b ON b.item = a.item - 1 WHERE b.token <= a.token": 0,
	} {
		check.Equal(t, query, check.Number(t, db, query), want)
	}
	// An even share is about 7. A seller that is passed over gets only its first.
	if sold := check.Number(t, db, fmt.Sprint("SELECT count(*) FROM orders WHERE buyer = ", farID)); sold < 3 {
		t.Errorf("the distant seller sold %d items", sold)
	} else {
		t.Logf("the distant seller sold %d items", sold)
	}
	check.Eventually(t, "the reaper to report the dead holders, and to leave no row", func() bool {
		return check.Number(t, db, "SELECT count(*) FROM sqllock_endings WHERE report <> 0") >= deadHolders &&
			check.Number(t, db, "SELECT count(*) FROM sqllock_locks") == 0
	})
}

// reapBeside sweeps every second until the test ends.
func reapBeside(t *testing.T, db *sql.DB) {
	var running sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	r := reaper.New(db, reaper.WithSchedule("@every 1s"), reaper.WithLogger(slog.New(slog.DiscardHandler)),
		reaper.WithObserver(func(_ reaper.Result, err error) {
			if err != nil && ctx.Err() == nil {
				t.Error(err)
			}
		}))
	running.Go(func() {
		if err := r.Run(ctx); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(func() {
		stop()
		running.Wait()
	})
}
