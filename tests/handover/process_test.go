package handover_test

import (
	"context"
	"database/sql"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/child"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/targets"
)

func TestWaiterStaysOutDuringAHandOver(t *testing.T) {
	each(t, resumers, func(t *testing.T, ctx context.Context, s targets.Store, name string) {
		l, o := s.Locker(t), order{Store: s, Name: name, Keep: check.LongLease}
		web := sender.Start(t, o)
		first := number(t, web)
		queued := waiter.Start(t, o)
		queued.Expect(t, "waiting")

		handle := handleOf(t, web)
		_, err := l.Acquire(ctx, name, sqllock.WithMaxWait(time.Second)) // in which the waiter asks again too
		check.Is(t, err, sqllock.ErrLocked)
		check.Equal(t, "the detached token", onlyHolder(ctx, t, l, name).Token, first)

		job, won := resuming(t, s, handle)
		check.Equal(t, "resumed", won, true)
		second := onlyHolder(ctx, t, l, name).Token
		rises(t, first, second)
		check.Equal(t, "lines of the waiter", len(queued.Lines), 0)

		job.Proceed()
		exits(t, job)
		rises(t, second, number(t, queued))
		exits(t, queued)
	})
}

func TestOneOfTwentyResumesWins(t *testing.T) {
	each(t, resumers, func(t *testing.T, ctx context.Context, s targets.Store, name string) {
		handle := detached(t, order{Store: s, Name: name, Keep: check.LongLease})
		var workers [4]*child.Process
		for i := range workers {
			workers[i] = worker.Start(t, order{Store: s, Handle: handle, Calls: 5})
		}
		for _, p := range workers {
			p.Expect(t, "ready")
		}
		for _, p := range workers {
			p.Proceed()
		}
		var winners int64
		for _, p := range workers {
			winners += number(t, p)
		}
		check.Equal(t, "winners", winners, 1)

		l := s.Locker(t)
		kit.Busy(ctx, t, l, name) // the losers have not released it
		for _, p := range workers {
			p.Proceed()
			exits(t, p)
		}
		kit.Free(ctx, t, l, name)
	})
}

// resumable is a driver that has Detach.
type resumable interface {
	driver.Driver
	driver.Resumer
}

// spy remembers the grant that was detached.
type spy struct {
	resumable
	kept driver.Grant
}

func (d *spy) Detach(ctx context.Context, g driver.Grant, keep time.Duration) error {
	d.kept = g
	return d.resumable.Detach(ctx, g, keep)
}

func spyOn(t *testing.T, s targets.Store) *spy {
	d, err := s.Open(t).Locks(s.Strategy)
	check.OK(t, err)
	return &spy{resumable: d.(resumable)}
}

func TestSendersGuardFailsAfterAHandOver(t *testing.T) {
	each(t, targets.SQL, func(t *testing.T, ctx context.Context, s targets.Store, name string) {
		db := s.DB(t)
		d := &spy{resumable: sqllock.Table(db).(resumable)}
		guarder := sqllock.Table(db).(driver.Guarder)
		l := targets.LockerOn(t, struct {
			*spy
			driver.Guarder
		}{d, guarder}, kit.LongLease)
		// A sender that was paused on its way into Guard has only the database to stop it.
		inDatabase := func() error {
			tx := check.Begin(t, db, sql.LevelDefault)
			defer func() { _ = tx.Rollback() }()
			return guarder.Guard(ctx, []driver.Grant{d.kept}, sqllock.AsTx(tx))
		}

		for i, mode := range []sqllock.Option{{}, sqllock.WithLimit(2)} {
			lock := kit.Free(ctx, t, l, fmt.Sprint(name, i), mode)
			handle, err := lock.Detach(ctx, check.LongLease)
			check.OK(t, err)
			check.Is(t, lock.InTx(ctx, db, nil, func(context.Context, *sql.Tx) error { return nil }), sqllock.ErrLost)
			check.OK(t, inDatabase())
			_, won := resuming(t, s, handle)
			check.Equal(t, "resumed", won, true)
			check.Is(t, inDatabase(), sqllock.ErrLost)
		}
	})
}

func TestUnresumedHandleFreesTheNameOnTime(t *testing.T) {
	kit.Slow(t)
	each(t, resumers, func(t *testing.T, ctx context.Context, s targets.Store, name string) {
		const keep = 2 * kit.Short
		l := s.Locker(t)
		// One lease would have ended sooner, and the other far later.
		for _, lease := range []time.Duration{keep * 3 / 4, check.LongLease} {
			web := sender.Start(t, order{Store: s, Name: name, Lease: lease, Keep: keep})
			number(t, web)
			start := time.Now()
			handle := handleOf(t, web)
			infos, err := l.Holders(ctx, name)
			check.OK(t, err)
			for _, info := range infos { // a slow machine may have missed it
				if left := info.ExpiresAt.Sub(info.ListedAt); left > keep+keep/100 {
					t.Errorf("a lock kept for %v has %v left", keep, left)
				}
			}

			lock := kit.Acquire(ctx, t, l, name)
			if took := time.Since(start); took < keep {
				t.Errorf("a lock kept for %v was free after %v", keep, took)
			}
			check.OK(t, lock.Release(ctx))
			_, err = l.Resume(ctx, handle)
			check.Is(t, err, sqllock.ErrLost)
		}
	})
}

func TestRevokeReachesADetachedLock(t *testing.T) {
	each(t, resumers, func(t *testing.T, ctx context.Context, s targets.Store, name string) {
		l, handle := s.Locker(t), detached(t, order{Store: s, Name: name, Keep: check.LongLease})
		check.OK(t, l.Revoke(ctx, name))
		_, won := resuming(t, s, handle)
		check.Equal(t, "resumed", won, false)
		check.Equal(t, "revoked", onlyHolder(ctx, t, l, name).Revoked, true)
		check.OK(t, l.ForceRelease(ctx, name))
		kit.Free(ctx, t, l, name)
	})
}

// handleWith makes a well-formed handle, as Detach does.
func handleWith(t *testing.T, name, id string, token int64) string {
	body, err := json.Marshal(struct {
		Name  string `json:"n"`
		ID    []byte `json:"i"`
		Token int64  `json:"t"`
	}{name, []byte(id), token})
	check.OK(t, err)
	return "sqllock1." + base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint32(body, crc32.ChecksumIEEE(body)))
}

func TestHandleIsASecret(t *testing.T) {
	each(t, resumers, func(t *testing.T, ctx context.Context, s targets.Store, name string) {
		var shown strings.Builder
		d, other := spyOn(t, s), s.Locker(t)
		l := targets.LockerOn(t, d, kit.LongLease, sqllock.WithLogger(slog.New(slog.NewTextHandler(&shown, nil))),
			sqllock.WithObserver(func(_ context.Context, e sqllock.Event) { fmt.Fprintf(&shown, "%+v", e) }))
		lock := kit.Free(ctx, t, l, name)
		handle, err := lock.Detach(ctx, check.LongLease)
		check.OK(t, err)
		info, secret := onlyHolder(ctx, t, other, name), d.kept.ID
		_, busy := l.TryAcquire(ctx, name)
		fmt.Fprintf(&shown, "%+v %+v %+v %v", info, lock, lock.Context(), busy)

		for _, id := range []string{info.Owner, info.Name, fmt.Sprint(info.Token), secret[:len(secret)-1], secret + " ", "%", "'"} {
			_, err := l.Resume(ctx, handleWith(t, name, id, info.Token))
			check.Is(t, err, sqllock.ErrLost)
			fmt.Fprint(&shown, err)
		}
		_, err = l.Resume(ctx, handleWith(t, name+"x", secret, info.Token))
		check.Is(t, err, sqllock.ErrLost)
		kit.Free(ctx, t, other, name+"x")

		// None of that has spent the handle.
		_, err = other.Resume(ctx, handle)
		check.OK(t, err)
		_, err = l.Resume(ctx, handle)
		check.Is(t, err, sqllock.ErrLost)
		check.OK(t, l.Close(ctx))
		if text := shown.String() + err.Error(); strings.Contains(text, secret[:16]) || strings.Contains(text, handle[len(handle)-16:]) {
			t.Errorf("the handle can be read from %s", text)
		}
	})
}
