package setups_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	sqldriver "database/sql/driver"
	"flag"
	"regexp"
	"strings"
	"testing"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

var everySetting = flag.Bool("every-setting", false, "give each setting a run of its own, with the conformance suite, in place of one for each set")

// setting is something that changes what a statement does or sees.
type setting struct {
	on []targets.Target
	// texts are "name=value", as parameters of the DSN.
	texts []string
	// refusal is what the error must say, if the lock table cannot work.
	refusal string
}

// settings returns the sets below. The members of a set are put on one connection,
// unless the flag takes them apart.
func settings() (all []setting) {
	works := func(on []targets.Target, texts ...string) {
		if !*everySetting {
			all = append(all, setting{on: on, texts: texts})
			return
		}
		for _, text := range texts {
			all = append(all, setting{on: on, texts: []string{text}})
		}
	}
	refuses := func(on []targets.Target, refusal string, texts ...string) {
		all = append(all, setting{on, texts, refusal})
	}
	pgx, mysql, mariadb := []targets.Target{targets.Postgres}, []targets.Target{targets.MySQL}, []targets.Target{targets.MariaDB}

	works(postgres, "default_transaction_isolation=serializable", "default_transaction_deferrable=on",
		"standard_conforming_strings=off", "TimeZone=Pacific/Chatham", "IntervalStyle=sql_standard", "extra_float_digits=-15",
		"array_nulls=off", "transform_null_equals=on", "quote_all_identifiers=on", "backslash_quote=off", "row_security=off",
		"synchronous_commit=off", "session_replication_role=replica", "enable_indexscan=off", "plan_cache_mode=force_custom_plan",
		"statement_timeout=20s", "lock_timeout=5s", "bytea_output=escape")
	works(pgx, "default_transaction_isolation=repeatable read", "default_query_exec_mode=exec", "DateStyle=German") // lib/pq refuses the last by itself
	works(pgx, "default_query_exec_mode=simple_protocol")
	works(pgx, "default_query_exec_mode=cache_describe")
	refuses(postgres, "read-only", "default_transaction_read_only=on")
	refuses(pgx, "client_encoding", "client_encoding=LATIN1")

	works(kit.InnoDB, "sql_safe_updates=1", "sql_mode='TRADITIONAL,ONLY_FULL_GROUP_BY,NO_UNSIGNED_SUBTRACTION'", "sql_select_limit=1",
		"completion_type='CHAIN'", "time_zone='-09:30'", "clientFoundRows=true", "parseTime=true", "div_precision_increment=0")
	works(kit.InnoDB, "sql_mode='ANSI,NO_BACKSLASH_ESCAPES,HIGH_NOT_PRECEDENCE,PAD_CHAR_TO_FULL_LENGTH'", "charset=latin1",
		"sql_auto_is_null=1", "sql_buffer_result=1", "group_concat_max_len=4", "max_sort_length=64",
		"default_storage_engine=MyISAM", "optimizer_switch='derived_merge=off'", "interpolateParams=true", "multiStatements=true")
	works(mysql, "transaction_isolation='READ-UNCOMMITTED'", "sql_mode=''", "unique_checks=0", "foreign_key_checks=0", "charset=gbk", "binlog_format='MIXED'")
	works(mysql, "transaction_isolation='READ-COMMITTED'", "sql_mode='TIME_TRUNCATE_FRACTIONAL'", "sql_require_primary_key=1", "max_execution_time=20000")
	works(mysql, "transaction_isolation='SERIALIZABLE'", "charset=binary")
	works(mariadb, "tx_isolation='READ-UNCOMMITTED'", "sql_mode=''", "unique_checks=0", "foreign_key_checks=0", "charset=gbk")
	works(mariadb, "tx_isolation='READ-COMMITTED'", "sql_mode='ORACLE'", "max_statement_time=20")
	works(mariadb, "tx_isolation='SERIALIZABLE'", "charset=binary")
	works(mariadb, "innodb_snapshot_isolation=ON", "sql_mode='SIMULTANEOUS_ASSIGNMENT,TIME_ROUND_FRACTIONAL'")
	refuses(kit.InnoDB, "autocommit=0", "autocommit=0")
	refuses(kit.InnoDB, "sql_select_limit", "sql_select_limit=0")
	refuses(kit.InnoDB, "timestamp", "timestamp=2000000000")
	refuses(mysql, "read-only", "transaction_read_only=1")
	refuses(mariadb, "read-only", "tx_read_only=1")
	refuses(mariadb, "EMPTY_STRING_IS_NULL", "sql_mode='EMPTY_STRING_IS_NULL'")
	return all
}

func with(s targets.Store, texts ...string) targets.Store {
	for _, text := range texts {
		name, value, _ := strings.Cut(text, "=")
		s = s.With(name, value)
	}
	s.URL = strings.ReplaceAll(s.URL, "+", "%20") // to Postgres a plus is no space
	return s
}

func TestSettingWorksOrIsRefusedByName(t *testing.T) {
	t.Parallel()
	for _, c := range settings() {
		t.Run(c.texts[0], func(t *testing.T) {
			if c.refusal == "" && c.texts[0] != "sql_safe_updates=1" {
				kit.Slow(t)
			}
			kit.EachEmpty(t, c.on, func(t *testing.T, ctx context.Context, plain targets.Store) {
				s := with(plain, c.texts...)
				if c.refusal != "" {
					check.Says(t, s.Migrate(), c.refusal)
					check.OK(t, plain.Migrate())
					check.Says(t, s.Locker(t).Do(ctx, "n", nothing, sqllock.WithMaxWait(0)), c.refusal)
					doctorAgrees(ctx, t, s)
					return
				}
				w := workout{T: t, ctx: ctx, db: s.DB(t), plain: plain}
				w.migrate()
				w.table()
				w.sessions()
				w.reap()
				if !s.PQ { // the command uses pgx
					doctorAgrees(ctx, t, s)
				}
				if *everySetting {
					w.db.SetMaxIdleConns(0) // the suite's tests wait their turn
					w.conform(s)
				}
			})
		})
	}
}

// A wrapper leaves pgx no way to set the level in the same message.
func TestWrappedDriverUnderAStricterDefault(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := sql.OpenDB(hiding{s.DB(t).Driver(), with(s, "default_transaction_isolation=serializable").URL})
		t.Cleanup(func() { _ = db.Close() })
		workout{T: t, ctx: ctx, db: db, plain: s}.table()
	})
}

// hiding is a connector whose connections are not of their driver's type.
type hiding struct {
	source sqldriver.Driver
	dsn    string
}

func (h hiding) Driver() sqldriver.Driver { return h.source }

func (h hiding) Connect(context.Context) (sqldriver.Conn, error) {
	type whole interface {
		serverConn
		sqldriver.ConnBeginTx
	}
	conn, err := h.source.Open(h.dsn)
	if err != nil {
		return nil, err
	}
	return struct{ whole }{conn.(whole)}, nil
}

// The application turns autocommit off, or begins a transaction, on a connection of the pool.
func TestConnectionLeftInATransaction(t *testing.T) {
	kit.Each(t, kit.InnoDB, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := single(t, s)
		l := targets.LockerOn(t, sqllock.Table(db))
		check.OK(t, l.Do(ctx, "n", nothing))
		check.Exec(t, db, "BEGIN")
		kit.Free(ctx, t, l, "n")
		kit.Busy(ctx, t, s.Locker(t), "n")
		check.Exec(t, db, "SET autocommit = 0")
		refused(t, l.Do(ctx, "other", nothing), "autocommit=0")
	})
}

func TestUpLeavesTheSessionAsItWas(t *testing.T) {
	kit.EachEmpty(t, kit.InnoDB, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := single(t, with(s, "sql_mode='ANSI'", "charset=latin1", "sql_safe_updates=1"))
		session := func() (text string) {
			check.OK(t, db.QueryRow("SELECT CONCAT_WS(' ', CONNECTION_ID(), @@sql_mode, @@collation_connection, @@sql_safe_updates)").Scan(&text))
			return text
		}
		before := session()
		check.OK(t, migrations.Up(ctx, db))
		check.Equal(t, "the session", session(), before)
		check.Equal(t, "procedures that took its settings", check.Number(t, db,
			"SELECT count(*) FROM information_schema.routines WHERE routine_schema = DATABASE() AND (sql_mode LIKE '%ANSI%' OR collation_connection LIKE 'latin1%')"), 0)
	})
}

func TestGrantAfterAChainedCommitIsCommitted(t *testing.T) {
	kit.Each(t, kit.InnoDB, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := single(t, with(s, "completion_type='CHAIN'"))
		l := targets.LockerOn(t, sqllock.Table(db))
		check.OK(t, l.Do(ctx, "n", nothing))
		check.OK(t, check.Begin(t, db, sql.LevelDefault).Commit())
		for _, name := range []string{"n", "new"} {
			kit.Free(ctx, t, l, name)
		}
		check.OK(t, db.Close()) // which rolls back what is open
		for _, name := range []string{"n", "new"} {
			kit.Busy(ctx, t, s.Locker(t), name)
		}
	})
}

// These settings belong to the whole server.
func TestStatementLogAndLowerCaseNames(t *testing.T) {
	kit.Slow(t)
	t.Parallel()
	server := servers.Private(t, servers.MariaDB, "--log-bin=binlog", "--server-id=1", "--binlog-format=STATEMENT", "--lower-case-table-names=1")
	s, _, err := targets.MariaDB.CreateOn(server)
	check.OK(t, err)
	ctx := check.Context(t)
	w := workout{T: t, ctx: ctx, db: s.DB(t), plain: s, schema: newSchema(t, s, "Caps")}
	w.migrate()
	for _, d := range []driver.Driver{sqllock.Table(w.db), sqllock.Rows(w.db)} {
		refused(t, w.locker(d).Do(ctx, "n", nothing), "binlog_format")
	}
	kit.Free(ctx, t, w.locker(sqllock.Advisory(w.db)), "n")
	kit.Busy(ctx, t, targets.LockerOn(t, sqllock.Advisory(s.DB(t)), sqllock.WithSchema(strings.ToLower(w.schema))), "n")
	check.OK(t, s.Migrate())
	doctorAgrees(ctx, t, s)

	check.OK(t, s.Exec("SET GLOBAL binlog_format = MIXED"))
	w.db = s.DB(t)
	w.table()
	w.sessions()
	w.reap()
}

func TestOddSchemasWork(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{`a"b; --Caps, pg_temp`, "`a``$1'50%d?", `é ü{schema}\`} {
		t.Run(prefix, func(t *testing.T) {
			kit.Each(t, clients, func(t *testing.T, ctx context.Context, s targets.Store) {
				// These are in the default schema, which shares no lock with the other.
				kit.Free(ctx, t, s.Locker(t), "n")
				kit.Free(ctx, t, targets.LockerOn(t, sqllock.Rows(s.DB(t))), "row")
				w := workout{T: t, ctx: ctx, db: s.DB(t), plain: s, schema: newSchema(t, s, prefix)}
				w.migrate()
				w.table()
				w.sessions()
				w.reap()
			})
		})
	}
}

func TestMySQLNeedsNoDefaultDatabase(t *testing.T) {
	kit.EachEmpty(t, kit.InnoDB, func(t *testing.T, ctx context.Context, s targets.Store) {
		s.URL = s.URL[:strings.LastIndex(s.URL, "/")+1]
		refused(t, s.Locker(t).Do(ctx, "n", nothing), "no database")
		w := workout{T: t, ctx: ctx, db: s.DB(t), plain: s, schema: newSchema(t, s, "locks")}
		w.migrate()
		w.table()
		w.sessions()
		w.reap()
	})
}

func TestEncodingOfTheDatabase(t *testing.T) {
	kit.EachEmpty(t, postgres, func(t *testing.T, ctx context.Context, admin targets.Store) {
		in := func(encoding string) targets.Store {
			s, name := admin, "sqllock_"+strings.ToLower(rand.Text()[:12])
			check.OK(t, admin.Exec("CREATE DATABASE "+name+" TEMPLATE template0 LOCALE 'C' ENCODING '"+encoding+"'"))
			t.Cleanup(func() { check.OK(t, admin.Exec("DROP DATABASE "+name+" WITH (FORCE)")) })
			s.URL = regexp.MustCompile(`/sqllock_\w+`).ReplaceAllString(s.URL, "/"+name)
			return s
		}
		latin := in("LATIN1")
		refused(t, latin.Migrate(), "LATIN1")
		refused(t, latin.Locker(t).Do(ctx, "café", nothing), "LATIN1")
		doctorAgrees(ctx, t, latin)

		ascii := in("SQL_ASCII")
		w := workout{T: t, ctx: ctx, db: ascii.DB(t), plain: ascii}
		w.migrate()
		w.table()
	})
}

func TestEncodingLeftOnAConnectionIsRefused(t *testing.T) {
	kit.Each(t, []targets.Target{targets.Postgres}, func(t *testing.T, ctx context.Context, s targets.Store) {
		db := single(t, s)
		l := targets.LockerOn(t, sqllock.Table(db))
		check.OK(t, l.Do(ctx, "café", nothing))
		kit.Free(ctx, t, s.Locker(t), "café")
		check.Exec(t, db, "SET client_encoding = LATIN1")
		_, err := l.TryAcquire(ctx, "café")
		refused(t, err, "client_encoding")
	})
}
