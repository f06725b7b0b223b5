package setups_test

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"regexp"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

// splitter stands in for a proxy before MySQL. Its replica is a second session of
// the same server, which stays on the snapshot of the moment when it connected.
type splitter struct {
	source    sqldriver.Driver
	dsn       string
	toReplica func(query string) bool
}

type serverConn interface {
	sqldriver.Conn
	sqldriver.ExecerContext
	sqldriver.QueryerContext
	sqldriver.NamedValueChecker
}

type splitConn struct {
	serverConn
	replica   serverConn
	toReplica func(query string) bool
}

func (s splitter) Driver() sqldriver.Driver { return s.source }

func (s splitter) Connect(ctx context.Context) (sqldriver.Conn, error) {
	primary, err := s.source.Open(s.dsn)
	if err != nil {
		return nil, err
	}
	replica, err := s.source.Open(s.dsn)
	if err != nil {
		return nil, errors.Join(err, primary.Close())
	}
	c := splitConn{primary.(serverConn), replica.(serverConn), s.toReplica}
	if _, err := c.replica.ExecContext(ctx, "START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY", nil); err != nil {
		return nil, errors.Join(err, c.Close())
	}
	return c, nil
}

func (c splitConn) QueryContext(ctx context.Context, query string, args []sqldriver.NamedValue) (sqldriver.Rows, error) {
	if c.toReplica(query) {
		return c.replica.QueryContext(ctx, query, args)
	}
	return c.serverConn.QueryContext(ctx, query, args)
}

func (c splitConn) Close() error { return errors.Join(c.serverConn.Close(), c.replica.Close()) }

// split returns a pool of one connection, which sends to its replica the queries that match reads and not writes.
func split(ctx context.Context, t *testing.T, s targets.Store, reads, writes string) *sql.DB {
	isRead, isWrite := regexp.MustCompile(reads).MatchString, regexp.MustCompile(writes).MatchString
	db := sql.OpenDB(splitter{s.DB(t).Driver(), s.DSN(), func(query string) bool { return isRead(query) && !isWrite(query) }})
	t.Cleanup(func() { _ = db.Close() })
	db.SetMaxOpenConns(1)
	check.OK(t, db.PingContext(ctx))
	return db
}

// These are the two rules that guides to ProxySQL give.
func TestMySQLProxyThatGoesByTheFirstWord(t *testing.T) {
	kit.Each(t, kit.InnoDB, func(t *testing.T, ctx context.Context, s targets.Store) {
		var lockers []*sqllock.Locker
		for range 3 {
			lockers = append(lockers, targets.LockerOn(t, sqllock.Table(split(ctx, t, s, `^SELECT`, `FOR UPDATE$`))))
		}
		check.Equal(t, "runs for 20 ticks", runTicks(ctx, t, lockers, 20), 20)
		for _, l := range lockers[:2] {
			kit.Free(ctx, t, l, "n", sqllock.WithLimit(2))
		}
		kit.Busy(ctx, t, lockers[2], "n", sqllock.WithLimit(2))
		check.OK(t, lockers[2].ForceRelease(ctx, "n"))
		kit.Free(ctx, t, lockers[2], "n")
	})
}

// A proxy that parses statements knows a read in any spelling.
func TestMySQLProxyThatFindsEveryRead(t *testing.T) {
	kit.Each(t, kit.InnoDB, func(t *testing.T, ctx context.Context, s targets.Store) {
		behind := targets.LockerOn(t, sqllock.Table(split(ctx, t, s, `^\(*SELECT`, `FOR UPDATE|IN SHARE MODE|_LOCK\(`)), kit.ShortLease)
		tick := time.Now()
		ran, err := s.Locker(t).Once(ctx, "job", tick, nothing)
		check.OK(t, err)
		check.Equal(t, "the first ran", ran, true)
		check.OK(t, behind.Do(ctx, "job", nothing))
		ran, err = behind.Once(ctx, "job", tick, nothing)
		check.Equal(t, "the second ran", ran, false)
		check.OK(t, err) // on a new connection, whose replica has caught up
	})
}

// runTicks has each Locker try each tick, and counts the runs.
func runTicks(ctx context.Context, t *testing.T, lockers []*sqllock.Locker, ticks int) (runs int) {
	start := time.Now()
	for tick := range ticks {
		for _, l := range lockers {
			_, err := l.Once(ctx, "job", start.Add(time.Duration(tick)*time.Second), func(context.Context, *sqllock.Lock) error {
				runs++
				return nil
			})
			check.OK(t, err)
		}
	}
	return runs
}
