package stmt

import (
	"errors"
	"fmt"

	"github.com/locks/locks/internal/store"
)

// Trouble is a kind of error that a server reports.
type Trouble int

// The kinds of error, by what the caller can do.
const (
	Other         Trouble = iota // cannot work, and the server's message says why
	Conflict                     // busy: it was rolled back, and the connection is sound
	GoingAway                    // try again on another connection; it may have been done
	ReadOnly                     // the same, once there is a primary
	MissingTable                 // cannot work without a migration
	Denied                       // cannot work without a grant
	StatementLog                 // cannot work with binlog_format=STATEMENT
	RoutineExists                // it has been created before
)

// Refuse is the error for a set-up that cannot work.
func Refuse(format string, args ...any) error {
	return fmt.Errorf("%w: %s", errors.ErrUnsupported, fmt.Sprintf(format, args...))
}

var (
	// ErrOtherSession says that a connection is no longer the session that it was.
	ErrOtherSession = Refuse("the connection has moved to another session of the server, as it does behind a transaction pooler; use Table, Rows or LockTx")
	// ErrReplica says that the server is not the primary, for now.
	ErrReplica = store.ErrReplica
)
