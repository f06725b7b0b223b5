// Package postgres holds the statements and error codes of Postgres.
package postgres

import (
	"context"
	"database/sql"
	sqldriver "database/sql/driver"
	"fmt"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/dialect/internal/catalog"
	"github.com/locks/locks/dialect/internal/steps"
	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/sqllock/driver"
)

// Dialect sends each statement in one round trip that leaves nothing in the
// session, unless it has seen that the session is its own.
type Dialect struct {
	catalog.View
	steps.Routines
	steps.Reader
	version int  // server_version_num
	pgx     bool // the SQL driver is pgx, perhaps wrapped
	direct  bool // pgx's connection is within reach, and is a session of the server
	// readCommitted says that READ COMMITTED is the default of the sessions.
	readCommitted bool
}

func (*Dialect) Name() string { return "postgres" }

// Interrupt is for lib/pq, which only asks the server to cancel, and then waits
// for an answer. Its Close may run beside a statement, and ends that wait.
func (p *Dialect) Interrupt(ctx context.Context, conn *sql.Conn) (stop func() bool) {
	disarm := func() bool { return true }
	if !p.pgx {
		_ = conn.Raw(func(raw any) error {
			disarm = sqlconn.CloseAfter(ctx, raw.(sqldriver.Conn))
			return nil
		})
	}
	return func() bool { return disarm() && ctx.Err() == nil }
}

// onPrimary keeps Pgpool-II from sending a query to a standby. It must be the
// first bytes. bind, script and each put it there.
const onPrimary = "/*NO LOAD BALANCE*/ "

func (p *Dialect) text(statement string) string {
	return onPrimary + p.Qualify(strings.TrimPrefix(statement, onPrimary))
}

// bind readies a statement for the driver, with the schema where it says
// {schema}. Each argument is a string, an int64 or a slice of either, and the
// statement casts it.
func (p *Dialect) bind(query string, args ...any) (string, []any) {
	switch {
	case p.direct:
		return p.text(query), args
	case p.pgx:
		return p.text(query), append([]any{pgx.QueryExecModeExec}, args...)
	}
	// lib/pq prepares and executes in two round trips, between which a pooler
	// may hand the session to another client. Without arguments it needs one.
	return p.script(query, args...), nil
}

// script writes the schema and the arguments into statements that are to travel
// together. The schema goes first, since an argument may say {schema}.
func (p *Dialect) script(statements string, args ...any) string {
	pairs := make([]string, 0, 2*len(args))
	for i := len(args); i > 0; i-- { // $10 must be matched before $1
		pairs = append(pairs, "$"+strconv.Itoa(i), postgresLiteral(args[i-1]))
	}
	return strings.NewReplacer(pairs...).Replace(p.text(statements))
}

// quote spells an identifier. All but plain characters are escaped, so that no
// driver takes a part of it for a placeholder, and no encoding changes it.
func quote(name string) string {
	var b strings.Builder
	for _, r := range name {
		if r == '_' || r == '-' || r >= '0' && r <= '9' || r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' {
			b.WriteRune(r)
		} else {
			fmt.Fprintf(&b, `\+%06X`, r)
		}
	}
	if b.String() == name {
		return `"` + name + `"`
	}
	return `U&"` + b.String() + `"`
}

// An E string means the same whatever standard_conforming_strings is.
var postgresEscapes = strings.NewReplacer(`\`, `\\`, `'`, `''`)

func postgresLiteral[T any](value T) string {
	switch v := any(value).(type) {
	case string:
		return "E'" + postgresEscapes.Replace(v) + "'"
	case int64:
		return "(" + strconv.FormatInt(v, 10) + ")"
	case []string:
		return "ARRAY[" + strings.Join(stmt.Column(v, postgresLiteral), ",") + "]"
	case []int64:
		return "ARRAY[" + strings.Join(stmt.Column(v, postgresLiteral), ",") + "]"
	}
	panic("dialect: no Postgres literal for this type")
}

func (p *Dialect) queryRow(ctx context.Context, conn *sql.Conn, query string, args ...any) driver.Row {
	query, args = p.bind(query, args...)
	return conn.QueryRowContext(ctx, query, args...)
}
