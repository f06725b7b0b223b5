package postgres

import (
	"cmp"
	"context"
	"fmt"

	"github.com/locks/locks/dialect/internal/stmt"
)

// onPath is the first schema of the array %s that has the tables, or the empty string.
const onPath = `coalesce((
	SELECT path.name::text FROM unnest(%s) WITH ORDINALITY AS path (name, position)
	JOIN pg_catalog.pg_namespace n ON n.nspname = path.name
	JOIN pg_catalog.pg_class c ON c.relnamespace = n.oid AND c.relname IN ('sqllock_locks', 'sqllock_rows') AND c.relpersistence <> 't'
	ORDER BY c.relname, path.position LIMIT 1), '')`

// searchPaths has the server itself resolve the login's path, and its "$user": it
// resets the role and the path, reads, and puts both back. OFFSET keeps the steps in order.
var searchPaths = fmt.Sprintf(`SELECT `+onPath+`, `+onPath+`, coalesce(session[1]::text, '') FROM (
	SELECT *, set_config('role', role, true), set_config('search_path', path, true) AS restored FROM (
		SELECT *, CASE WHEN set_config('role', NULL, true) || set_config('search_path', NULL, true) IS NOT NULL THEN current_schemas(false) END AS login
		FROM (SELECT current_setting('role') AS role, current_setting('search_path') AS path, current_schemas(false) AS session OFFSET 0) saved
	OFFSET 0) reset
OFFSET 0) restored`, "login", "session")

// Search chooses the schema of a caller who names none: that in which the login's
// own search path finds the tables, or else the session's. If neither does, it is
// the one where CREATE TABLE goes, which may be none.
func Search(ctx context.Context, q stmt.Querier, isPgx bool) (schema string, byLogin bool, err error) {
	var login, session, first string
	query, args := (&Dialect{pgx: isPgx}).bind(searchPaths)
	if err := q.QueryRow(ctx, query, args...).Scan(&login, &session, &first); err != nil {
		return "", false, err
	}
	if login != "" && session != "" && login != session {
		return "", false, stmt.Refuse("the login's search_path finds sqllock's tables in schema %q, but this session's finds others in %q; "+
			"name one with WithSchema, InSchema or --schema", login, session)
	}
	return cmp.Or(login, session, first), login != "", nil
}
