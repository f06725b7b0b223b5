package table_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// guarder is a Lock or a Set.
type guarder interface {
	Guard(context.Context, *sql.Tx) error
	Release(context.Context) error
}

// A transaction reads any row. A holder then changes a balance, and the name passes on in some way.
func TestGuardNeverPassesASnapshotThatLacksAnEarlierHoldersWrite(t *testing.T) {
	kit.Each(t, append(kit.Networked, targets.PgBouncerPQ), func(t *testing.T, ctx context.Context, s targets.Store) {
		db, a, b := s.DB(t), s.Locker(t, kit.LongLease), s.Locker(t, kit.LongLease)
		check.OK(t, s.Exec("CREATE TABLE other (n int)", "CREATE TABLE account (balance int)", "INSERT INTO account VALUES (0)"))

		// Each way returns the earlier holder, and what makes b the next.
		type way = func(name string) (*sqllock.Lock, func() guarder)
		passOn := func(lock *sqllock.Lock, next <-chan *sqllock.Lock) (*sqllock.Lock, func() guarder) {
			return lock, func() guarder {
				check.OK(t, lock.Release(ctx))
				return kit.Granted(t, next)
			}
		}
		ways := map[string]way{
			"going round": func(name string) (*sqllock.Lock, func() guarder) { return passOn(goingRound(ctx, t, a, b, name)) },
			"going round, once renewed": func(name string) (*sqllock.Lock, func() guarder) {
				lock, pass := passOn(goingRound(ctx, t, a, b, name))
				return lock, func() guarder {
					next := pass()
					check.Eventually(t, "the renewal", func() bool { return left(ctx, t, a, name) > check.LongLease/2 })
					return next
				}
			},
			"set": func(name string) (*sqllock.Lock, func() guarder) {
				lock := kit.Free(ctx, t, a, name)
				return lock, func() guarder {
					check.OK(t, lock.Release(ctx))
					set, err := b.AcquireAll(ctx, []string{"another", name})
					check.OK(t, err)
					return set
				}
			},
			"resume": func(name string) (*sqllock.Lock, func() guarder) {
				lock := kit.Free(ctx, t, a, name)
				return lock, func() guarder {
					handle, err := lock.Detach(ctx, check.LongLease)
					check.OK(t, err)
					next, err := b.Resume(ctx, handle)
					check.OK(t, err)
					return next
				}
			},
		}
		for kind, mode := range modes {
			ways[kind+" that waited"] = func(name string) (*sqllock.Lock, func() guarder) { return passOn(waitBehind(ctx, t, a, b, name, mode)) }
			ways[kind+" at once"] = func(name string) (*sqllock.Lock, func() guarder) {
				lock := kit.Free(ctx, t, a, name)
				return lock, func() guarder {
					check.OK(t, lock.Release(ctx))
					return kit.Free(ctx, t, b, name, mode)
				}
			}
		}

		balance := 0
		for how, way := range ways {
			for _, level := range kit.Levels {
				name := fmt.Sprint(how, " at ", level)
				earlier, pass := way(name)
				tx := check.Begin(t, db, level)
				check.OK(t, tx.QueryRow("SELECT count(*) FROM other").Scan(new(int)))
				check.OK(t, earlier.InTx(ctx, db, nil, func(_ context.Context, tx *sql.Tx) error {
					_, err := tx.Exec("UPDATE account SET balance = balance + 1")
					return err
				}))
				balance++

				lock := pass()
				if err := lock.Guard(ctx, tx); err != nil {
					if !errors.Is(err, sqllock.ErrUnavailable) || errors.Is(err, sqllock.ErrLost) || level == sql.LevelReadCommitted {
						t.Errorf("%s: %v", name, err)
					}
					check.OK(t, tx.Rollback())
					tx = check.Begin(t, db, level)
					check.OK(t, lock.Guard(ctx, tx))
				}
				var seen int
				check.OK(t, tx.QueryRow("SELECT balance FROM account").Scan(&seen))
				check.Equal(t, name+": the balance", seen, balance)
				check.OK(t, tx.Commit())
				check.OK(t, lock.Release(ctx))
			}
		}
	})
}

func TestEverythingGoesOnBesideAnOpenGuard(t *testing.T) {
	for _, level := range kit.Levels {
		t.Run(level.String(), func(t *testing.T) {
			kit.Each(t, kit.Networked, func(t *testing.T, ctx context.Context, s targets.Store) {
				db, a, b := s.DB(t), s.Locker(t, kit.LongLease), s.Locker(t, kit.LongLease)
				open := func(t *testing.T, lock *sqllock.Lock) *sql.Tx {
					tx := check.Begin(t, db, level)
					check.OK(t, lock.Guard(ctx, tx))
					return tx
				}
				for _, end := range []string{"release", "revoke", "force", "detach"} {
					for _, how := range []string{"at once", "waited", "going round"} {
						name := end + " " + how
						t.Run(name, func(t *testing.T) {
							var lock *sqllock.Lock
							switch how {
							case "at once":
								lock = kit.Free(ctx, t, a, name, sqllock.WithoutRenewal())
							case "waited":
								earlier, next := waitBehind(ctx, t, b, a, name, sqllock.WithoutRenewal())
								check.OK(t, earlier.Release(ctx))
								lock = kit.Granted(t, next)
							default:
								earlier, next := goingRound(ctx, t, b, a, name)
								check.OK(t, earlier.Release(ctx))
								lock = kit.Granted(t, next)
							}
							first, second := open(t, lock), open(t, lock)
							// At that level InnoDB locks whatever it reads, here the row and the gap
							// before it. Edits then wait for the transaction, and the lock is kept.
							if how == "going round" && level == sql.LevelSerializable && !s.IsPostgres() {
								if end == "release" {
									_, err := b.Acquire(ctx, name, sqllock.WithMaxWait(4*time.Second))
									check.Is(t, err, sqllock.ErrLocked)
								}
								check.OK(t, errors.Join(first.Commit(), second.Commit(), lock.Release(ctx)))
								return
							}
							if how != "going round" {
								check.OK(t, lock.Extend(ctx, time.Hour))
								check.Equal(t, "it is extended", left(ctx, t, b, name) > check.LongLease, true)
							}
							check.Eventually(t, "the full lease", func() bool { return lock.Err() != nil || left(ctx, t, b, name) > check.LongLease/2 })
							successor := kit.Pending(ctx, t, b, name)
							kit.Queued(ctx, t, a, name, 1)

							switch end {
							case "release":
								check.OK(t, lock.Release(ctx))
							case "revoke":
								check.OK(t, b.Revoke(ctx, name))
								check.Is(t, lock.Release(ctx), sqllock.ErrRevoked)
							case "force":
								check.OK(t, b.ForceRelease(ctx, name))
								check.Is(t, lock.Release(ctx), sqllock.ErrForcedOut)
							case "detach":
								_, err := lock.Detach(ctx, 100*time.Millisecond)
								check.OK(t, err)
							}
							for _, tx := range []*sql.Tx{first, second} {
								for _, neighbour := range []string{name[:len(name)-1], name + " "} {
									check.OK(t, kit.Free(ctx, t, b, neighbour).Release(ctx))
								}
								_, err := a.Acquire(ctx, name, sqllock.WithMaxWait(100*time.Millisecond))
								check.Is(t, err, sqllock.ErrLocked)
								check.Equal(t, "grants beside the guard", len(successor), 0)
								check.OK(t, tx.Commit())
							}
							check.OK(t, kit.Granted(t, successor).Release(ctx))
						})
					}
				}
			})
		})
	}
}
