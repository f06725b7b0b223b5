package stmt

import (
	"errors"
	"fmt"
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

// Ignored is the refusal of a session in which a SET has had no effect.
func Ignored(setting string) error {
	return Refuse("the session does not keep its %s, which a proxy may have swallowed, and row and advisory locks rest on it; "+
		"connect directly, or use Table", setting)
}

// ErrOtherSession says that a connection is no longer the session that it was.
var ErrOtherSession = Refuse("the connection has moved to another session of the server, as it does behind a transaction pooler; use Table, Rows or LockTx")
