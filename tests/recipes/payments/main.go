// Command payments moves money between accounts. Every request is sent twice, all
// at once, and some would overdraw their account.
//
//	go run -C tests ./recipes/payments POSTGRES_URL
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"os"

	_ "github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/sqllock"
)

const schema = `
	CREATE TABLE accounts (id text PRIMARY KEY, balance bigint NOT NULL);
	CREATE TABLE transfers (tenant text, key text, amount bigint NOT NULL, PRIMARY KEY (tenant, key));
	INSERT INTO accounts VALUES ('ann', 100), ('bob', 100), ('cy', 100), ('dee', 0)`

type payment struct {
	Tenant, Key, From, To string
	Amount                int64
}

var errNoFunds = errors.New("the account has too little")

// pay makes a payment once, however often it is called with that key.
func pay(ctx context.Context, locker *sqllock.Locker, db *sql.DB, p payment) error {
	return locker.Do(ctx, "tenant:"+p.Tenant, func(ctx context.Context, _ *sqllock.Lock) error {
		accounts, err := locker.AcquireAll(ctx, []string{"account:" + p.From, "account:" + p.To})
		if err != nil {
			return err
		}
		defer accounts.Release(ctx) //nolint:errcheck // the guard has decided the outcome
		return accounts.InTx(ctx, db, nil, func(ctx context.Context, tx *sql.Tx) error { return transfer(ctx, tx, p) })
	}, sqllock.WithLimit(4)) // of a tenant's payments at a time, in all processes together
}

func transfer(ctx context.Context, tx *sql.Tx, p payment) error {
	err := tx.QueryRowContext(ctx, "INSERT INTO transfers VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING true",
		p.Tenant, p.Key, p.Amount).Scan(new(bool))
	if errors.Is(err, sql.ErrNoRows) {
		return nil // an earlier call has made it
	} else if err != nil {
		return err
	}
	var balance int64
	if err := tx.QueryRowContext(ctx, "SELECT balance FROM accounts WHERE id = $1", p.From).Scan(&balance); err != nil {
		return err
	}
	if balance < p.Amount {
		return errNoFunds // the rollback frees the key too
	}
	if _, err := tx.ExecContext(ctx, "UPDATE accounts SET balance = balance - $2 WHERE id = $1", p.From, p.Amount); err != nil {
		return err
	}
	return tx.QueryRowContext(ctx, "UPDATE accounts SET balance = balance + $2 WHERE id = $1 RETURNING true", p.To, p.Amount).Scan(new(bool))
}

func run(ctx context.Context, url string) error {
	db, err := sql.Open("pgx", url)
	if err != nil {
		return err
	}
	if err := migrations.Up(ctx, db); err != nil {
		return err
	}
	if _, err := db.ExecContext(ctx, schema); err != nil {
		return err
	}
	locker := sqllock.New(sqllock.Table(db))

	// Ann and Bob pay each other, which takes their accounts in opposite orders. Cy can afford three of ten.
	var requests errgroup.Group
	for i := range 20 {
		for _, p := range []payment{{From: "ann", To: "bob", Amount: 5}, {From: "bob", To: "ann", Amount: 3}, {From: "cy", To: "dee", Amount: 30}} {
			p.Tenant, p.Key = "acme", fmt.Sprint(p.From, i/2)
			requests.Go(func() error {
				if err := pay(ctx, locker, db, p); !errors.Is(err, errNoFunds) {
					return err
				}
				return nil
			})
		}
	}
	if err := requests.Wait(); err != nil {
		return err
	}
	var report string
	const query = "SELECT (SELECT count(*) FROM transfers) || ' transfers: ' || string_agg(id || ' ' || balance, ', ' ORDER BY id) FROM accounts"
	if err := db.QueryRowContext(ctx, query).Scan(&report); err != nil {
		return err
	}
	fmt.Println(report)
	return locker.Close(ctx)
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: payments POSTGRES_URL")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
