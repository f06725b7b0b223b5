package worker

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/history"
)

// Tables are those that guarded transactions write to. A name that is to be
// guarded needs a row in accounts. A holder reads that row and writes it back,
// so only its lock keeps an update from being lost.
var Tables = []string{
	"CREATE TABLE accounts (name varchar(60) PRIMARY KEY, entries bigint, balance bigint)",
	"CREATE TABLE ledger (name varchar(60), token bigint, entry bigint, amount bigint, tick bigint)",
}

// querier is a pool or a transaction.
type querier interface {
	QueryRowContext(context.Context, string, ...any) *sql.Row
}

// bind puts values for the question marks of a statement, in the way that costs
// the client one round trip. The values are the harness's own.
func (c *Client) bind(statement string, values ...any) (string, []any) {
	for i, v := range values {
		text := fmt.Sprintf("'%v'", v)
		if c.Postgres {
			text = fmt.Sprint("$", i+1)
		}
		statement = strings.Replace(statement, "?", text, 1)
	}
	if !c.Postgres {
		return statement, nil
	}
	return statement, values
}

func (c *Client) exec(ctx context.Context, tx *sql.Tx, statement string, values ...any) error {
	statement, values = c.bind(statement, values...)
	_, err := tx.ExecContext(ctx, statement, values...)
	return err
}

// Read reads the name's account, outside any transaction.
func (h *Hold) Read(ctx context.Context) error { return h.ReadIn(ctx, h.call.client.DB) }

// ReadIn is Read in a transaction that began after the grant, or is guarded.
func (h *Hold) ReadIn(ctx context.Context, q querier) error {
	query, values := h.call.client.bind("SELECT entries, balance FROM accounts WHERE name = ?", h.name)
	err := q.QueryRowContext(ctx, query, values...).Scan(&h.entries, &h.balance)
	if err == nil && !h.call.client.StaleReads {
		h.say(history.Event{Kind: history.Saw, Entry: h.entries})
	}
	return err
}

// Pay adds 1 to the balance that was read. The ledger says afterwards whether
// that was committed.
func (h *Hold) Pay(ctx context.Context, tx *sql.Tx) error {
	if h.call.client.StaleReads {
		return transferOne(ctx, tx, 1, h)
	}
	return h.book(ctx, tx, 1, 0)
}

func (h *Hold) book(ctx context.Context, tx *sql.Tx, amount, tick int64) error {
	c := h.call.client
	if err := c.exec(ctx, tx, "UPDATE accounts SET entries = ?, balance = ? WHERE name = ?", h.entries+1, h.balance+amount, h.name); err != nil {
		return err
	}
	return c.exec(ctx, tx, "INSERT INTO ledger VALUES (?, ?, ?, ?, ?)", h.name, h.token, h.entries+1, amount, tick)
}

// transfer moves an amount from the first account to each of the others.
func transfer(ctx context.Context, tx *sql.Tx, amount int64, holds ...*Hold) error {
	for i, h := range holds {
		share := amount
		if i == 0 {
			share *= -int64(len(holds) - 1)
		}
		if err := transferOne(ctx, tx, share, h); err != nil {
			return err
		}
	}
	return nil
}

func transferOne(ctx context.Context, tx *sql.Tx, amount int64, h *Hold) error {
	if err := h.ReadIn(ctx, tx); err != nil {
		return err
	}
	return h.book(ctx, tx, amount, 0)
}

// committed records that the holders' writes are committed, if err is nil.
func committed(err error, holds ...*Hold) {
	for _, h := range holds {
		if err == nil && h.call.mode == history.Exclusive {
			h.say(history.Event{Kind: history.Committed, At: history.Now()})
		}
	}
}

// BeginEarly returns a transaction that has taken its snapshot. opts may be nil.
func (c *Client) BeginEarly(ctx context.Context, opts *sql.TxOptions) (*sql.Tx, error) {
	tx, err := c.DB.BeginTx(ctx, opts)
	if err != nil {
		return nil, err
	}
	// It reads no account, which SERIALIZABLE would lock on InnoDB.
	if err := tx.QueryRowContext(ctx, "SELECT count(*) FROM accounts WHERE name = ''").Scan(new(int)); err != nil {
		return nil, errors.Join(err, tx.Rollback())
	}
	return tx, nil
}

// PayTx pays by DoTx or, given a tick, by OnceTx, and records what the call said
// of its commit. last runs at the end of the transaction's work.
func (call *Call) PayTx(ctx context.Context, name string, tick time.Time, last func()) (err error) {
	var (
		c    = call.client
		h    *Hold
		paid bool
		due  int64
	)
	call.acquired = func(token int64) { h = call.Granted(name, token) }
	call.noteQueue()
	pay := func(ctx context.Context, tx *sql.Tx) error {
		paid = true
		if err := h.ReadIn(ctx, tx); err != nil {
			return err
		}
		defer last()
		return h.book(ctx, tx, 1, due)
	}
	if tick.IsZero() {
		err = c.Locker.DoTx(ctx, c.DB, name, pay, call.Options...)
	} else {
		due = tick.UnixMicro()
		_, err = c.Locker.OnceTx(ctx, c.DB, name, tick, pay, call.Options...)
	}
	switch {
	case h == nil:
		return c.Judge(err) // later errors may be the database's own
	case paid && err == nil:
		committed(err, h)
	case !errors.Is(err, sqllock.ErrCommitUnknown):
		h.say(history.Event{Kind: history.RolledBack, At: history.Now()})
	}
	return err
}
