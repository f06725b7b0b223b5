package setups_test

import (
	"context"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// pgpool is a Pgpool-II that sends every read that it can to the standby.
func pgpool(primary, standby *servers.Server) servers.Recipe {
	return func(s *servers.Server) error {
		program, err := servers.Find("pgpool")
		if err != nil {
			return err
		}
		adminPort, err := servers.FreePort()
		if err != nil {
			return err
		}
		users, err := s.Write("pcp.conf", "")
		if err != nil {
			return err
		}
		config, err := s.Write("pgpool.conf", fmt.Sprintf(`backend_clustering_mode = 'streaming_replication'
			listen_addresses = '127.0.0.1'
			port = %[1]s
			pcp_listen_addresses = '127.0.0.1'
			pcp_port = %[2]s
			socket_dir = '%[3]s'
			pcp_socket_dir = '%[3]s'
			logdir = '%[3]s'
			pid_file_name = '%[3]s/pid'
			pool_passwd = ''
			num_init_children = 40
			load_balance_mode = on
			disable_load_balance_on_write = 'off'
			sr_check_period = 0
			sr_check_user = 'postgres'
			failover_on_backend_error = off
			backend_hostname0 = '127.0.0.1'
			backend_port0 = %[4]s
			backend_weight0 = 0
			backend_hostname1 = '127.0.0.1'
			backend_port1 = %[5]s
			backend_weight1 = 1
			`, s.Port, adminPort, s.Dir, primary.Port, standby.Port))
		s.Command, s.StopSignal = []string{program, "-n", "-f", config, "-F", users}, syscall.SIGINT
		s.URL = strings.Replace(primary.URL, primary.Addr, s.Addr, 1)
		s.Ready = func(ctx context.Context) error {
			conn, err := pgx.Connect(ctx, s.URL)
			if err != nil {
				return err
			}
			return conn.Close(ctx)
		}
		return err
	}
}

func launch(t *testing.T, recipe servers.Recipe) *servers.Server {
	s, err := servers.Launch(recipe)
	servers.Need(t, err)
	t.Cleanup(func() { s.Stop(); s.Close() })
	return s
}

// The standby has the databases, and then replays nothing more. So a read that
// goes there finds no table in the one, and an old tick in the other.
func TestPgpoolWithADelayedStandby(t *testing.T) {
	kit.Slow(t)
	t.Parallel()
	primary := servers.Private(t, servers.Postgres)
	create := func(target targets.Target) targets.Store {
		s, _, err := target.CreateOn(primary)
		check.OK(t, err)
		return s
	}
	var empty, migrated []targets.Store
	for _, target := range postgres {
		empty, migrated = append(empty, create(target)), append(migrated, create(target))
		check.OK(t, migrated[len(migrated)-1].Migrate())
	}
	standby := launch(t, servers.Standby(primary))
	check.OK(t, targets.Store{Target: targets.Postgres, URL: standby.URL}.Exec("SELECT pg_wal_replay_pause()"))
	front := launch(t, pgpool(primary, standby))

	for i, target := range postgres {
		t.Run(target.Name+"/ticks", func(t *testing.T) {
			ctx, s := check.Context(t), migrated[i].Via(front.Addr)
			check.Equal(t, "runs for 20 ticks", runTicks(ctx, t, []*sqllock.Locker{s.Locker(t), s.Locker(t), s.Locker(t)}, 20), 20)
			check.Equal(t, "rows that a plain read sees", check.Number(t, s.DB(t), "SELECT count(*) FROM sqllock_ticks"), 0)
			// Pgpool-II announces the standby's process id on a new session, and the primary's on
			// one that it reuses. So only some connections show a pooler to Advisory.
			doctorAgreesOn(ctx, t, s, "row", "table")
		})
		t.Run(target.Name+"/sessions", func(t *testing.T) {
			ctx, s := check.Context(t), migrated[i].Via(front.Addr)
			held := map[string]*sqllock.Lock{}
			for strategy, d := range map[string]driver.Driver{
				"table": sqllock.Table(s.DB(t)), "row": sqllock.Rows(s.DB(t)), "advisory": sqllock.Advisory(s.DB(t), sqllock.BehindSessionPooler()),
			} {
				held[strategy] = kit.Free(ctx, t, targets.LockerOn(t, d, sqllock.WithLease(2*kit.Short)), "kept "+strategy)
			}
			// Only renewals that reach the primary can outlast this lease.
			direct := migrated[i]
			kit.Free(ctx, t, direct.Locker(t, sqllock.WithLease(3*kit.Short), sqllock.WithoutRenewal()), "clock")
			kit.Acquire(ctx, t, direct.Locker(t), "clock")
			for direct.Strategy = range held {
				t.Run(direct.Strategy, func(t *testing.T) {
					check.OK(t, held[direct.Strategy].Err())
					kit.Busy(ctx, t, direct.Locker(t), "kept "+direct.Strategy)
					check.OK(t, held[direct.Strategy].Release(ctx))
				})
			}
		})
		t.Run(target.Name+"/all", func(t *testing.T) {
			w := workout{T: t, ctx: check.Context(t), db: empty[i].Via(front.Addr).DB(t), plain: empty[i],
				advisory: []sqllock.AdvisoryOption{sqllock.BehindSessionPooler()}}
			w.migrate()
			w.table()
			w.sessions()
			w.reap()
		})
	}
}
