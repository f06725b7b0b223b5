package sqlite

import (
	"cmp"
	"context"
	"database/sql"
	"math"
	"time"

	"github.com/locks/locks/internal/queue"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// This file has the steps of the lock table, as the routines of the other
// servers do. The file's write lock is the mutex of every name.

const until = "max(l.expires_at, ifnull(h.beat_at + l.lease, 0))"

const requests = "main.sqllock_locks l LEFT JOIN main.sqllock_heartbeats h ON h.id = l.heartbeat"

// own is the row that a store.Ref names.
type own struct {
	position, token, until, heartbeat int64
	mode                              queue.Mode
	state                             store.State
	ended                             store.Outcome
}

// find returns the row or, if there is none, why.
func (t *step) find(r store.Ref) (o own, lost store.Outcome) {
	query, key := "l.position = ?2", r.Position
	if key == 0 {
		query = "l.position > ?2"
	}
	if t.scan(`SELECT l.position, l.token, `+until+`, ifnull(l.heartbeat, 0), l.mode, l.state, ifnull(l.ended, '') FROM `+requests+`
		WHERE l.name = ?1 AND `+query+` AND iif(?3 <> '', l.id = ?3, ?4 IN (0, l.token))`,
		args{r.Name, key, r.ID, r.Token}, &o.position, &o.token, &o.until, &o.heartbeat, &o.mode, &o.state, &o.ended) {
		return o, ""
	}
	lost = store.Gone
	t.scan("SELECT reason FROM main.sqllock_endings WHERE name = ?1 AND token = ?2", args{r.Name, r.Token}, &lost)
	return o, lost
}

// rule applies the rule to a request at a position. A reader passes over readers
// by the index of the other rows.
func (t *step) rule(name string, mode queue.Mode, position int64) store.Answer {
	counts := "true"
	if mode == queue.Shared {
		counts = "l.mode <> -1"
	}
	a := store.Answer{Outcome: store.Holds}
	var holds bool
	t.scan(`SELECT count(*) = 0 OR count(*) < ?3 AND min(mode) > 0, ifnull(min(position), 0), count(*), ifnull(min(iif(state <> 'waiting', owner, NULL)), ''), ifnull(min(until) - ?4, 0)
		FROM (SELECT l.position, l.mode, l.state, l.owner, `+until+` AS until FROM `+requests+`
			WHERE l.name = ?1 AND l.position < ?2 AND `+counts+` ORDER BY l.position LIMIT max(?3, 1))`,
		args{name, position, int(mode), t.now}, &holds, &a.First, &a.Ahead, &a.Owner, &a.Left)
	if !holds {
		a.Outcome = store.Waits
	}
	return a
}

// draw returns the next token, which is behind neither the clock nor the rows of the name.
func (t *step) draw(name string) (token int64) {
	t.scan("SELECT max(position, token) + 1 FROM main.sqllock_locks WHERE name = ?1 ORDER BY position DESC LIMIT 1", args{name}, &token)
	t.scan("INSERT INTO main.sqllock_tokens (id, token) VALUES (1, ?1) ON CONFLICT DO UPDATE SET token = max(token + 1, ?1) RETURNING token", args{max(t.now, token)}, &token)
	return token
}

func (s *Dialect) Enqueue(ctx context.Context, conn *sql.Conn, heartbeat int64, how store.How, reqs []store.Request) ([]store.Answer, error) {
	answers := make([]store.Answer, len(reqs))
	return answers, s.transact(ctx, conn, writing, func(t *step) {
		setWaits := false
		for i := 0; how == store.All && !setWaits && i < len(reqs); i++ {
			a := t.rule(reqs[i].Name, reqs[i].Mode, math.MaxInt64)
			if setWaits = a.Outcome != store.Holds; setWaits && reqs[i].State == "" {
				a.Outcome = store.Busy
				answers[i] = a
				return
			}
		}
		for i, r := range reqs {
			a := &answers[i]
			*a = t.rule(r.Name, r.Mode, math.MaxInt64)
			state, lease, renewed := store.Granted, r.Lease, !r.Fixed
			if a.Outcome == store.Waits || setWaits {
				state, lease, renewed = r.State, min(r.Lease, store.MaxBrief.Microseconds()), true
			}
			if state == "" {
				a.Outcome = store.Busy
				continue
			}
			a.Position = t.draw(r.Name)
			t.exec(`INSERT INTO main.sqllock_locks (name, position, id, owner, mode, token, state, since, expires_at, heartbeat, lease)
				VALUES (?1, ?2, ?3, ?4, ?5, ?2, ?6, ?7, ?7 + ?8, iif(?9, ?10, NULL), ?8)`,
				r.Name, a.Position, r.ID, r.Owner, int(r.Mode), string(state), t.now, lease, renewed, heartbeat)
			if how == store.Any {
				return
			}
		}
	})
}

func (t *step) look(heartbeat int64, rows []store.Ref) []store.Answer {
	answers := make([]store.Answer, len(rows))
	for i, r := range rows {
		answers[i].Outcome = store.Gone
		if o, lost := t.find(r); lost == "" && o.heartbeat == heartbeat && o.ended == "" {
			answers[i] = t.rule(r.Name, o.mode, o.position)
			answers[i].Token = o.token
		}
	}
	return answers
}

func (s *Dialect) Look(ctx context.Context, conn *sql.Conn, heartbeat int64, rows []store.Ref) (answers []store.Answer, err error) {
	err = s.transact(ctx, conn, reading, func(t *step) { answers = t.look(heartbeat, rows) })
	return answers, err
}

const recordEnding = `INSERT OR IGNORE INTO main.sqllock_endings (name, token, owner, since, ended_at, reason, report)
	SELECT name, token, owner, since, ?3, ?4, ?5 FROM main.sqllock_locks WHERE name = ?1 AND position = ?2`

const deleteRow = "DELETE FROM main.sqllock_locks WHERE name = ?1 AND position = ?2"

func (s *Dialect) Release(ctx context.Context, conn *sql.Conn, heartbeat int64, rel store.Release) (released, looked []store.Answer, err error) {
	released = make([]store.Answer, len(rel.Rows))
	err = s.transact(ctx, conn, writing, func(t *step) {
		for i, r := range rel.Rows {
			o, lost := t.find(r)
			if released[i].Outcome = lost; lost != "" || rel.Orphans && o.heartbeat != heartbeat {
				continue
			}
			if o.ended == store.Revoked {
				released[i].Outcome = store.Revoked
			}
			if rel.Forced {
				t.exec(recordEnding, r.Name, o.position, t.now, string(store.Forced), 0)
			} else if o.ended == store.Revoked {
				t.exec(recordEnding, r.Name, o.position, t.now, string(store.Revoked), 0)
			}
			t.exec(deleteRow, r.Name, o.position)
		}
		looked = t.look(heartbeat, rel.Looks)
	})
	return released, looked, err
}

// Guard is a write, which keeps every other step out until tx ends, and which
// fails if the snapshot of tx is not the latest.
func (*Dialect) Guard(ctx context.Context, tx driver.Tx, rows []store.Ref, release bool, tick store.Micros) (a store.Answer, err error) {
	for _, r := range rows {
		n, err := tx.Exec(ctx, `UPDATE main.sqllock_locks SET state = state WHERE name = ?1 AND position = ?2 AND id = ?3
			AND (ended IS NULL OR ended = 'revoked' AND NOT ?4)`, r.Name, r.Position, r.ID, release)
		if err == nil && n == 0 {
			err = tx.QueryRow(ctx, `SELECT coalesce((SELECT reason FROM main.sqllock_endings WHERE name = ?1 AND token = ?2),
				(SELECT ended FROM main.sqllock_locks WHERE name = ?1 AND position = ?3), 'gone')`, r.Name, r.Token, r.Position).Scan(&a.Outcome)
		}
		if err != nil || n == 0 {
			return a, err
		}
	}
	if tick != 0 {
		_, err = tx.Exec(ctx, "INSERT INTO main.sqllock_ticks (name, tick) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET tick = max(tick, ?2)", rows[0].Name, tick)
	}
	if release && err == nil {
		a.Outcome = store.Done
		_, err = tx.Exec(ctx, deleteRow, rows[0].Name, rows[0].Position)
	}
	return a, err
}

func (s *Dialect) RecordTick(ctx context.Context, conn *sql.Conn, row store.Ref, tick store.Micros) (a store.Answer, err error) {
	err = s.transact(ctx, conn, writing, func(t *step) { a, t.err = s.Guard(t.ctx, t, []store.Ref{row}, false, tick) })
	return a, err
}

func (s *Dialect) Beat(ctx context.Context, conn *sql.Conn, heartbeat int64, life store.Micros, rows []store.Ref) ([]store.Answer, error) {
	answers := make([]store.Answer, len(rows))
	return answers, s.transact(ctx, conn, writing, func(t *step) {
		t.exec(`INSERT INTO main.sqllock_heartbeats (id, beat_at, expires_at) VALUES (?1, ?2, ?2 + ?3)
			ON CONFLICT DO UPDATE SET beat_at = max(beat_at, ?2), expires_at = max(expires_at, ?2 + ?3)`, heartbeat, t.now, life)
		for i, r := range rows {
			o, lost := t.find(r)
			answers[i].Outcome = cmp.Or(lost, o.ended)
		}
	})
}

func (s *Dialect) Edit(ctx context.Context, conn *sql.Conn, edits []store.Edit) ([]store.Answer, error) {
	answers := make([]store.Answer, len(edits))
	return answers, s.transact(ctx, conn, writing, func(t *step) {
		for i, e := range edits {
			o, lost := t.find(e.Ref)
			switch answers[i].Token = o.token; {
			case lost != "":
				answers[i].Outcome = lost
			case o.ended != "" && e.Action != store.Revoke && (o.ended != store.Released || e.Action != store.Keep):
				answers[i].Outcome = o.ended
			case o.until < t.now:
				answers[i].Outcome = store.Expired
			default:
				answers[i].Outcome = store.Done
				t.exec(`UPDATE main.sqllock_locks SET state = iif(?6, 'granted', state), lease = iif(?6, ?4, lease),
					since = iif(?6 AND state <> 'granted', ?5, since), under = iif(?3 = 'under', ?7, iif(?6, NULL, under)),
					expires_at = iif(?3 IN ('keep', 'detach'), ?5 + ?4, max(expires_at, ?5 + ?4)),
					heartbeat = iif(?3 IN ('fix', 'keep', 'detach'), NULL, heartbeat),
					ended = CASE ?3 WHEN 'keep' THEN 'released' WHEN 'revoke' THEN 'revoked' END
					WHERE name = ?1 AND position = ?2`,
					e.Name, o.position, string(e.Action), e.Span, t.now, e.Action == store.Confirm || e.Action == store.Fix, e.Under)
			}
		}
	})
}

func (s *Dialect) Resume(ctx context.Context, conn *sql.Conn, heartbeat int64, from string, req store.Request) (a store.Answer, err error) {
	err = s.transact(ctx, conn, writing, func(t *step) {
		o, lost := t.find(store.Ref{Name: req.Name, ID: req.ID})
		repeated := lost == ""
		if !repeated {
			o, lost = t.find(store.Ref{Name: req.Name, ID: from})
		}
		if a.Outcome = store.Gone; lost != "" || o.ended != "" || o.mode != req.Mode || o.until <= t.now {
			return
		}
		if !repeated {
			o.token, o.until = t.draw(req.Name), 0
			for behind := o.position; t.scan("SELECT position FROM main.sqllock_locks WHERE name = ?1 AND position > ?2 AND state <> 'granted' ORDER BY position",
				args{req.Name, behind}, &behind); {
				t.exec("UPDATE main.sqllock_locks SET token = ?3 WHERE name = ?1 AND position = ?2", req.Name, behind, t.draw(req.Name))
			}
		}
		t.exec(`UPDATE main.sqllock_locks SET id = ?3, owner = ?4, token = ?5, since = ?6, lease = ?7, expires_at = max(?8, ?6 + ?7), heartbeat = iif(?9, NULL, ?10)
			WHERE name = ?1 AND position = ?2`, req.Name, o.position, req.ID, req.Owner, o.token, t.now, req.Lease, o.until, req.Fixed, heartbeat)
		a = store.Answer{Outcome: store.Holds, Position: o.position, Token: o.token}
	})
	return a, err
}

func (s *Dialect) Expire(ctx context.Context, conn *sql.Conn, names []string, report int64) (e store.Expiry, err error) {
	err = s.transact(ctx, conn, writing, func(t *step) {
		var (
			o    own
			held bool
		)
		for _, name := range names {
			// From the back, so that each row is judged with those that were ahead of it.
			for o.position = math.MaxInt64; t.scan(`SELECT l.position, `+until+`, ifnull(l.ended, 'expired'), l.state = 'granted' OR l.state = 'eager'
					AND NOT EXISTS (SELECT 1 FROM main.sqllock_locks WHERE name = ?1 AND position < l.position)
				FROM `+requests+` WHERE l.name = ?1 AND l.position < ?2 AND `+until+` < ?3 ORDER BY l.position DESC`,
				args{name, o.position, t.now}, &o.position, &o.until, &o.ended, &held); e.Deleted++ {
				if !held {
					e.Waiters++
				} else if o.ended != store.Released {
					t.exec(recordEnding, name, o.position, o.until, string(o.ended), report)
				}
				t.exec(deleteRow, name, o.position)
			}
		}
	})
	return e, err
}

func (s *Dialect) Tidy(ctx context.Context, conn *sql.Conn, report int64, keep store.Micros) (deleted int, err error) {
	err = s.transact(ctx, conn, writing, func(t *step) {
		const page = "(name, token) IN (SELECT name, token FROM main.sqllock_endings WHERE "
		deleted = t.exec("DELETE FROM main.sqllock_endings WHERE "+page+"report <> 0 AND ended_at < ?1 LIMIT 1000)", t.now-keep) +
			t.exec("DELETE FROM main.sqllock_heartbeats WHERE expires_at < ?1", t.now-time.Minute.Microseconds())
		t.exec("UPDATE main.sqllock_endings SET report = ?1 WHERE "+page+"report = 0 LIMIT 1000)", report)
	})
	return deleted, err
}
