package setups_test

import (
	"context"
	"errors"
	"log/slog"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// failures counts what a Locker or a reaper logs as it goes on.
type failures struct{ n atomic.Int64 }

func (f *failures) Write(line []byte) (int, error) {
	f.n.Add(1)
	return len(line), nil
}

// outlasts checks that a campaign and a reaper that start during some trouble
// are still there when it ends.
func outlasts(ctx context.Context, t *testing.T, s targets.Store, end func()) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var (
		logged        failures
		led, swept    = make(chan error, 1), make(chan error, 1)
		failed, clean atomic.Bool
	)
	l := s.Locker(t, sqllock.WithLogger(slog.New(slog.NewTextHandler(&logged, nil))))
	r := reaper.New(s.DB(t), quiet, reaper.WithSchedule("@every 1s"), reaper.WithObserver(func(_ reaper.Result, err error) {
		failed.CompareAndSwap(false, err != nil)
		clean.Store(err == nil)
	}))
	go func() { led <- l.Lead(ctx, "leader", nothing) }()
	go func() { swept <- r.Run(ctx) }()
	check.Eventually(t, "both to fail", func() bool { return len(led)+len(swept) > 0 || logged.n.Load() > 0 && failed.Load() })
	if len(led) > 0 {
		t.Fatalf("Lead ended with %v", <-led)
	}
	end()
	check.OK(t, check.Receive(t, "the term", led))
	check.Eventually(t, "a sweep", func() bool { return len(swept) > 0 || clean.Load() })
	stop()
	check.OK(t, check.Receive(t, "the reaper", swept))
}

func TestLeadOutlastsADatabaseThatIsClosed(t *testing.T) {
	kit.Each(t, postgres, func(t *testing.T, ctx context.Context, s targets.Store) {
		admin := targets.Store{Target: s.Target, URL: servers.Shared(t, servers.Postgres).URL}
		allow := "ALTER DATABASE " + regexp.MustCompile(`sqllock_\w+`).FindString(s.URL) + " ALLOW_CONNECTIONS "
		check.OK(t, admin.Exec(allow+"false"))
		outlasts(ctx, t, s, func() { check.OK(t, admin.Exec(allow+"true")) })
	})
}

func TestMySQLInMaintenance(t *testing.T) {
	kit.Slow(t)
	t.Parallel()
	server := servers.Private(t, servers.MySQL, "--performance-schema=OFF") // as on many hosted servers
	s, _, err := targets.MySQL.CreateOn(server)
	check.OK(t, err)
	check.OK(t, s.Migrate())
	t.Run("offline_mode", func(t *testing.T) {
		app := newUser(t, s, toLock)
		check.OK(t, s.Exec("SET GLOBAL offline_mode = ON"))
		outlasts(check.Context(t), t, app, func() { check.OK(t, s.Exec("SET GLOBAL offline_mode = OFF")) })
	})
	t.Run("read_only, which does not stop an administrator", func(t *testing.T) {
		ctx := check.Context(t)
		kit.Free(ctx, t, s.Locker(t), "held", sqllock.WithoutRenewal())
		check.OK(t, s.Exec("SET GLOBAL read_only = ON"))
		check.OK(t, s.Migrate()) // which has nothing to do
		infos, err := s.Locker(t).List(ctx, "held")
		check.OK(t, err)
		check.Equal(t, "locks that a replica lists", len(infos), 1)
		outlasts(ctx, t, s, func() { check.OK(t, s.Exec("SET GLOBAL read_only = OFF")) })
	})
	t.Run("innodb_read_only", func(t *testing.T) {
		server.Stop()
		server.Command = append(server.Command, "--innodb-read-only=1")
		check.OK(t, server.Start())
		ctx := check.Context(t)
		check.Says(t, targets.LockerOn(t, sqllock.Advisory(s.DB(t))).Do(ctx, "n", nothing, sqllock.WithMaxWait(0)), "read-only")
		doctorAgrees(ctx, t, s)
	})
}

func TestPostgresThatKeepsNothingOrCopiesAll(t *testing.T) {
	kit.Slow(t)
	t.Parallel()
	server := servers.Private(t, servers.Postgres, "-c", "fsync=off", "-c", "wal_level=logical")
	ctx := check.Context(t)
	var pair [2]targets.Store
	for i := range pair {
		var err error
		pair[i], _, err = targets.Postgres.CreateOn(server)
		check.OK(t, err)
		check.OK(t, pair[i].Migrate())
	}
	publisher, subscriber := pair[0], pair[1]
	warns(t, doctorAgrees(ctx, t, publisher), "can lose a grant")
	warns(t, doctorAgrees(ctx, t, publisher.With("neon.timeline_id", "1")), "this platform keeps commits")

	check.OK(t, publisher.Exec("CREATE PUBLICATION everything FOR TABLE sqllock_locks", "SELECT pg_create_logical_replication_slot('copy', 'pgoutput')"))
	check.OK(t, subscriber.Exec("CREATE SUBSCRIPTION copy CONNECTION '"+publisher.URL+"' PUBLICATION everything WITH (create_slot = false, copy_data = false)"))
	kit.Free(ctx, t, publisher.Locker(t), "n")
	refused(t, subscriber.Locker(t).Do(ctx, "other", nothing), "the subscription copy")
}

// Each error is raised by the server itself, under a number of the manual.
func TestErrorsAreSortedByWhetherTheyCanPass(t *testing.T) {
	kit.EachEmpty(t, clients, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		passing := []string{"HY000 1105", "HY000 3032", "70100 1969", "HY000 3024", "HY000 1021", "HY000 1114", "08S01 1053", "42000 1226", "HY000 9001", "40001 1213"}
		lasting := []string{"42000 1064", "28000 1045", "42000 1049", "42S22 1054", "HY000 1364", "HY000 1175", "42000 1142", "HY000 1665"}
		raise := func(code string) string {
			state, number, _ := strings.Cut(code, " ")
			return "SIGNAL SQLSTATE '" + state + "' SET MYSQL_ERRNO = " + number
		}
		if s.IsPostgres() {
			passing = []string{"55000", "53100", "53200", "25P03", "25P04", "57P03", "58030", "08P01", "40001", "40003", "XX000", "25006"}
			lasting = []string{"42601", "28P01", "3D000", "42703", "23502", "42501", "0A000", "XX001"}
			raise = func(code string) string { return "DO $$ BEGIN RAISE SQLSTATE '" + code + "'; END $$" }
		}
		for _, code := range slices.Concat(passing, lasting) {
			_, err := db.ExecContext(ctx, raise(code))
			check.Says(t, err, code[:5])
			check.Equal(t, code+" can pass", errors.Is(dialect.Explain(err), sqllock.ErrUnavailable), slices.Contains(passing, code))
		}
	})
}
