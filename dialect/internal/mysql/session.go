package mysql

import (
	"context"
	"database/sql"
	"fmt"
	"strings"
	"time"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
)

// mysqlReadOnly is asked because neither setting stops GET_LOCK, and read_only
// does not stop an administrator. A reader of Aurora has only the second.
const mysqlReadOnly = "(CONCAT(@@read_only) NOT IN ('0', 'OFF') OR CONCAT(@@innodb_read_only) NOT IN ('0', 'OFF'))"

// setting is a session variable and its new value, both constants or numbers.
type setting struct{ name, value string }

// idleFor is the idle timeout of a lease, which must be whole seconds.
func idleFor(lease time.Duration) setting {
	return setting{"wait_timeout", mysqlNumber(int64(lease / time.Second))}
}

// override is a session of the server whose settings are changed while it holds
// locks. The old values wait in user variables, which end as NULL, like those
// that were never set.
type override struct {
	conn     *sql.Conn
	settings []setting
	id       uint64 // of the session, from the first confirm
}

func (o *override) each(format, separator string) string {
	return strings.Join(stmt.Column(o.settings, func(s setting) string {
		return strings.NewReplacer("{name}", s.name, "{value}", s.value).Replace(format)
	}), separator)
}

func (o *override) set() string {
	return "SET " + o.each("@sqllock_{name} = @@SESSION.{name}, SESSION {name} = {value}", ", ")
}

func (o *override) restore() string {
	return "SET " + o.each("SESSION {name} = @sqllock_{name}, @sqllock_{name} = NULL", ", ")
}

// confirm returns the server's clock if the session is still the same one, is on
// a primary, and has its settings. A proxy may answer a SET itself, or connect
// anew in silence. LIMIT overrides sql_select_limit.
func (o *override) confirm(ctx context.Context) (now store.Micros, err error) {
	var (
		id       uint64
		readOnly bool
		ignored  sql.NullString
	)
	err = o.conn.QueryRowContext(ctx, onPrimary(fmt.Sprintf("SELECT %s, CONNECTION_ID(), %s, CASE %s END LIMIT 1",
		mysqlClock, mysqlReadOnly, o.each("WHEN @@SESSION.{name} <> {value} THEN '{name}'", " ")))).Scan(&now, &id, &readOnly, &ignored)
	switch {
	case err != nil:
		return 0, err
	case o.id != 0 && id != o.id:
		return 0, stmt.ErrOtherSession
	case readOnly:
		return 0, store.ErrReplica
	case ignored.Valid:
		return 0, stmt.Ignored(ignored.String)
	}
	o.id = id
	return now, nil
}
