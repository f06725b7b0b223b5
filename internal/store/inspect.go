package store

import (
	"context"
	"database/sql"
	"time"
)

// Inspector is what an operator needs of a Dialect. Every dialect is one. To
// learn whether a row is locked it may lock that row, for one statement.
type Inspector interface {
	// OpenGuards returns those of the requests that a transaction keeps locked.
	OpenGuards(ctx context.Context, conn *sql.Conn, requests []OpenGuard) ([]OpenGuard, error)
	// Blockers returns the locks of the server that bear on a name, under
	// every strategy. It may use a second connection of db. schemaGiven is as for [Sessions.Key].
	Blockers(ctx context.Context, db *sql.DB, conn *sql.Conn, name string, schemaGiven bool) ([]Blocker, error)
	// HeldRow looks at the first few thousand rows of sqllock_rows from a name
	// on. It returns one that is locked, or else where to go on from, or neither.
	HeldRow(ctx context.Context, conn *sql.Conn, from string) (held HeldRow, next string, err error)
	// ResetTick forgets the last tick of a name.
	ResetTick(ctx context.Context, conn *sql.Conn, name string) error
	// Size counts the rows of sqllock_locks, and estimates the bytes of all the tables.
	Size(ctx context.Context, conn *sql.Conn) (rows, bytes int64, err error)
}

// OpenGuard is a request that a guard may have locked.
type OpenGuard struct {
	Name     string
	Position int64
}

// HeldRow is a row lock that is held. It has no name if its row is not yet committed.
type HeldRow struct {
	Found bool
	Name  string
}

// BlockerKind says which lock of the server a Blocker is.
type BlockerKind string

// The kinds of Blocker.
const (
	ByGuard        BlockerKind = "guard"         // or any other transaction that has locked the name's row
	ByRowLock      BlockerKind = "row lock"      // of Rows or LockTx
	ByAdvisoryLock BlockerKind = "advisory lock" // of Advisory or LockTx
)

// Blocker is one lock of the server, and the sessions that have it.
type Blocker struct {
	Kind     BlockerKind
	Position int64 // of a guard's request
	Sessions []BlockerSession
	// Open is false if this user may not even look for the lock.
	Open bool
	// Unsure says that the server cannot tell which of the sessions it is.
	Unsure bool
	// Unknown says why sessions or their details are missing, and what to grant.
	Unknown string
}

// BlockerSession is a session that has or wants a Blocker. What the server does not show is zero.
type BlockerSession struct {
	ID                        int64
	User, Client, Application string
	State                     string
	Age                       time.Duration // of its transaction or, without one, of the session
	Waiting                   bool          // it waits for the lock, and does not have it
	End                       string        // the statement that ends it
}
