// Package setups_test tests the database around the locks: schemas, tables that
// were changed, settings, maintenance and proxies.
package setups_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"testing"

	"github.com/locks/locks/internal/doctor"
	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/commands"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func TestMain(m *testing.M) {
	_, _ = commands.Dir() // before any test's clock starts; those that need it report an error
	kit.Main(m)
}

var (
	postgres = []targets.Target{targets.Postgres, targets.PostgresPQ}
	clients  = []targets.Target{targets.Postgres, targets.PostgresPQ, targets.MySQL, targets.MariaDB}

	quiet = reaper.WithLogger(slog.New(slog.DiscardHandler))
)

func nothing(context.Context, *sqllock.Lock) error { return nil }

// single returns a pool of one connection, so that what a test sets on it stays.
func single(t *testing.T, s targets.Store) *sql.DB {
	db := s.DB(t)
	db.SetMaxOpenConns(1)
	return db
}

func quoted(s targets.Store, name string) string {
	if s.IsPostgres() {
		return `"` + strings.ReplaceAll(name, `"`, `""`) + `"`
	}
	return "`" + strings.ReplaceAll(name, "`", "``") + "`"
}

// newSchema creates an empty schema whose name starts with prefix. On MySQL that
// is a database of the shared server, so the name ends in random letters.
func newSchema(t *testing.T, s targets.Store, prefix string) string {
	return createSchema(t, s, prefix+strings.ToLower(rand.Text()[:8]))
}

func createSchema(t *testing.T, s targets.Store, name string) string {
	check.OK(t, s.Exec("CREATE SCHEMA "+quoted(s, name)))
	if !s.IsPostgres() {
		t.Cleanup(func() { check.OK(t, s.Exec("DROP SCHEMA "+quoted(s, name))) })
	}
	return name
}

// use is the statement with which an application moves its session to a schema.
func use(s targets.Store, schema string) string {
	if s.IsPostgres() {
		return "SET search_path = " + quoted(s, schema)
	}
	return "USE " + quoted(s, schema)
}

// tablesIn counts the tables of sqllock in a schema, less that of the version.
func tablesIn(t *testing.T, s targets.Store, schema string) int64 {
	return check.Number(t, s.DB(t), "SELECT count(*) FROM information_schema.tables WHERE table_schema = '"+schema+
		"' AND table_name LIKE 'sqllock%' AND table_name <> 'sqllock_schema_migrations'")
}

// refused ends the test unless err refuses a set-up, with each of the texts.
func refused(t *testing.T, err error, texts ...string) {
	t.Helper()
	check.Is(t, err, errors.ErrUnsupported)
	for _, text := range texts {
		check.Says(t, err, text)
	}
}

// doctorAgrees checks that the doctor passes each strategy exactly if the
// library takes a lock with it, and returns the report for the lock table.
func doctorAgrees(ctx context.Context, t *testing.T, s targets.Store) (forTable []doctor.Finding) {
	t.Helper()
	return doctorAgreesOn(ctx, t, s, "advisory", "row", "table")
}

// doctorAgreesOn is doctorAgrees for some strategies. It returns the report of the last.
func doctorAgreesOn(ctx context.Context, t *testing.T, s targets.Store, strategies ...string) (report []doctor.Finding) {
	t.Helper()
	for _, strategy := range strategies {
		s.Strategy = strategy
		err := s.Locker(t).Do(ctx, rand.Text(), nothing, sqllock.WithMaxWait(0))
		report = commands.Doctor(t, s.URL, "--strategy", strategy)
		if fails := slices.ContainsFunc(report, func(f doctor.Finding) bool { return f.Level == doctor.Fail }); fails != (err != nil) {
			t.Errorf("with the strategy %s the library says %v, and the doctor %v", strategy, err, report)
		}
	}
	return report
}

// warns ends the test unless the report has a warning with the text.
func warns(t *testing.T, report []doctor.Finding, text string) {
	t.Helper()
	if !slices.ContainsFunc(report, func(f doctor.Finding) bool { return f.Level == doctor.Warn && strings.Contains(f.Text, text) }) {
		t.Fatalf("no warning says %q: %v", text, report)
	}
}
