package postgres

import (
	"cmp"
	"errors"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/locks/locks/dialect/internal/stmt"
)

// troubles has the codes of the manual's appendix "PostgreSQL Error Codes", and
// their classes, which are the first two characters. A code comes before its
// class. What is not here will fail in the same way again.
var troubles = map[string]stmt.Trouble{
	"40":    stmt.Conflict,  // rolled back: a deadlock, or a failure to serialize
	"40003": stmt.GoingAway, // but nobody knows whether it was
	"55P03": stmt.Conflict,  // a lock timeout

	"08":    stmt.GoingAway, // the connection, and all that PgBouncer reports
	"53":    stmt.GoingAway, // out of disk, memory or connections
	"55":    stmt.GoingAway, // not now, as with ALLOW_CONNECTIONS false
	"57":    stmt.GoingAway, // cancelled, timed out, starting or stopping
	"58":    stmt.GoingAway, // input and output
	"72":    stmt.GoingAway, // snapshot too old
	"F0":    stmt.GoingAway, // the configuration file
	"XX000": stmt.GoingAway, // an internal error, and much that Pgpool-II reports
	"25P03": stmt.GoingAway, // idle_in_transaction_session_timeout
	"25P04": stmt.GoingAway, // transaction_timeout
	"26000": stmt.GoingAway, // the session has lost a prepared statement,
	"42P05": stmt.GoingAway, // or has one that the driver does not know

	"25006": stmt.ReadOnly,
	"42501": stmt.Denied,
	"42P01": stmt.MissingTable,
	"3F000": stmt.MissingTable, // its schema
	"42883": stmt.MissingTable, // or a routine
	"42704": stmt.MissingTable, // as the type of a routine's variable
}

// Classify reports whether err came from Postgres, and its kind.
func Classify(err error) (kind stmt.Trouble, fromServer bool) {
	state := sqlState(err)
	if len(state) < 2 {
		return stmt.Other, false
	}
	return cmp.Or(troubles[state], troubles[state[:2]]), true
}

// sqlState returns the code of an error of pgx or lib/pq, or "".
func sqlState(err error) string {
	var server interface{ SQLState() string }
	if errors.As(err, &server) {
		return server.SQLState()
	}
	return ""
}

// routine returns the server's function that raised an error, which unlike the
// message is the same in every language. It is "" if the driver does not tell.
func routine(err error) string {
	var (
		ofPgx *pgconn.PgError
		ofPq  interface{ Get(field byte) string }
	)
	switch {
	case errors.As(err, &ofPgx):
		return ofPgx.Routine
	case errors.As(err, &ofPq):
		return ofPq.Get('R')
	}
	return ""
}
