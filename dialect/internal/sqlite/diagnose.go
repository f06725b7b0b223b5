package sqlite

import (
	"context"
	"database/sql"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/doctor"
	"github.com/locks/locks/sqllock/driver"
)

func (s *Dialect) Diagnose(ctx context.Context, conn *sql.Conn) ([]doctor.Finding, error) {
	var synchronous int
	err := s.Query(ctx, conn, "PRAGMA synchronous", func(row driver.Row) error { return row.Scan(&synchronous) })
	return []doctor.Finding{
		doctor.New(doctor.OK, "version", "SQLite %s, which locks on this host only", s.version),
		stmt.Judge("durability", synchronous >= 2, "a grant is flushed before it is returned", doctor.Warn, "a power cut can lose a tick; set synchronous to FULL"),
	}, err
}
