package setups_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// damage is what a restore, a conversion or a tidy administrator does to the tables.
type damage struct {
	name, says string
	on         []targets.Target
	statements []string
}

func damages() []damage {
	pg, lite := []targets.Target{targets.Postgres}, []targets.Target{targets.SQLite}
	one := func(name, says string, on []targets.Target, statements ...string) damage {
		return damage{name, says, on, statements}
	}
	const (
		alter   = "ALTER TABLE sqllock_locks "
		dropKey = alter + "DROP CONSTRAINT sqllock_locks_key"
		aside   = alter + "RENAME TO old_locks"
		key     = "PRIMARY KEY (name, position)"
		rest    = "position INT, id TEXT, owner TEXT, mode INT, token INT, state TEXT, ended TEXT, since INT, expires_at INT, heartbeat INT, lease INT, under TEXT"
	)
	return []damage{
		one("no key", "ADD "+key, postgres, dropKey),
		one("no key", "ADD "+key, kit.InnoDB, alter+"DROP PRIMARY KEY"),
		one("no key", "CREATE UNIQUE INDEX", lite, aside, "CREATE TABLE sqllock_locks (name TEXT, "+rest+")"),
		one("wider key", key, pg, dropKey, alter+"ADD PRIMARY KEY (name, position, token)"),
		one("deferrable key", "deferrable", pg, dropKey, alter+"ADD "+key+" DEFERRABLE"),
		one("partial key", key, pg, dropKey, "CREATE UNIQUE INDEX ON sqllock_locks (name, position) WHERE token < 0"),
		one("key on a prefix", key, kit.InnoDB, alter+"DROP PRIMARY KEY, ADD PRIMARY KEY (name(10), position)"),
		one("key without case", "COLLATE BINARY", lite, aside, "CREATE TABLE sqllock_locks (name TEXT COLLATE NOCASE, "+rest+", "+key+")"),
		one("sessions without key", "PRIMARY KEY (position, session)", kit.InnoDB, "ALTER TABLE sqllock_sessions DROP PRIMARY KEY"),
		one("heartbeats without key", "PRIMARY KEY (id)", pg, "ALTER TABLE sqllock_heartbeats DROP CONSTRAINT sqllock_heartbeats_pkey"),
		one("no index for guards", "ADD UNIQUE KEY guard", kit.InnoDB, alter+"ADD KEY other (position), DROP KEY guard"),
		one("another index for guards", "ADD UNIQUE KEY guard", kit.InnoDB, alter+"DROP KEY guard, ADD UNIQUE KEY guard (position, version, id, expires_at)"),
		one("no counter", "AUTO_INCREMENT", kit.InnoDB, alter+"MODIFY position BIGINT NOT NULL"),
		one("cached counter", "CACHE 1", pg, "ALTER SEQUENCE sqllock_tokens CACHE 20"),
		one("unique mode", `"stray"`, kit.Engines, "CREATE UNIQUE INDEX stray ON sqllock_locks (mode)"),
		one("missing column", "no column under", kit.Engines, alter+"DROP COLUMN under"),
		one("local time", "timestamptz", pg, alter+"ALTER expires_at TYPE timestamp"),
		one("whole seconds", "DATETIME(6)", kit.InnoDB, "ALTER TABLE sqllock_heartbeats MODIFY beat_at DATETIME NOT NULL"),
		one("expiry set by the server", "on update", kit.InnoDB, alter+"MODIFY expires_at DATETIME(6) NOT NULL ON UPDATE CURRENT_TIMESTAMP(6)"),
		one("collated name", "VARBINARY(512)", kit.InnoDB, alter+"MODIFY name VARCHAR(512) NOT NULL"),
		one("short id", "VARBINARY(64)", kit.InnoDB, alter+"MODIFY id VARBINARY(8) NOT NULL"),
		one("small token", "bigint", pg, alter+"ALTER token TYPE int"),
		one("MyISAM", "ENGINE = InnoDB", kit.InnoDB, "ALTER TABLE sqllock_heartbeats ENGINE = MyISAM"),
		one("unlogged", "SET LOGGED", pg, "ALTER TABLE sqllock_heartbeats SET UNLOGGED"),
		one("view", "not an ordinary table", kit.Engines, aside, "CREATE VIEW sqllock_locks AS SELECT * FROM old_locks"),
		one("partitioned", "not an ordinary table", pg, aside, "CREATE TABLE sqllock_locks (LIKE old_locks INCLUDING CONSTRAINTS) PARTITION BY HASH (name)"),
		one("inherited", "NO INHERIT", pg, "CREATE TABLE child () INHERITS (sqllock_locks)"),
		one("rule", "the rule mute", pg, "CREATE RULE mute AS ON UPDATE TO sqllock_locks DO INSTEAD NOTHING"),
	}
}

func TestUnsoundTablesAreRefused(t *testing.T) {
	t.Parallel()
	for _, d := range damages() {
		t.Run(d.name, func(t *testing.T) {
			kit.Each(t, d.on, func(t *testing.T, ctx context.Context, s targets.Store) {
				check.OK(t, s.Exec(d.statements...))
				db := s.DB(t)
				_, err := sqllock.TryAcquire(ctx, db, "n")
				refused(t, err, d.says)
				refused(t, migrations.Up(ctx, db), d.says)
				refused(t, reaper.New(db, quiet).Run(ctx), d.says)
				if d.name == "no key" || d.name == "MyISAM" {
					doctorAgrees(ctx, t, s)
				}
			})
		})
	}
}

func dropKey(s targets.Store, table string) string {
	if s.IsPostgres() {
		return "ALTER TABLE " + table + " DROP CONSTRAINT " + table + "_pkey"
	}
	return "ALTER TABLE " + table + " DROP PRIMARY KEY"
}

func TestRepairInTheMessageWorksWithoutARestart(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		for table, take := range map[string]func() error{
			"sqllock_ticks": func() error { return sqllock.Do(ctx, db, "n", nothing) },
			"sqllock_rows":  func() error { return targets.LockerOn(t, sqllock.Rows(db)).Do(ctx, "n", nothing) },
		} {
			check.Exec(t, db, dropKey(s, table))
			err := take()
			refused(t, err, table)
			check.Exec(t, db, regexp.MustCompile(`ALTER TABLE .*\(name\)`).FindString(err.Error()))
			check.OK(t, take())
		}
	})
}

func TestHarmlessChangesAreAccepted(t *testing.T) {
	kit.Each(t, kit.Engines, func(t *testing.T, ctx context.Context, s targets.Store) {
		check.OK(t, s.Exec("ALTER TABLE sqllock_locks ADD note int", "CREATE INDEX by_expiry ON sqllock_locks (expires_at)",
			"CREATE UNIQUE INDEX by_note ON sqllock_locks (note)"))
		if s.IsPostgres() { // row security does not bind the owner
			check.OK(t, s.Exec("ALTER TABLE sqllock_rows SET UNLOGGED", "ALTER TABLE sqllock_locks ENABLE ROW LEVEL SECURITY"))
		}
		check.OK(t, s.Migrate())
		kit.Free(ctx, t, s.Locker(t), "n")
		kit.Busy(ctx, t, s.Locker(t), "n")
	})
}

// drops returns a statement for each table, routine and sequence of a store.
func drops(t *testing.T, s targets.Store) (statements []string) {
	query := "SELECT CONCAT('DROP TABLE ', table_name) FROM information_schema.tables WHERE table_schema = DATABASE() " +
		"UNION SELECT CONCAT('DROP PROCEDURE ', routine_name) FROM information_schema.routines WHERE routine_schema = DATABASE()"
	if s.IsPostgres() {
		query = "SELECT 'DROP TABLE ' || tablename FROM pg_tables WHERE schemaname = 'public' UNION SELECT 'DROP SEQUENCE ' || sequencename FROM pg_sequences " +
			"UNION SELECT 'DROP FUNCTION ' || proname FROM pg_proc WHERE pronamespace = 'public'::regnamespace"
	} else if s.Target == targets.SQLite {
		query = "SELECT 'DROP TABLE ' || name FROM sqlite_master WHERE type = 'table'"
	}
	rows, err := s.DB(t).Query(query)
	check.OK(t, err)
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		var statement string
		check.OK(t, rows.Scan(&statement))
		if !strings.HasSuffix(statement, "sqllock_schema_migrations") {
			statements = append(statements, statement)
		}
	}
	check.OK(t, rows.Err())
	return statements
}

// Whatever the migrations make, the catalog misses and Up makes again.
func TestUpGoesByTheCatalog(t *testing.T) {
	kit.Slow(t)
	kit.Each(t, kit.Engines, func(t *testing.T, _ context.Context, s targets.Store) {
		all := drops(t, s)
		check.Equal(t, "there is something to drop", len(all) > 4, true)
		for _, drop := range all {
			t.Run(drop, func(t *testing.T) {
				ctx, db := check.Context(t), s.DB(t)
				check.Exec(t, db, drop)
				check.Is(t, sqllock.Do(ctx, db, "n", nothing), sqllock.ErrNotMigrated)
				check.OK(t, migrations.Up(ctx, db))
				check.OK(t, sqllock.Do(ctx, db, "n", nothing))
			})
		}
	})
}

func TestRunningPoolOutlastsTheLossOfItsRoutines(t *testing.T) {
	kit.Each(t, clients, func(t *testing.T, ctx context.Context, s targets.Store) {
		l := s.Locker(t, kit.LongLease)
		held := kit.Free(ctx, t, l, "held")
		check.OK(t, s.Exec(slices.DeleteFunc(drops(t, s), func(drop string) bool { return !strings.HasSuffix(drop, "_v1") })...))
		check.Is(t, l.Do(ctx, "n", nothing), sqllock.ErrNotMigrated)
		check.OK(t, s.Migrate())
		check.OK(t, l.Do(ctx, "n", nothing))
		kit.Busy(ctx, t, s.Locker(t), "held")
		check.OK(t, held.Release(ctx))
	})
}

// The routines of a schema that is renamed still name the old one, where there may be other tables by now.
func TestRoutinesOfAnotherSchemaAreNotUsed(t *testing.T) {
	kit.EachEmpty(t, postgres, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := s.DB(t)
		in := func(schema string) *sqllock.Locker { return s.Locker(t, sqllock.WithSchema(schema)) }
		for _, schema := range []string{"live", "next"} {
			check.OK(t, migrations.InSchema(createSchema(t, s, schema)).Up(ctx, db))
		}
		running := in("live")
		check.OK(t, running.Do(ctx, "n", nothing))
		check.OK(t, s.Exec("ALTER SCHEMA live RENAME TO retired", "ALTER SCHEMA next RENAME TO live"))
		for schema, l := range map[string]*sqllock.Locker{"live": running, "retired": in("retired")} {
			check.Is(t, l.Do(ctx, "n", nothing), sqllock.ErrNotMigrated)
			check.OK(t, migrations.InSchema(schema).Up(ctx, db))
			kit.Free(ctx, t, l, "n")
			check.Equal(t, "holders in "+schema, check.Number(t, db, "SELECT count(*) FROM "+schema+".sqllock_locks"), 1)
		}
	})
}

func TestTriggersThatAuditDoNoHarm(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		statements, action := []string{"CREATE TABLE audit (id SERIAL PRIMARY KEY, n int)"}, "INSERT INTO audit (n) VALUES (1), (2)"
		if s.IsPostgres() {
			statements = append(statements, "CREATE FUNCTION audit() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.audit (n) VALUES (1); RETURN NULL; END'")
			action = "EXECUTE FUNCTION audit()"
		}
		for _, table := range []string{"locks", "heartbeats", "ticks", "endings", "rows"} {
			for _, event := range []string{"INSERT", "UPDATE", "DELETE"} {
				statements = append(statements, "CREATE TRIGGER "+table+event+" AFTER "+event+" ON sqllock_"+table+" FOR EACH ROW "+action)
			}
		}
		check.OK(t, s.Exec(statements...))
		w := workout{T: t, ctx: ctx, db: s.DB(t), plain: s}
		w.table()
		w.sessions()
		w.reap()
		kit.Free(ctx, t, s.Locker(t), "one", sqllock.WithLimit(1))
		kit.Busy(ctx, t, s.Locker(t), "one", sqllock.WithLimit(1))
		check.Equal(t, "holders", check.Number(t, w.db, "SELECT count(*) FROM sqllock_locks WHERE name = 'one'"), 1)
		check.Equal(t, "the triggers ran", check.Number(t, w.db, "SELECT count(*) FROM audit") > 0, true)
	})
}

const toLock = "SELECT, INSERT, UPDATE, DELETE"

// newUser creates a user with privileges on each table and, if it may lock, on each procedure and the sequence.
func newUser(t *testing.T, s targets.Store, privileges string) targets.Store {
	user := "u" + strings.ToLower(rand.Text()[:10])
	statements, drop := []string{"CREATE USER " + user + " IDENTIFIED BY 'secret'"}, "DROP USER "+user
	if s.IsPostgres() {
		statements[0], drop = "CREATE USER "+user+" PASSWORD 'secret'", "DROP OWNED BY "+user+"; "+drop
	}
	t.Cleanup(func() { check.OK(t, s.Exec(drop)) })
	for _, statement := range append(drops(t, s), "DROP TABLE sqllock_schema_migrations") {
		object := strings.TrimPrefix(statement, "DROP ")
		switch kind, _, _ := strings.Cut(object, " "); {
		case kind == "TABLE":
			statements = append(statements, "GRANT "+privileges+" ON "+object+" TO "+user)
		case privileges == toLock:
			statements = append(statements, "GRANT "+cmp.Or(map[string]string{"SEQUENCE": "UPDATE"}[kind], "EXECUTE")+" ON "+object+" TO "+user)
		}
	}
	check.OK(t, s.Exec(statements...))
	return s.As(user, "secret")
}

func TestChecksNeedOnlyTheGrantsForLocking(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		app := newUser(t, s, toLock)
		kit.Free(ctx, t, app.Locker(t), "n", sqllock.Shared())
		check.OK(t, s.Exec(dropKey(s, "sqllock_heartbeats")))
		refused(t, app.Locker(t).Do(ctx, "other", nothing), "no primary key")
	})
}

func TestUserWhoOnlyReadsSeesEveryHolder(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		user := newUser(t, s, "SELECT")
		check.OK(t, user.Migrate())
		l, monitor := s.Locker(t), user.Locker(t)
		kit.Free(ctx, t, l, "n", sqllock.Shared())
		kit.Free(ctx, t, l, "n", sqllock.Shared())
		kit.Pending(ctx, t, s.Locker(t), "n")
		kit.Queued(ctx, t, l, "n", 1)
		infos, err := monitor.List(ctx, "")
		check.OK(t, err)
		if len(infos) != 2 || len(infos[0].Waiters) != 1 {
			t.Errorf("got %+v, want two readers and a waiter", infos)
		}
		check.Says(t, monitor.Do(ctx, "other", nothing), "; grant ")
	})
}

func TestRowSecurityThatBindsTheUserIsRefused(t *testing.T) {
	kit.Each(t, postgres, func(t *testing.T, ctx context.Context, s targets.Store) {
		check.OK(t, s.Exec("ALTER TABLE sqllock_locks ENABLE ROW LEVEL SECURITY"))
		refused(t, newUser(t, s, toLock).Locker(t).Do(ctx, "n", nothing), "DISABLE ROW LEVEL SECURITY")
	})
}

// Which columns of the catalog an ordinary role may read depends on the server's version, so tests/versions runs this too.
func TestOrdinaryRoleCanReadTheCatalog(t *testing.T) {
	kit.Each(t, postgres, func(t *testing.T, ctx context.Context, s targets.Store) {
		plain := newUser(t, s, toLock)
		check.OK(t, plain.Migrate())
		kit.Free(ctx, t, plain.Locker(t), "n")
		kit.Free(ctx, t, targets.LockerOn(t, sqllock.Rows(plain.DB(t))), "row")
		doctorAgrees(ctx, t, plain)
	})
}

func TestDownLeavesOtherSchemasAlone(t *testing.T) {
	kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		db, other, before := s.DB(t), newSchema(t, s, "other"), len(drops(t, s))
		check.OK(t, migrations.InSchema(other).Up(ctx, db))
		check.OK(t, migrations.InSchema(other).Down(ctx, db))
		check.Equal(t, "tables left in the other schema", tablesIn(t, s, other), 0)
		check.Equal(t, "what the connection's own has", len(drops(t, s)), before)
	})
}
