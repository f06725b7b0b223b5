package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
)

var _ store.Sessions = (*Dialect)(nil)

// RefusePooler has nothing to go by. Exchange notices a change of session.
func (*Dialect) RefusePooler(context.Context, *sql.Conn) error { return nil }

// Key implements store.Sessions. GET_LOCK spans the server, so the database counts
// whether it was given or not.
func (m *Dialect) Key(name string, _ bool) store.Key {
	return store.Key{Scope: store.AdvisoryKey(m.SchemaName()), ID: store.AdvisoryKey(name)}
}

type mysqlAdvisory struct {
	override
	lease time.Duration
}

func (m *Dialect) BeginAdvisory(ctx context.Context, conn *sql.Conn, lease time.Duration) (store.AdvisorySession, error) {
	lease = stmt.RoundUp(lease, time.Second)
	a := &mysqlAdvisory{override{conn: conn, settings: []setting{idleFor(lease)}}, lease}
	if err := stmt.ExecAll(ctx, conn, a.set()); err != nil {
		return nil, err
	}
	_, err := a.confirm(ctx)
	return a, err
}

func (a *mysqlAdvisory) Lease() time.Duration { return a.lease }

// Exchange names each lock in lower-case hex, which is short enough for MySQL
// and does not depend on whether case counts. A GET_LOCK that is interrupted
// returns NULL, and with it the whole answer. A server that has become a replica
// fails every exchange, since its locks exclude nobody on the new primary.
func (a *mysqlAdvisory) Exchange(ctx context.Context, free, take []store.Key) (done []bool, now store.Micros, err error) {
	var query strings.Builder
	query.WriteString("SELECT CONCAT(''")
	for _, key := range free {
		fmt.Fprintf(&query, ", IFNULL(RELEASE_LOCK('sqllock:%016x:%016x'), 0)", uint64(key.Scope), uint64(key.ID))
	}
	for _, key := range take {
		fmt.Fprintf(&query, ", GET_LOCK('sqllock:%016x:%016x', 0)", uint64(key.Scope), uint64(key.ID))
	}
	fmt.Fprintf(&query, "), %s FROM DUAL WHERE CONNECTION_ID() = %d LIMIT 1", mysqlReadOnly, a.id)
	var readOnly bool
	done, err = stmt.ScanDone(a.conn.QueryRowContext(ctx, onPrimary(query.String())), len(free)+len(take), &readOnly)
	switch {
	case readOnly:
		return nil, 0, store.ErrReplica
	case err == nil && slices.Contains(done[len(free):], true):
		// A statement's clock is that of its start, so this takes another one.
		now, err = a.confirm(ctx)
	}
	return done, now, err
}

func (a *mysqlAdvisory) End(ctx context.Context) error { return stmt.ExecAll(ctx, a.conn, a.restore()) }
