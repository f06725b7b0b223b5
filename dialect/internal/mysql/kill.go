package mysql

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
)

var _ store.Killer = (*Dialect)(nil)

// serverRun tells one run of one server from every other, since connection ids
// repeat after a restart. The upper bits of UUID_SHORT are the time of the start.
const serverRun = "CRC32(CONCAT(@@hostname, @@port, UUID_SHORT() >> 24))"

// Session implements store.Killer. It is asked once of each connection, so it also
// refuses one that has reached a replica, when the pool began on the primary. A
// Dialect that can take no lock may read there, but gives such a connection no session.
func (m *Dialect) Session(ctx context.Context, conn *sql.Conn) (s store.Session, err error) {
	if yes, err := m.replicates(ctx, stmt.Conn{Conn: conn}); err != nil || yes {
		if err == nil && m.Check(store.AdvisoryLocks) == nil {
			err = errReplicating
		}
		return s, err
	}
	err = conn.QueryRowContext(ctx, onPrimary("SELECT CONNECTION_ID(), "+serverRun+" LIMIT 1")).Scan(&s.ID, &s.Server)
	return s, err
}

// Kill needs no privilege, as the session is the same user's. It looks first,
// since a proxy may have lent that session to someone else.
func (*Dialect) Kill(ctx context.Context, conn *sql.Conn, s store.Session) error {
	running, err := stmt.Found(conn.QueryRowContext(ctx, onPrimary(fmt.Sprintf(`SELECT 1 FROM information_schema.processlist
		WHERE id = %d AND id <> CONNECTION_ID() AND LOCATE('sqllock', info) > 0 LIMIT 1`, s.ID))))
	if !running {
		return err
	}
	return stmt.ExecAll(ctx, conn, fmt.Sprintf("KILL QUERY IF(%s = %d, %d, 0)", serverRun, s.Server, s.ID))
}
