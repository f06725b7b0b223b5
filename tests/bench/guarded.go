package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"math"
	"net/url"

	"github.com/go-redsync/redsync/v4"
	redsyncpool "github.com/go-redsync/redsync/v4/redis/goredis/v9"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

func init() {
	experiments["guarded"] = func(l *lab) {
		header("A read and a write of one row, under each lock", "Server", "Lockers", "Lock", "Commits/s", "Ratio to redsync", "Least to most served")
		l.each(sqlServers, func(l *lab, s targets.Store) {
			for _, n := range []int{1, 8} {
				l.scope(func(l *lab) {
					all := writers()
					for i, r := range (load{lockers: n, goroutines: 1}).run(l, s.Target, all, nil) {
						fmt.Printf("| %s | %d | %s | %.0f | %.2f | %.2f |\n", s.Name, n, all[i].name, quantile(r.rates, 0.5), quantile(r.ratios, 0.5), r.fairness())
					}
				})
			}
		})
	}
}

// account is the row that every writer changes, in a store of its own.
type account struct{ targets.Store }

func (l *lab) account(target targets.Target) account {
	s := l.store(target)
	check(s.Exec("CREATE TABLE account (id int PRIMARY KEY, balance bigint NOT NULL)", "INSERT INTO account VALUES (1, 0)"))
	return account{l.distant(s)}
}

// deposit reads the balance and writes it, in two round trips.
func deposit(ctx context.Context, tx *sql.Tx, locking string, inside func()) error {
	var balance int64
	if err := tx.QueryRowContext(ctx, "SELECT balance FROM account WHERE id = 1"+locking).Scan(&balance); err != nil {
		return err
	}
	inside()
	_, err := tx.ExecContext(ctx, "UPDATE account SET balance = balance + 1 WHERE id = 1")
	return err
}

func plainDeposit(ctx context.Context, db *sql.DB, locking string, inside func()) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	if err := deposit(ctx, tx, locking, inside); err != nil {
		return errors.Join(err, tx.Rollback())
	}
	return tx.Commit()
}

// writers returns the locks under which a deposit is made, redsync first.
func writers() []subject {
	return []subject{
		{"redsync", func(l *lab, target targets.Target, _ load) func() section {
			a, redis := l.account(target), must(url.Parse(stockRedis()))
			if *away > 0 {
				network := must(proxy.New(redis.Host))
				l.cleanup(network.Close)
				network.Latency(*away)
				redis.Host = network.Addr()
			}
			return func() section {
				db, locks := l.connect(a.Store).DB, redsync.New(redsyncpool.NewPool(l.goredis(redis.String())))
				return func(ctx context.Context, name string, inside func()) error {
					mutex := locks.NewMutex(name, redsync.WithTries(math.MaxInt))
					if err := mutex.LockContext(ctx); err != nil {
						return err
					}
					err := plainDeposit(ctx, db, "", inside)
					_, unlockErr := mutex.UnlockContext(ctx)
					return errors.Join(err, unlockErr)
				}
			}
		}},
		{"sqllock.DoTx", func(l *lab, target targets.Target, _ load) func() section {
			a := l.account(target)
			return func() section {
				db := l.connect(a.Store).DB
				locker := l.locker(sqllock.Table(db))
				return func(ctx context.Context, name string, inside func()) error {
					return locker.DoTx(ctx, db, name, func(ctx context.Context, tx *sql.Tx) error { return deposit(ctx, tx, "", inside) })
				}
			}
		}},
		{"SELECT FOR UPDATE", func(l *lab, target targets.Target, _ load) func() section {
			a := l.account(target)
			return func() section {
				db := l.connect(a.Store).DB
				return func(ctx context.Context, _ string, inside func()) error {
					return plainDeposit(ctx, db, " FOR UPDATE", inside)
				}
			}
		}},
	}
}
