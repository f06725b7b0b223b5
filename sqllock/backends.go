package sqllock

import (
	"database/sql"

	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/internal/advisory"
	"github.com/locks/locks/sqllock/internal/rowlock"
	"github.com/locks/locks/sqllock/internal/table"
)

// Table returns the driver that keeps locks in the table sqllock_locks of db,
// on Postgres, MySQL, MariaDB or SQLite. It needs the migrations, and has
// every feature. All its Lockers on one db share at most three connections.
func Table(db *sql.DB) driver.Driver { return table.For(db) }

const defaultMaxAdvisoryLocks = 1000

// Rows returns the backend that holds each lock as SELECT ... FOR UPDATE on a
// row of sqllock_rows, in a transaction of its own. It serves Postgres, also
// through a transaction pooler, MySQL and MariaDB, and needs the migrations.
//
// Each lock keeps a connection of db, though never its last. A crash frees the
// lock at once, and so does anything else that ends the connection, which the
// holder learns within 75 ms and a round trip. Locks are exclusive, and share
// their names with [LockTx] and [Table].
func Rows(db *sql.DB) driver.Driver { return rowlock.For(db) }

// Advisory returns the backend that holds locks with pg_try_advisory_lock on
// Postgres 14 or later, and with GET_LOCK on MySQL and MariaDB. It needs no
// migration, and refuses a Postgres pooler.
//
// All locks of db with one lease share a connection, which is never its last.
// A crash frees them at once, and so does anything else that ends the
// connection, which the holders learn as for [Rows]. Locks are
// exclusive, and share their names with [LockTx] under [WithAdvisory] alone.
func Advisory(db *sql.DB, opts ...AdvisoryOption) driver.Driver {
	config := advisory.Config{MaxLocks: defaultMaxAdvisoryLocks}
	for _, o := range opts {
		if o.apply != nil {
			o.apply(&config)
		}
	}
	return advisory.New(db, config)
}

// AdvisoryOption is an option of [Advisory].
type AdvisoryOption struct {
	apply func(*advisory.Config)
}

// MaxAdvisoryLocks sets how many locks the backend holds at once. Postgres keeps
// all locks of all clients in one table of a fixed size, and fails everyone's
// queries when that is full. The default is 1,000.
func MaxAdvisoryLocks(n int) AdvisoryOption {
	return AdvisoryOption{func(c *advisory.Config) { c.MaxLocks = n }}
}

// BehindSessionPooler vouches that the pooler before Postgres gives each client
// connection a session of its own, and resets it afterwards. If it does not,
// two clients can hold one lock. By default every pooler is refused, as its
// mode cannot be seen.
func BehindSessionPooler() AdvisoryOption {
	return AdvisoryOption{func(c *advisory.Config) { c.SessionPooler = true }}
}
