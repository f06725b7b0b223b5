package dialect

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/locks/locks/dialect/internal/mysql"
	"github.com/locks/locks/dialect/internal/postgres"
	"github.com/locks/locks/dialect/internal/sqlite"
	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// Explain wraps an error of a SQL driver in the sentinel for its kind, and adds
// the way out where there is one. It keeps nil, and is safe to apply twice.
func Explain(err error) error {
	if err == nil || errors.Is(err, driver.ErrUnavailable) || errors.Is(err, driver.ErrNotMigrated) || errors.Is(err, driver.ErrLost) ||
		errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	kind, fromServer := classify(err)
	switch {
	case kind == stmt.Conflict:
		return fmt.Errorf("%w: %w: %w", driver.ErrUnavailable, store.ErrConflict, err)
	case kind == stmt.MissingTable:
		return fmt.Errorf("a table or a routine of sqllock is missing (%w); %w", err, driver.ErrNotMigrated)
	case kind == stmt.Denied && !errors.Is(err, store.ErrDenied):
		return fmt.Errorf("%w; %w", err, store.ErrDenied)
	case kind == stmt.ReadOnly:
		// After a failover, the next connection may reach the new primary.
		return fmt.Errorf("%w: the server, the session or the transaction is read-only (%w); "+
			"connect to the primary, and leave the read-only options off", driver.ErrUnavailable, err)
	case kind == stmt.StatementLog:
		return fmt.Errorf("%w: binlog_format is STATEMENT, which cannot log a write under READ COMMITTED (%w); set it to ROW or MIXED", errors.ErrUnsupported, err)
	case kind == stmt.RoutineExists:
		return fmt.Errorf("%w: %w", store.ErrRoutineExists, err)
	case kind == stmt.GoingAway, !fromServer && broken(err):
		return fmt.Errorf("%w: %w", driver.ErrUnavailable, err)
	}
	return err
}

// broken reports whether err is about the connection rather than the statement.
func broken(err error) bool {
	for _, sign := range []error{
		sqldriver.ErrBadConn, sql.ErrConnDone, mysqldriver.ErrInvalidConn, mysqldriver.ErrBusyBuffer, pgconn.ErrConnClosed,
		pgconn.ErrReadOnlyConnection, pgconn.ErrStandbyConnection, // no host is the primary yet
		io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, context.DeadlineExceeded, context.Canceled,
	} {
		if errors.Is(err, sign) {
			return true
		}
	}
	var netErr net.Error
	return errors.As(err, &netErr)
}

func classify(err error) (kind stmt.Trouble, fromServer bool) {
	for _, classify := range []func(error) (stmt.Trouble, bool){mysql.Classify, postgres.Classify, sqlite.Classify} {
		if kind, ok := classify(err); ok {
			return kind, true
		}
	}
	return stmt.Other, false
}
