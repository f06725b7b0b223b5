// Package steps is the lock table's side of a dialect, as far as the servers are
// alike: calling the routines, and reading the tables.
package steps

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// Caller is a server that has the routines.
type Caller interface {
	// Text and Document spell a string and a JSON document as literals.
	Text(s string) string
	Document(json []byte) string
	// Call runs the routine of a step in a transaction of its own, at READ
	// COMMITTED, and calls visit with each JSON array that it answers.
	Call(ctx context.Context, conn *sql.Conn, step string, args []string, visit func([]byte) error) error
	// CallGuard runs the guard's routine in tx.
	CallGuard(ctx context.Context, tx driver.Tx, rows []byte, release bool, tick store.Micros) (reply []byte, err error)
}

// Routines has the steps of [store.Table] that are a routine each.
type Routines struct{ Caller Caller }

// reply is an element of a routine's answer.
type reply struct {
	store.Answer
	I, Look          int // the place of its item, from 1
	Deleted, Waiters int
}

// keepSeparators undoes the one escape of encoding/json that a Postgres database in SQL_ASCII refuses.
var keepSeparators = strings.NewReplacer(`\\`, `\\`, `\u2028`, "\u2028", `\u2029`, "\u2029")

func encode[T any](items []T) []byte {
	if len(items) == 0 {
		return []byte("[]")
	}
	text, _ := json.Marshal(items) // strings and numbers always encode
	if bytes.Contains(text, []byte(`\u202`)) {
		return []byte(keepSeparators.Replace(string(text)))
	}
	return text
}

func decode(text []byte) (replies []reply, err error) {
	if len(text) == 0 {
		return nil, nil
	}
	if err := json.Unmarshal(text, &replies); err != nil {
		return nil, fmt.Errorf("reading the answer of a routine: %w", err)
	}
	return replies, nil
}

func number(n int64) string { return strconv.FormatInt(n, 10) }

func (r Routines) call(ctx context.Context, conn *sql.Conn, step string, args ...string) (all []reply, err error) {
	err = r.Caller.Call(ctx, conn, step, args, func(text []byte) error {
		replies, err := decode(text)
		all = append(all, replies...)
		return err
	})
	return all, err
}

func byItem(r reply) int { return r.I }
func byLook(r reply) int { return r.Look }

// answers sorts replies by the place of their item.
func answers(replies []reply, n int, place func(reply) int) []store.Answer {
	sorted := make([]store.Answer, n)
	for _, r := range replies {
		if i := place(r); i >= 1 && i <= n {
			sorted[i-1] = r.Answer
		}
	}
	return sorted
}

func only(replies []reply) reply {
	if len(replies) == 0 {
		return reply{}
	}
	return replies[0]
}

func (r Routines) Enqueue(ctx context.Context, conn *sql.Conn, heartbeat int64, how store.How, reqs []store.Request) ([]store.Answer, error) {
	replies, err := r.call(ctx, conn, "enqueue", number(heartbeat), "'"+string(how)+"'", r.Caller.Document(encode(reqs)))
	return answers(replies, len(reqs), byItem), err
}

func (r Routines) Look(ctx context.Context, conn *sql.Conn, heartbeat int64, rows []store.Ref) ([]store.Answer, error) {
	replies, err := r.call(ctx, conn, "look", number(heartbeat), r.Caller.Document(encode(rows)))
	return answers(replies, len(rows), byLook), err
}

func (r Routines) Await(ctx context.Context, conn *sql.Conn, heartbeat int64, row store.Ref, skip int, take bool) (a store.Answer, rang bool, err error) {
	replies, err := r.call(ctx, conn, "await", number(heartbeat), r.Caller.Text(row.Name), number(row.Position), number(row.First),
		strconv.Itoa(skip), strconv.FormatBool(take))
	return answers(replies, 1, byLook)[0], len(replies) > 1 && replies[1].Outcome == "rang", err
}

func (r Routines) Release(ctx context.Context, conn *sql.Conn, heartbeat int64, rel store.Release) (released, looked []store.Answer, err error) {
	why, looks := store.Released, "NULL"
	if rel.Forced {
		why = store.Forced
	}
	if len(rel.Looks) > 0 {
		looks = r.Caller.Document(encode(rel.Looks))
	}
	replies, err := r.call(ctx, conn, "release", number(heartbeat), "'"+string(why)+"'", strconv.FormatBool(rel.Orphans),
		r.Caller.Document(encode(rel.Rows)), number(rel.Bell), looks)
	return answers(replies, len(rel.Rows), byItem), answers(replies, len(rel.Looks), byLook), err
}

func (r Routines) Guard(ctx context.Context, tx driver.Tx, rows []store.Ref, release bool, tick store.Micros) (store.Answer, error) {
	text, err := r.Caller.CallGuard(ctx, tx, encode(rows), release, tick)
	replies, decodeErr := decode(text)
	return only(replies).Answer, cmp.Or(err, decodeErr)
}

func (r Routines) RecordTick(ctx context.Context, conn *sql.Conn, row store.Ref, tick store.Micros) (store.Answer, error) {
	replies, err := r.call(ctx, conn, "tick", r.Caller.Document(encode([]store.Ref{row})), number(tick))
	return only(replies).Answer, err
}

func (r Routines) Beat(ctx context.Context, conn *sql.Conn, heartbeat int64, life store.Micros, rows []store.Ref) ([]store.Answer, error) {
	replies, err := r.call(ctx, conn, "beat", number(heartbeat), number(life), r.Caller.Document(encode(rows)))
	return answers(replies, len(rows), byItem), err
}

func (r Routines) Edit(ctx context.Context, conn *sql.Conn, edits []store.Edit) ([]store.Answer, error) {
	replies, err := r.call(ctx, conn, "edit", r.Caller.Document(encode(edits)))
	return answers(replies, len(edits), byItem), err
}

func (r Routines) Resume(ctx context.Context, conn *sql.Conn, heartbeat int64, from string, req store.Request) (store.Answer, error) {
	text := r.Caller.Text
	replies, err := r.call(ctx, conn, "resume", number(heartbeat), text(req.Name), text(from), text(req.ID), text(req.Owner),
		number(int64(req.Mode)), number(req.Lease), strconv.FormatBool(req.Fixed))
	return only(replies).Answer, err
}

func (r Routines) Expire(ctx context.Context, conn *sql.Conn, names []string, report int64) (store.Expiry, error) {
	replies, err := r.call(ctx, conn, "expire", r.Caller.Document(encode(names)), number(report))
	e := store.Expiry{Deleted: only(replies).Deleted, Waiters: only(replies).Waiters, Guarded: map[string]store.Outcome{}}
	for _, reply := range replies {
		if reply.I >= 1 && reply.I <= len(names) && e.Guarded[names[reply.I-1]] != store.Denied {
			e.Guarded[names[reply.I-1]] = reply.Outcome
		}
	}
	return e, err
}

func (r Routines) Tidy(ctx context.Context, conn *sql.Conn, report int64, keep store.Micros) (deleted int, err error) {
	replies, err := r.call(ctx, conn, "tidy", number(report), number(keep))
	return only(replies).Deleted, err
}
