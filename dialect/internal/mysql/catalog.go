package mysql

import (
	"cmp"
	"context"
	"database/sql"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"

	"github.com/locks/locks/dialect/internal/catalog"
	"github.com/locks/locks/dialect/internal/stmt"
)

var exactBytes = regexp.MustCompile(`^varbinary\((\d+)\)$`)

const unseen = ", or hidden from this user (if so; grant the use of the sqllock_* tables, and EXECUTE on the procedures)"

var rules = &catalog.Rules{
	Types: map[catalog.Class]catalog.Type{
		catalog.Name:   {Want: "VARBINARY(512)", Fits: exactBytes},
		catalog.ID:     {Want: "VARBINARY(64)", Fits: exactBytes},
		catalog.Number: {Want: "BIGINT", Fits: regexp.MustCompile(`^bigint(?:\(\d+\))?$`)},
		catalog.Time:   {Want: "DATETIME(6)", Fits: regexp.MustCompile(`^datetime\(6\)(?: /\*.*)?$`)},
	},
	Traits: map[string]string{
		"kind":   "is not an ordinary table, but of the type {detail}; stop all holders, drop it and migrate again",
		"engine": "has the engine {detail}, and only InnoDB has the row locks that it needs; run ALTER TABLE {table} ENGINE = InnoDB",
		"guard": "lacks the unique index guard on exactly (position, version, id), which guards lock; stop all holders, and " +
			"run ALTER TABLE {table} ADD UNIQUE KEY guard (position, version, id), in place of any other of that name",
		"counter": "has no AUTO_INCREMENT, from which tokens come; run ALTER TABLE {table} MODIFY position BIGINT NOT NULL AUTO_INCREMENT",
	},
	KeyName:   "PRIMARY", // the statements force it
	AddKey:    "run ALTER TABLE {table} ADD PRIMARY KEY ({detail}), in place of any other",
	LockTable: catalog.OnServer,
	Parts: []string{
		"sqllock_sessions", "sqllock_rule_v1", "sqllock_draw_v1", "sqllock_enqueue_v1", "sqllock_look_v1", "sqllock_await_v1", "sqllock_release_v1", "sqllock_guard_v1",
		"sqllock_beat_v1", "sqllock_edit_v1", "sqllock_resume_v1", "sqllock_end_guards_v1", "sqllock_expire_v1", "sqllock_tidy_v1", "sqllock_tick_v1",
		"sqllock_create_row_v1",
	},
	NoPart: ", as after a dump without --routines" + unseen,
	Unseen: unseen,
}

// readCatalog describes the database {name}, and the settings of the session. It
// has no empty string, which EMPTY_STRING_IS_NULL would change. The database
// comes twice: in UTF-8, and as the connection's character set spells it. The
// settings of a cluster come from the table {variables}, since most servers lack them.
const readCatalog = `SELECT /*+ SET_VAR(group_concat_max_len = 1000000) */
	@@autocommit, @@sql_mode, @@sql_select_limit = 0, @@innodb_rollback_on_timeout, CONCAT(@@completion_type) = 'CHAIN',
	(SELECT LOWER(MIN(variable_name)) FROM {variables} WHERE LOWER(variable_name) = 'wsrep_on' AND variable_value = 'ON'
		OR LOWER(variable_name) = 'group_replication_single_primary_mode' AND variable_value = 'OFF'),
	` + mysqlClock + `, TIMESTAMPDIFF(MICROSECOND, NOW(6), SYSDATE(6)) NOT BETWEEN 0 AND 1000000,
	` + mysqlReadOnly + `,
	EXISTS (SELECT 1 FROM information_schema.routines WHERE routine_name = 'sqllock_enqueue_v1' AND routine_schema <> s.schema_name
		AND CONVERT(routine_schema USING utf8mb4) COLLATE utf8mb4_general_ci = CONVERT(s.schema_name USING utf8mb4) COLLATE utf8mb4_general_ci),
	HEX(CONVERT(s.schema_name USING utf8mb4)), s.schema_name, (SELECT GROUP_CONCAT(fact) FROM (
		SELECT JSON_ARRAY(table_name, _utf8mb4 'column', LOWER(column_name),
			CONCAT_WS(_utf8mb4 ' ', CONVERT(column_type USING utf8mb4), IF(extra LIKE '%on update%', _utf8mb4 'on update', NULL))) AS fact
		FROM information_schema.columns WHERE {own}
		UNION ALL SELECT JSON_ARRAY(LOWER(routine_name), _utf8mb4 'part', _utf8mb4 'x', _utf8mb4 'x')
		FROM information_schema.routines WHERE routine_schema = {name} AND routine_name LIKE 'sqllock%'
		UNION ALL SELECT JSON_ARRAY(table_name, _utf8mb4 'key', index_name, IF(sub_part IS NULL, LOWER(column_name), _utf8mb4 'a prefix'))
		FROM information_schema.statistics WHERE {own} AND non_unique = 0
		UNION ALL SELECT IF(table_type = 'BASE TABLE', JSON_ARRAY(table_name, _utf8mb4 'trait', _utf8mb4 'engine', engine), JSON_ARRAY(table_name, _utf8mb4 'trait', _utf8mb4 'kind', table_type))
		FROM information_schema.tables WHERE {own} AND (table_type <> 'BASE TABLE' OR engine <> 'InnoDB')
		UNION ALL SELECT JSON_ARRAY(table_name, IF(privileges LIKE '%insert%', _utf8mb4 'trait', _utf8mb4 'read only'),
			IF(extra LIKE '%auto_increment%', _utf8mb4 'guard', _utf8mb4 'counter'), _utf8mb4 'x')
		FROM information_schema.columns WHERE table_schema = {name} AND table_name = 'sqllock_locks' AND column_name = 'position'
			AND (privileges NOT LIKE '%insert%' OR extra NOT LIKE '%auto_increment%' OR NOT EXISTS (
				SELECT 1 FROM information_schema.statistics WHERE table_schema = {name} AND table_name = 'sqllock_locks' AND index_name = 'guard'
				HAVING GROUP_CONCAT(IF(non_unique = 0 AND sub_part IS NULL, LOWER(column_name), 'x') ORDER BY seq_in_index) = 'position,version,id'))
	) facts)
FROM (SELECT 1) one LEFT JOIN (SELECT schema_name FROM information_schema.schemata WHERE schema_name = {name} LIMIT 1) s ON TRUE LIMIT 1`

// clusters has the settings that show a cluster with several primaries.
var clusters = map[string]string{
	"wsrep_on":                              "a Galera cluster (wsrep_on) locks on one node only; keep the locks on a server with a single primary",
	"group_replication_single_primary_mode": "multi-primary group replication locks on one node only; turn group_replication_single_primary_mode on",
}

// read fills m with the answer to readCatalog.
func (m *Dialect) read(ctx context.Context, q stmt.Querier, schema string) error {
	name := "DATABASE()"
	if schema != "" {
		name = "_utf8mb4 " + mysqlText(schema)
	}
	query := strings.NewReplacer("{name}", name, "{own}", "table_schema = "+name+" AND table_name IN "+catalog.Names).Replace(readCatalog)
	if m.mariadb { // which has no hints
		query = "SET STATEMENT group_concat_max_len = 1000000 FOR " + strings.Replace(query, "{variables}", "information_schema.session_variables", 1)
	} else {
		query = onPrimary(strings.Replace(query, "{variables}", "performance_schema.session_variables", 1))
	}
	var (
		r                          catalog.Reading
		autocommit, noRows, adrift bool
		twin                       bool
		clock, later               int64
		mode, cluster              sql.NullString
		inHex, spelled, facts      sql.NullString
	)
	if err := q.QueryRow(ctx, query).Scan(&autocommit, &mode, &noRows, &m.rollsBack, &m.chains, &cluster, &clock, &adrift, &r.Replica, &twin, &inHex, &spelled, &facts); err != nil {
		return err
	}
	if adrift { // a slow query looks the same, but its clock moves on
		if err := q.QueryRow(ctx, onPrimary("SELECT "+mysqlClock+" LIMIT 1")).Scan(&later); err != nil {
			return err
		}
	}
	found, err := hex.DecodeString(inHex.String)
	if err != nil {
		return err
	}
	r.Schema, r.Exists, r.Quoted = cmp.Or(string(found), schema), inHex.Valid, quote(cmp.Or(spelled.String, schema))
	// In gbk or sjis, the second byte of a character can be that of a backtick, which quote would double.
	if spelled.Valid && strings.Count(spelled.String, "`") != strings.Count(r.Schema, "`") {
		return stmt.Refuse("the name of database %q cannot be quoted in the connection's character set; connect with charset=utf8mb4", r.Schema)
	}
	replicates, err := m.replicates(ctx, q)
	if err != nil {
		return err
	}
	if twin && !m.mariadb { // a session's cache of procedures ignores case and accents
		r.TableRefusal = stmt.Refuse("another database with sqllock's procedures has a name that differs from %q only in case or accents, "+
			"and MySQL would run the one's procedures for the other; keep the locks in a database with another name", r.Schema)
	}
	switch {
	case cluster.Valid:
		r.Refusal = stmt.Refuse("%s", clusters[cluster.String])
	case replicates && !r.Replica:
		r.Refusal = errReplicating
	case !autocommit:
		r.Refusal = errAutocommit
	case adrift && later == clock:
		r.Refusal = stmt.Refuse("the connection has set timestamp, which stops the clock by which leases run; give sqllock a pool without it")
	case noRows:
		r.Refusal = stmt.Refuse("the connection has sql_select_limit=0, which can hide a row from a statement; raise it")
	case slices.Contains(strings.Split(mode.String, ","), "EMPTY_STRING_IS_NULL"):
		r.Refusal = stmt.Refuse("sql_mode has EMPTY_STRING_IS_NULL, which changes what the statements mean; give sqllock a pool without that mode")
	case r.Schema == "":
		r.Refusal = stmt.Refuse("the connection has no database; name one in the DSN, or give one to sqllock as the schema")
	}
	m.View, err = catalog.NewView(rules, r, "["+facts.String+"]")
	return err
}
