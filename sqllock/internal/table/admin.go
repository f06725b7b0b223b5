package table

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/queue"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// ask is do for a step that is safe to repeat.
func (t *Table) ask(ctx context.Context, fn step) error {
	return persist(ctx, func() error { return t.do(ctx, fn) })
}

// read is ask for a step that only reads, which a replica may answer.
func (t *Table) read(ctx context.Context, fn step) error {
	detect := func(ctx context.Context, conn *sql.Conn) (store.Dialect, error) {
		d, err := t.detect(ctx, conn)
		if errors.Is(err, store.ErrReplica) {
			return dialect.Inspect(ctx, t.db, conn, t.schema)
		}
		return d, err
	}
	return persist(ctx, func() error { return t.pool.Do(ctx, patience, detect, fn) })
}

func (t *Table) queues(ctx context.Context, names []string) (queues []queue.Queue, err error) {
	err = t.read(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		queues, err = d.Queues(ctx, conn, names)
		return err
	})
	return queues, err
}

func describe(infos []driver.Info, queues []queue.Queue) []driver.Info {
	for _, q := range queues {
		holders, _ := q.Describe()
		infos = append(infos, holders...)
	}
	return infos
}

// Holders implements driver.Inspector.
func (t *Table) Holders(ctx context.Context, names []string) ([]driver.Info, error) {
	queues, err := t.queues(ctx, names)
	return describe(nil, queues), err
}

// Queues implements driver.Queuer.
func (*Table) Queues() {}

// List implements driver.Inspector.
func (t *Table) List(ctx context.Context, prefix string) (infos []driver.Info, err error) {
	for from, more := prefix, true; more && err == nil; more = from != "" {
		err = t.read(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) error {
			queues, next, err := d.Page(ctx, conn, from, queue.End(prefix))
			if err == nil {
				infos, from = describe(infos, queues), next
			}
			return err
		})
	}
	return infos, err
}

// Revoke implements driver.Revoker.
func (t *Table) Revoke(ctx context.Context, name string, token int64) error {
	return t.takeAway(ctx, name, token, store.Revoked, func(ctx context.Context, conn *sql.Conn, d store.Dialect, rows []store.Ref) ([]store.Answer, error) {
		edits := make([]store.Edit, len(rows))
		for i, row := range rows {
			edits[i] = store.Edit{Ref: row, Action: store.Revoke}
		}
		return d.Edit(ctx, conn, edits)
	})
}

// ForceRelease implements driver.Revoker.
func (t *Table) ForceRelease(ctx context.Context, name string, token int64) error {
	return t.takeAway(ctx, name, token, store.Forced, func(ctx context.Context, conn *sql.Conn, d store.Dialect, rows []store.Ref) ([]store.Answer, error) {
		answers, _, err := d.Release(ctx, conn, t.heartbeat, store.Release{Rows: rows, Forced: true})
		return answers, err
	})
}

// takeAway acts on the rows that hold a name. It goes by their positions: a row
// that holds goes on holding, and keeps its position when it is resumed. A repeat
// of act finds the outcome made.
func (t *Table) takeAway(ctx context.Context, name string, token int64, made store.Outcome,
	act func(context.Context, *sql.Conn, store.Dialect, []store.Ref) ([]store.Answer, error),
) error {
	queues, err := t.queues(ctx, []string{name})
	var rows []store.Ref
	for _, q := range queues {
		holders, _ := q.Split()
		for _, h := range holders {
			if token == 0 || token == h.Token {
				rows = append(rows, store.Ref{Name: name, Position: h.Position, Token: token})
			}
		}
	}
	found := false
	for chunk := range slices.Chunk(rows, 4*batchSize) {
		if err != nil {
			break
		}
		err = t.ask(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) error {
			answers, err := act(ctx, conn, d, chunk)
			for _, a := range answers {
				if err == nil && a.Outcome == store.Locked {
					return errLocked
				}
				found = found || err == nil && (failure(a.Outcome) == nil || a.Outcome == store.Revoked || a.Outcome == made)
			}
			return err
		})
	}
	if err == nil && token != 0 && !found {
		return fmt.Errorf("%w: no holder has the token %d", driver.ErrLost, token)
	}
	return err
}

var errBehind = fmt.Errorf("%w: a read did not see the lock, and could lack the last tick; "+
	"if a proxy sends reads to a replica, route sqllock's user to the primary", driver.ErrUnavailable)

// LastTick implements driver.TickRecorder. Only a snapshot in which the grant is
// first has the tick of every earlier holder.
func (t *Table) LastTick(ctx context.Context, g driver.Grant) (last, now time.Time, err error) {
	var tick store.Tick
	err = t.ask(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
		if tick, err = d.LastTick(ctx, conn, g.Name); err != nil || tick.First == rowOf(g).Position {
			return err
		}
		a, err := d.RecordTick(ctx, conn, rowOf(g), 0) // records nothing, and asks the primary
		return cmp.Or(err, guardFailure(a.Outcome), errBehind)
	})
	return tick.Last, tick.Now, err
}

// RecordTick implements driver.TickRecorder.
func (t *Table) RecordTick(ctx context.Context, g driver.Grant, tick time.Time) error {
	return t.ask(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) error {
		a, err := d.RecordTick(ctx, conn, rowOf(g), tick.UnixMicro())
		if err != nil {
			return err
		}
		return guardFailure(a.Outcome)
	})
}
