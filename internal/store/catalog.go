package store

import (
	"context"
	"database/sql"
	"errors"
	"fmt"

	"github.com/locks/locks/sqllock/driver"
)

// Strategy is a way of locking, which rests on certain tables and settings.
type Strategy int

// The strategies.
const (
	LockTable Strategy = iota
	RowLocks
	AdvisoryLocks
)

// Catalog is what the server said about one schema when a Dialect was opened.
// Every Dialect is one. It does no I/O.
type Catalog interface {
	// SchemaName is the schema that every statement names; on MySQL, the database.
	SchemaName() string
	// Exists reports whether this user can see that schema.
	Exists() bool
	// Qualify writes that schema, quoted, wherever a statement says {schema}.
	Qualify(statement string) string
	// Has reports whether this user can see a table of sqllock there.
	Has(table string) bool
	// Check says why a strategy would not work or not be safe, and the repair.
	Check(s Strategy) error
	// Unsound says what is wrong with the server, the schema or any table that
	// is there, which a migration would not mend.
	Unsound() error
}

// Searcher is a Dialect whose sessions look for a table in several schemas.
type Searcher interface {
	// FirstSchema returns the schema in which the session creates tables, if
	// any, and whether that has a table of the version, or the session would
	// not find the Dialect's schema at all.
	FirstSchema(ctx context.Context, conn *sql.Conn) (name string, versioned bool, err error)
}

// ErrReplica can pass: after a failover, the next connection may reach the new primary.
var ErrReplica = fmt.Errorf("%w: it is read-only, and the locks of a replica exclude nobody on the primary; connect to the primary", driver.ErrUnavailable)

// ErrDenied marks a statement for which the user lacks a privilege.
var ErrDenied = errors.New("grant SELECT, INSERT, UPDATE and DELETE on the sqllock_* tables, the use of their schema, sequence and routines, and CREATE for migrations")

// ErrRoutineExists marks the creation of a routine that is already there.
var ErrRoutineExists = errors.New("the routine exists")
