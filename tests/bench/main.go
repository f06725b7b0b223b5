// Command bench measures sqllock against other locks on real servers, and
// prints Markdown tables.
//
//	go run -C tests/bench . [flags] [EXPERIMENT...]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"maps"
	"os"
	"os/signal"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// experiments is filled by the file of each. One that cannot go on panics
// through must.
var experiments = map[string]func(*lab){}

var (
	rounds  = flag.Int("rounds", 5, "interleaved rounds for each contender")
	round   = flag.Duration("round", time.Second, "length of a round")
	only    = flag.String("only", "", "skip the SQL servers whose name lacks this `text`")
	profile = flag.String("cpuprofile", "", "write the client's CPU profile to this `file`")
)

func main() {
	log.SetFlags(0)
	slog.SetLogLoggerLevel(slog.LevelError) // some experiments drop or lose locks on purpose
	flag.Parse()
	all := slices.Sorted(maps.Keys(experiments))
	names := flag.Args()
	if len(names) == 0 {
		names = all
	}
	for _, name := range names {
		if experiments[name] == nil {
			log.Fatalf("there is no experiment %q; choose from %s", name, strings.Join(all, ", "))
		}
	}

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	defer servers.CloseAll()
	if *profile != "" {
		check(pprof.StartCPUProfile(must(os.Create(*profile))))
		defer pprof.StopCPUProfile()
	}
	for _, name := range names {
		fmt.Printf("\n## %s\n", name)
		(&lab{ctx: ctx}).scope(experiments[name])
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// lab owns what an experiment opens.
type lab struct {
	ctx      context.Context
	cleanups []func()
}

// scope runs fn in a lab of its own, and closes what it opened.
func (l *lab) scope(fn func(*lab)) {
	inner := &lab{ctx: l.ctx}
	defer func() {
		for _, cleanup := range slices.Backward(inner.cleanups) {
			cleanup()
		}
	}()
	fn(inner)
}

func (l *lab) cleanup(fn func()) { l.cleanups = append(l.cleanups, fn) }

// each runs fn on a fresh store of each target that -only lets through.
func (l *lab) each(all []targets.Target, fn func(*lab, targets.Store)) {
	for _, target := range all {
		if strings.Contains(target.Name, *only) {
			l.scope(func(l *lab) { fn(l, l.store(target)) })
		}
	}
}

// store returns a fresh, migrated store.
func (l *lab) store(target targets.Target) targets.Store {
	s, drop, err := target.Create()
	check(err)
	l.cleanup(drop)
	check(s.Migrate())
	return s
}

// connect returns a new client. A SQL pool keeps a connection for each worker.
func (l *lab) connect(s targets.Store) *targets.Client {
	client := must(s.Connect())
	l.cleanup(func() { _ = client.Close() })
	if client.DB != nil {
		client.DB.SetMaxIdleConns(2 * crowd)
	}
	return client
}

func (l *lab) locker(d driver.Driver, opts ...sqllock.Option) *sqllock.Locker {
	locker := sqllock.New(d, opts...)
	l.cleanup(func() { _ = locker.Close(context.Background()) })
	return locker
}
