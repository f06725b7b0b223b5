package store

import (
	"context"
	"database/sql"
	"time"

	"github.com/locks/locks/internal/queue"
	"github.com/locks/locks/sqllock/driver"
)

// Micros is a time on the server's clock, in microseconds since the Unix
// epoch, or a span of that clock.
type Micros = int64

// MaxBrief is the longest lease of a request that has not been granted.
const MaxBrief = 3 * time.Second

// Table has a method for each step of the lock table's protocol, which the
// routines in package migrations describe. Each but Guard is a transaction of
// its own, and waits for no guard. After an error other than [ErrConflict] it
// may have taken effect. Answers are in the order of the items.
type Table interface {
	// Enqueue adds requests. It may leave those of All and Any without an answer.
	Enqueue(ctx context.Context, conn *sql.Conn, heartbeat int64, how How, reqs []Request) ([]Answer, error)
	// Look applies the rule to waiting requests. It may leave one without an
	// answer if the row at its First still keeps it waiting.
	Look(ctx context.Context, conn *sql.Conn, heartbeat int64, rows []Ref) ([]Answer, error)
	// Release deletes rows, and then looks. A row without an answer was deleted.
	Release(ctx context.Context, conn *sql.Conn, heartbeat int64, r Release) (released, looked []Answer, err error)
	// Guard keeps the rows ahead until tx ends. It answers for the first that
	// fails, or Done if the commit will release the one row, or not at all.
	Guard(ctx context.Context, tx driver.Tx, rows []Ref, release bool, tick Micros) (Answer, error)
	// Beat renews a heartbeat, whose longest lease is life, and answers for the rows that are lost.
	Beat(ctx context.Context, conn *sql.Conn, heartbeat int64, life Micros, rows []Ref) ([]Answer, error)
	// Edit changes rows that are alive.
	Edit(ctx context.Context, conn *sql.Conn, edits []Edit) ([]Answer, error)
	// Resume gives the row with the id from to req. It answers Holds, Locked or Gone.
	Resume(ctx context.Context, conn *sql.Conn, heartbeat int64, from string, req Request) (Answer, error)
	// Expire deletes the dead rows of the names, and gives their endings the report.
	Expire(ctx context.Context, conn *sql.Conn, names []string, report int64) (Expiry, error)
	// Tidy gives the report to a page of the endings that have none, and deletes a
	// page each of reported endings older than keep, and of dead heartbeats.
	Tidy(ctx context.Context, conn *sql.Conn, report int64, keep Micros) (deleted int, err error)
	// RecordTick is a Guard with a tick, in a transaction of its own.
	RecordTick(ctx context.Context, conn *sql.Conn, row Ref, tick Micros) (Answer, error)

	Reader
}

// Bell is a Table whose server lets a waiter block until the request ahead is
// released. A bell decides nothing.
type Bell interface {
	// Chain is how many waiters may block one behind the other. It is 0 if this
	// pool's connections are not sessions of the server.
	Chain() int
	// Await blocks for up to a second on the bell of a row ahead, skip rows further
	// on than the nearest, and then looks. With take, conn first takes the row's own
	// bell, and has it until a Release drops it. After an error, conn must be closed.
	Await(ctx context.Context, conn *sql.Conn, heartbeat int64, row Ref, skip int, take bool) (a Answer, rang bool, err error)
}

// Reader reads the tables with plain queries, which lock nothing.
type Reader interface {
	// Queues describes those of the names, which are sorted, that have a row.
	Queues(ctx context.Context, conn *sql.Conn, names []string) ([]queue.Queue, error)
	// Page is Queues for the first few thousand rows with from <= name < to. next
	// is where to go on from, or "" at the end.
	Page(ctx context.Context, conn *sql.Conn, from, to string) (queues []queue.Queue, next string, err error)
	// Dead returns the first few hundred names from one on that have a dead row.
	Dead(ctx context.Context, conn *sql.Conn, from string) (names []string, next string, err error)
	// Renewed returns the rows that a heartbeat renews. It reads the whole table.
	Renewed(ctx context.Context, conn *sql.Conn, heartbeat int64) ([]Ref, error)
	// Neighbours returns the nearest names with a row up to low and above high.
	Neighbours(ctx context.Context, conn *sql.Conn, low, high string) (below, above string, err error)
	// LastTick reads the record of Once.
	LastTick(ctx context.Context, conn *sql.Conn, name string) (Tick, error)
	// FirstTick returns the first name that has a tick, or "".
	FirstTick(ctx context.Context, conn *sql.Conn) (name string, err error)
	// Endings returns the latest endings, of one name or of "" for all, newest first.
	Endings(ctx context.Context, conn *sql.Conn, name string, limit int) ([]Ending, error)
	// Reported returns the endings that have a report.
	Reported(ctx context.Context, conn *sql.Conn, report int64) ([]Ending, error)
}

// Ending is a hold that ended without a clean release.
type Ending struct {
	Name, Owner    string
	Token          int64
	Since, EndedAt time.Time
	Reason         Outcome // Expired, Revoked or Forced
}

// Tick is the record of Once for a name, from one snapshot.
type Tick struct {
	Last  time.Time // zero if there is none
	Now   time.Time // the server's clock
	First int64     // the position of the name's first request, or zero
}
