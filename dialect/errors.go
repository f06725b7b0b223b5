package dialect

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// trouble is a kind of error that a server reports.
type trouble int

const (
	otherTrouble trouble = iota
	conflict
	missingTable
	denied
	readOnly
	goingAway
)

// Explain wraps an error of a SQL driver in the sentinel for its kind, and adds
// the way out where there is one. It keeps nil, and is safe to apply twice.
func Explain(err error) error {
	if err == nil || errors.Is(err, driver.ErrUnavailable) || errors.Is(err, driver.ErrNotMigrated) || errors.Is(err, driver.ErrLost) {
		return err
	}
	kind, fromServer := classify(err)
	switch {
	case kind == conflict:
		return fmt.Errorf("%w: %w: %w", driver.ErrUnavailable, store.ErrConflict, err)
	case kind == missingTable:
		return fmt.Errorf("a table of sqllock is missing (%w); %w", err, driver.ErrNotMigrated)
	case kind == denied && !errors.Is(err, errDenied):
		return fmt.Errorf("%w; %w", err, errDenied)
	case kind == readOnly:
		// After a failover, the next connection may reach the new primary.
		return fmt.Errorf("%w: it is read-only (%w); connect to the primary", driver.ErrUnavailable, err)
	case kind == goingAway, !fromServer && broken(err):
		return fmt.Errorf("%w: %w", driver.ErrUnavailable, err)
	}
	return err
}

var errDenied = errors.New("grant SELECT, INSERT and UPDATE on the sqllock_* tables, DELETE for the reaper, and CREATE for migrations")

func serverSaid(err error) bool {
	_, fromServer := classify(err)
	return fromServer
}

func hasSQLState(err error, state string) bool {
	var postgresErr interface{ SQLState() string }
	return errors.As(err, &postgresErr) && postgresErr.SQLState() == state
}

// broken reports whether err is about the connection rather than the statement.
func broken(err error) bool {
	for _, sign := range []error{
		sqldriver.ErrBadConn, sql.ErrConnDone, mysql.ErrInvalidConn, mysql.ErrBusyBuffer, pgconn.ErrConnClosed,
		io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, context.DeadlineExceeded, context.Canceled,
	} {
		if errors.Is(err, sign) {
			return true
		}
	}
	var netErr net.Error
	return errors.As(err, &netErr)
}

func classify(err error) (kind trouble, fromServer bool) {
	var (
		postgresErr interface{ SQLState() string } // of pgx and of lib/pq
		mysqlErr    *mysql.MySQLError
		sqliteErr   interface{ Code() int }
	)
	switch {
	case errors.As(err, &mysqlErr):
		return mysqlTroubles[mysqlErr.Number], true
	case errors.As(err, &postgresErr):
		state := postgresErr.SQLState()
		if strings.HasPrefix(state, "08") || strings.HasPrefix(state, "57") {
			return goingAway, true // connection exceptions and operator intervention
		}
		return postgresTroubles[state], true
	case errors.As(err, &sqliteErr):
		// SQLite has no code of its own for a missing table.
		if strings.Contains(err.Error(), "no such table: sqllock_") {
			return missingTable, true
		}
		return sqliteTroubles[sqliteErr.Code()&0xff], true
	}
	return otherTrouble, false
}

var postgresTroubles = map[string]trouble{
	"40001": conflict, "40P01": conflict, "55P03": conflict,
	"42P01": missingTable,
	"42501": denied,
	"25006": readOnly,
	"25P03": goingAway, // idle in a transaction for too long
	"53300": goingAway, // too many connections
}

var mysqlTroubles = map[uint16]trouble{
	1205: conflict, 1213: conflict, 3572: conflict,
	1020: conflict, // MariaDB's snapshot isolation
	1146: missingTable,
	1142: denied, 1143: denied,
	1290: readOnly, 1792: readOnly, 1836: readOnly,
	1040: goingAway, 1203: goingAway, 1226: goingAway, // too many connections
	1053: goingAway, 1317: goingAway, 1927: goingAway, 4031: goingAway, // shut down, killed or timed out
}

var sqliteTroubles = map[int]trouble{
	5: conflict, 6: conflict, // busy, locked
	9: goingAway, // interrupted
}
