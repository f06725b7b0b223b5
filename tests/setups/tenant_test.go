package setups_test

import (
	"context"
	"database/sql"
	"testing"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func newTenant(ctx context.Context, t *testing.T, s targets.Store) string {
	tenant := newSchema(t, s, "tenant")
	check.OK(t, migrations.InSchema(tenant).Up(ctx, s.DB(t)))
	return tenant
}

// enter is what a transaction runs to serve a tenant. On MySQL it outlasts the transaction.
func enter(s targets.Store, tenant string) string {
	if s.IsPostgres() {
		return "SET LOCAL search_path = " + tenant
	}
	return use(s, tenant)
}

func beginWith(t *testing.T, db *sql.DB, statement string) *sql.Tx {
	tx := check.Begin(t, db, sql.LevelDefault)
	_, err := tx.Exec(statement)
	check.OK(t, err)
	return tx
}

// tryAfter tries the name "n" in a transaction that starts with statement.
func tryAfter(ctx context.Context, t *testing.T, db *sql.DB, statement string) error {
	tx := beginWith(t, db, statement)
	err := sqllock.TryLockTx(ctx, db, tx, "n")
	check.OK(t, tx.Rollback())
	return err
}

// holdIn holds the name "n" in a schema until the test ends.
func holdIn(ctx context.Context, t *testing.T, s targets.Store, schema string) {
	kit.Free(ctx, t, targets.LockerOn(t, sqllock.Rows(s.DB(t)), sqllock.WithSchema(schema)), "n")
}

func TestTenantsKeepTheirLocksWhereTheLoginHasNoTables(t *testing.T) {
	kit.EachEmpty(t, postgres, func(t *testing.T, ctx context.Context, s targets.Store) {
		a, b := newTenant(ctx, t, s), newTenant(ctx, t, s)
		holdIn(ctx, t, s, b)
		used := s.DB(t) // its lock table was first used in the first tenant
		check.Exec(t, used, use(s, a))
		kit.Free(ctx, t, targets.LockerOn(t, sqllock.Table(used)), "other")
		for _, db := range []*sql.DB{s.DB(t), used, single(t, s)} {
			for range 2 {
				check.OK(t, tryAfter(ctx, t, db, enter(s, a)))
				check.Is(t, tryAfter(ctx, t, db, enter(s, b)), sqllock.ErrLocked)
			}
		}
	})
}

// To settle on the first tenant would send the locks of the others there, and elsewhere in another process.
func TestTenantsOfMySQLMustBeNamed(t *testing.T) {
	kit.EachEmpty(t, kit.InnoDB, func(t *testing.T, ctx context.Context, s targets.Store) {
		check.Is(t, tryAfter(ctx, t, s.DB(t), enter(s, newTenant(ctx, t, s))), sqllock.ErrNotMigrated)
	})
}

func TestTransactionDoesNotChooseThePoolsSchema(t *testing.T) {
	kit.Each(t, clients, func(t *testing.T, ctx context.Context, s targets.Store) {
		tenant := newTenant(ctx, t, s)
		kit.Free(ctx, t, targets.LockerOn(t, sqllock.Rows(s.DB(t))), "n")
		check.Is(t, tryAfter(ctx, t, single(t, s), "SELECT 1"), sqllock.ErrLocked)

		db := s.DB(t)
		if s.IsPostgres() {
			refused(t, tryAfter(ctx, t, db, enter(s, tenant)), "WithSchema")
			check.Is(t, tryAfter(ctx, t, db, enter(s, newSchema(t, s, "empty"))), sqllock.ErrLocked)
		}
		check.Is(t, tryAfter(ctx, t, db, enter(s, tenant)), sqllock.ErrLocked)
	})
}

func TestTransactionsRoleDoesNotChooseThePoolsSchema(t *testing.T) {
	kit.Each(t, postgres, func(t *testing.T, ctx context.Context, s targets.Store) {
		role := newTenant(ctx, t, s) // "$user" on the search path
		check.OK(t, s.Exec("CREATE ROLE "+role, "GRANT USAGE ON SCHEMA "+role+" TO "+role,
			"GRANT ALL ON ALL TABLES IN SCHEMA public, "+role+" TO "+role))
		t.Cleanup(func() { check.OK(t, s.Exec("DROP OWNED BY "+role, "DROP ROLE "+role)) })
		holdIn(ctx, t, s, "public")
		refused(t, tryAfter(ctx, t, s.DB(t), "SET LOCAL ROLE "+role), "WithSchema")

		// A role in the DSN is the pool's own.
		check.OK(t, tryAfter(ctx, t, s.With("role", role).DB(t), "SELECT 1"))
		check.OK(t, tryAfter(ctx, t, single(t, s.With("role", role)), "SELECT 1"))

		// A role that leads to the same tables is no obstacle, and is still set afterwards.
		check.OK(t, s.Exec("DROP SCHEMA "+role+" CASCADE"))
		db := single(t, s)
		tx := beginWith(t, db, "SET LOCAL ROLE "+role+"; SET search_path = kept, public")
		check.Is(t, sqllock.TryLockTx(ctx, db, tx, "n"), sqllock.ErrLocked)
		var current string
		check.OK(t, tx.QueryRow("SELECT current_user").Scan(&current))
		check.Equal(t, "the transaction's role", current, role)
		check.OK(t, tx.Commit())
		check.OK(t, db.QueryRow("SELECT concat_ws(' ', current_setting('role'), current_setting('search_path'))").Scan(&current))
		check.Equal(t, "the session's role and path", current, "none kept, public")
	})
}
