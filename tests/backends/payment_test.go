package backends_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/proxy"
	"github.com/locks/locks/tests/internal/targets"
)

var (
	sqlServers = append(kit.Networked, targets.PostgresPQ, targets.PgBouncer)
	payday     = time.Date(2020, 1, 31, 0, 0, 0, 0, time.UTC)
)

const createPayments = "CREATE TABLE payments (name varchar(100))"

func pay(name string) func(context.Context, *sql.Tx) error {
	return func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO payments VALUES ('"+name+"')")
		return err
	}
}

func payments(t *testing.T, db *sql.DB, name string) int64 {
	t.Helper()
	return check.Number(t, db, "SELECT count(*) FROM payments WHERE name = '"+name+"'")
}

// direct keeps pgx from preparing the test's own statements, which PgBouncer cannot follow.
func direct(s targets.Store) targets.Store {
	if s.Target == targets.PgBouncer {
		return s.With("default_query_exec_mode", "exec")
	}
	return s
}

type paying struct {
	Store targets.Store
	Name  string
}

// payer says "ready". When it may proceed it calls OnceTx until that succeeds, and says "paid".
var payer = child.Define("payer", func(p paying) error {
	ctx := context.Background()
	l, db, err := connect(p.Store)
	if err == nil {
		_, err = l.OnceTx(ctx, db, "before "+p.Name, payday, pay("before"))
	}
	if err != nil {
		return err
	}
	fmt.Println("ready")
	child.Await()
	for range 3 {
		if _, err = l.OnceTx(ctx, db, p.Name, payday, pay(p.Name), kit.ShortLease); err == nil {
			fmt.Println("paid")
			break
		}
	}
	return err
})

func TestOnceTxPaysOnceWhereverItIsInterrupted(t *testing.T) {
	kit.Slow(t)
	kit.Each(t, sqlServers, func(t *testing.T, _ context.Context, s targets.Store) {
		s = direct(s)
		check.OK(t, s.Exec(createPayments))
		var (
			db, l = s.DB(t), s.Locker(t)
			names []string
			late  []*proxy.Held
		)
		for _, fault := range []string{"a kill before reply", "a kill with a late request", "a lost reply"} {
			for n, more := 1, true; more; n++ {
				name, requests := fmt.Sprint(fault, " ", n), 0
				proxied, network := s.Proxied(t)
				p := payer.Start(t, paying{proxied, name})
				p.Expect(t, "ready")
				hold := network.HoldReply
				if fault == "a kill with a late request" {
					hold = network.HoldRequest
				}
				held := hold(func([]byte) bool { requests++; return requests == n })
				names = append(names, name)
				p.Proceed()
				select {
				case line := <-p.Lines:
					check.Equal(t, name+": the payer's line", line, "paid")
					held.Deliver()
					if more = requests == n; !more && n <= 6 { // with more, it was a heartbeat that was held
						t.Errorf("an acquire, a read, a begin, a write, a guard and a commit took %d requests", requests)
					}
					continue
				case <-held.Caught:
				}
				if fault == "a lost reply" {
					held.Reset()
					p.Expect(t, "paid")
					check.Equal(t, name+": payments", payments(t, db, name), 1)
					continue
				}
				p.Signal(syscall.SIGKILL)
				p.Rest(t)
				if fault == "a kill before reply" {
					held.Reset()
				} else {
					late = append(late, held)
				}
			}
		}

		// Another process does what is left, while the last requests of the dead arrive.
		ctx, errs := check.Context(t), make(chan error, len(names))
		for _, name := range names {
			go func() {
				_, err := l.OnceTx(ctx, db, name, payday, pay(name))
				errs <- err
			}()
		}
		for _, held := range late {
			held.Deliver()
		}
		for range names {
			check.OK(t, <-errs)
		}
		for _, name := range names {
			check.Equal(t, name+": payments", payments(t, db, name), 1)
		}
	})
}

// commitFault is what becomes of a commit that the proxy has caught.
type commitFault struct {
	reply   bool // it has reached the server
	then    func(held *proxy.Held, network *proxy.Proxy, name string)
	settles bool // the caller must learn the outcome, if the commit is also the release
}

func TestDoTxNeverReportsACommitAsNotDone(t *testing.T) {
	kit.Slow(t)
	kit.Each(t, sqlServers, func(t *testing.T, ctx context.Context, s targets.Store) {
		s = direct(s)
		check.OK(t, s.Exec(createPayments))
		db, rival := s.DB(t), s.Locker(t)
		reset := func(held *proxy.Held, _ *proxy.Proxy, _ string) { held.Reset() }
		outage := func(_ *proxy.Held, network *proxy.Proxy, _ string) {
			network.Refuse(true)
			network.Reset()
		}
		for how, fault := range map[string]commitFault{
			"lost reply":                {true, reset, true},
			"lost request":              {false, reset, true},
			"lost reply in an outage":   {true, outage, false},
			"lost request in an outage": {false, outage, false},
			"request that arrives late": {false, func(held *proxy.Held, _ *proxy.Proxy, _ string) { held.HangUp() }, false},
			"lost reply and a new holder": {true, func(held *proxy.Held, _ *proxy.Proxy, name string) {
				check.OK(t, rival.ForceRelease(ctx, name))
				kit.Acquire(ctx, t, rival, name)
				held.Reset()
			}, true},
			"lost request and a new holder": {false, func(held *proxy.Held, network *proxy.Proxy, name string) {
				network.BlackHole(true)
				defer network.BlackHole(false)
				held.Reset()
				check.OK(t, rival.ForceRelease(ctx, name))
				kit.Acquire(ctx, t, rival, name)
			}, true},
		} {
			for _, level := range []sql.IsolationLevel{sql.LevelReadCommitted, sql.LevelRepeatableRead} {
				name := fmt.Sprint(how, " at ", level)
				proxied, network := s.Proxied(t)
				far, result, hold := proxied.DB(t), make(chan error, 1), network.HoldRequest
				if fault.reply {
					hold = network.HoldReply
				}
				held := hold(proxy.Commit)
				go func() {
					l := targets.LockerOn(t, sqllock.Table(far))
					result <- l.DoTx(ctx, far, name, pay(name), sqllock.WithTxOptions(sql.TxOptions{Isolation: level}))
				}()
				check.Receive(t, "the commit", held.Caught)
				fault.then(held, network, name)
				err := check.Receive(t, "the outcome", result)
				held.Deliver()
				if !fault.reply {
					check.Receive(t, "the fate of the commit", held.Answered)
				}
				network.Refuse(false)

				// Under one snapshot, Postgres releases only after the commit.
				releases := !s.IsPostgres() || level == sql.LevelReadCommitted
				switch paid := payments(t, db, name); {
				case errors.Is(err, sqllock.ErrCommitUnknown):
					if fault.settles && releases || errors.Is(err, sqllock.ErrUnavailable) || errors.Is(err, sqllock.ErrLost) {
						t.Errorf("%s: %v", name, err)
					}
				case (err == nil) != (paid == 1):
					t.Errorf("%s: there are %d payments, and the error is %v", name, paid, err)
				}
			}
		}
	})
}
