package redis_test

import (
	"database/sql"
	"testing"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// The statements are those of the manual.
func TestFencingASQLWrite(t *testing.T) {
	ctx, name := begin(t)
	url, accounts := servers.Shared(t, servers.Redis).URL, targets.Postgres.Empty(t)
	must(t, accounts.Exec(`CREATE TABLE accounts (id bigint PRIMARY KEY, balance bigint NOT NULL)`, `INSERT INTO accounts VALUES (42, 100)`,
		`ALTER TABLE accounts ADD fence bigint NOT NULL DEFAULT 0`))
	db := accounts.DB(t)
	read := func(lock *sqllock.Lock) (balance int64, err error) {
		err = db.QueryRowContext(ctx, `UPDATE accounts SET fence = $1 WHERE id = $2 AND fence <= $1 RETURNING balance`, lock.Token(), 42).Scan(&balance)
		return balance, err
	}
	write := func(lock *sqllock.Lock, balance int64) error {
		return db.QueryRowContext(ctx, `UPDATE accounts SET balance = $3 WHERE id = $2 AND fence = $1 RETURNING balance`, lock.Token(), 42, balance).Scan(&balance)
	}

	a, b := open(t, url), open(t, url)
	stale := free(ctx, t, a, name)
	staleBalance, err := read(stale)
	must(t, err)

	must(t, b.ForceRelease(ctx, name)) // as a failover or an eviction would
	next := free(ctx, t, b, name)
	balance, err := read(next)
	must(t, err)
	must(t, stale.Err()) // it has not found out

	is(t, write(stale, staleBalance-70), sql.ErrNoRows)
	must(t, write(next, balance-60))
	is(t, write(stale, staleBalance-70), sql.ErrNoRows)
	_, err = read(stale)
	is(t, err, sql.ErrNoRows)
	if balance, err = read(next); err != nil || balance != 40 {
		t.Errorf("the balance is %d, want 40: %v", balance, err)
	}
}
