package postgres

import (
	"context"
	"regexp"

	"github.com/locks/locks/dialect/internal/catalog"
	"github.com/locks/locks/dialect/internal/stmt"
)

var exactText = regexp.MustCompile(`^(?:text|character varying(?:\((\d+)\))?)$`)

var rules = &catalog.Rules{
	Types: map[catalog.Class]catalog.Type{
		catalog.Name:   {Want: `text COLLATE "C"`, Fits: exactText},
		catalog.ID:     {Want: "text", Fits: exactText},
		catalog.Number: {Want: "bigint", Fits: regexp.MustCompile(`^bigint$`)},
		catalog.Time:   {Want: "timestamptz", Fits: regexp.MustCompile(`^timestamp(?:\(6\))? with time zone$`)},
	},
	Traits: map[string]string{
		// The statements find a row again by its ctid, which is unique in one table only.
		"kind":           "is not an ordinary table, but a view, a foreign table or a partitioned one; stop all holders, drop it and migrate again",
		"children":       "has tables that inherit from it, which its key does not cover; run ALTER TABLE ... NO INHERIT {table} on each",
		catalog.Volatile: "is unlogged or temporary, so a crash or a failover would free every lock; run ALTER TABLE {table} SET LOGGED",
		"security":       "has row security, which can hide a holder from this user; run ALTER TABLE {table} DISABLE ROW LEVEL SECURITY",
		"rule":           "has the rule {detail}, which rewrites the statements that lock; drop the rule",
		"sequence":       "draws from a sequence that is cached, cycles or does not count up by one, so tokens could fall; run ALTER SEQUENCE {detail} CACHE 1 INCREMENT 1 NO CYCLE",
		"subscription":   "is a copy that the subscription {detail} fills, and its locks exclude nobody on the publisher; connect to the publisher, or disable the subscription",
	},
	AddKey:    "run ALTER TABLE {table} ADD PRIMARY KEY ({detail}), in place of any other or deferrable one",
	LockTable: catalog.OnServer,
	Parts: []string{
		"sqllock_tokens", "sqllock_rule_v1", "sqllock_begin_v1", "sqllock_raise_tokens_v1", "sqllock_enqueue_v1", "sqllock_look_v1", "sqllock_await_v1",
		"sqllock_release_v1", "sqllock_guard_v1", "sqllock_tick_v1", "sqllock_beat_v1", "sqllock_edit_v1", "sqllock_resume_v1", "sqllock_expire_v1", "sqllock_tidy_v1",
		"sqllock_lock_row_v1",
	},
	NoPart: ", or was made for another schema that has been renamed or copied",
}

// readCatalog describes the schema $1.
// A routine counts only if it is bound to that schema, or runs inside one that is.
// It needs no privilege, and takes no lock on the tables. Before Postgres 14 only
// a superuser may read pg_subscription.oid, so a subscription is found by its name.
const readCatalog = `
WITH chosen AS (
	SELECT $1::text AS name
), space AS (
	SELECT n.oid FROM pg_catalog.pg_namespace n, chosen WHERE n.nspname::text = chosen.name
), own AS (
	SELECT c.oid, c.relname::text AS name, c.relkind, c.relpersistence FROM pg_catalog.pg_class c
	WHERE c.relnamespace = (SELECT oid FROM space) AND c.relname IN ` + catalog.Names + ` AND c.relkind <> 'S'
), counter AS (
	SELECT s.* FROM pg_catalog.pg_class c JOIN pg_catalog.pg_sequence s ON s.seqrelid = c.oid
	WHERE c.relnamespace = (SELECT oid FROM space) AND c.relname = 'sqllock_tokens'
), facts (name, kind, item, detail) AS (
	SELECT own.name, 'column', a.attname::text,
		replace(format_type(a.atttypid, a.atttypmod), '"', '') || CASE WHEN NOT l.collisdeterministic THEN ' COLLATE ' || l.collname ELSE '' END
	FROM own JOIN pg_catalog.pg_attribute a ON a.attrelid = own.oid AND a.attnum > 0 AND NOT a.attisdropped
	LEFT JOIN pg_catalog.pg_collation l ON l.oid = a.attcollation
	UNION ALL SELECT own.name, 'key', i.indexrelid::regclass::text, a.attname::text
	FROM own JOIN pg_catalog.pg_index i ON i.indrelid = own.oid AND i.indisunique AND i.indisvalid AND i.indimmediate AND i.indpred IS NULL AND i.indexprs IS NULL
	JOIN pg_catalog.pg_attribute a ON a.attrelid = own.oid AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
	UNION ALL SELECT name, 'trait', 'kind', '' FROM own WHERE relkind <> 'r'
	UNION ALL SELECT name, 'trait', 'children', '' FROM own JOIN pg_catalog.pg_inherits h ON h.inhparent = own.oid WHERE relkind = 'r'
	UNION ALL SELECT name, 'trait', '` + catalog.Volatile + `', '' FROM own WHERE relpersistence <> 'p'
	UNION ALL SELECT name, 'trait', 'security', '' FROM own WHERE row_security_active(oid)
	UNION ALL SELECT name, 'trait', 'rule', r.rulename::text FROM own JOIN pg_catalog.pg_rewrite r ON r.ev_class = own.oid WHERE relkind = 'r'
	UNION ALL SELECT name, 'trait', 'subscription', s.subname::text FROM own JOIN pg_catalog.pg_subscription_rel r ON r.srrelid = own.oid
	JOIN pg_catalog.pg_stat_subscription named ON named.subid = r.srsubid
	JOIN pg_catalog.pg_subscription s ON s.subname = named.subname AND s.subenabled
		AND s.subdbid = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())
	UNION ALL SELECT 'sqllock_locks', 'trait', 'sequence', seqrelid::regclass::text FROM counter WHERE seqcache <> 1 OR seqincrement <> 1 OR seqcycle
	UNION ALL SELECT 'sqllock_tokens', 'part', '', '' FROM counter
	UNION ALL SELECT p.proname::text, 'part', '', '' FROM pg_catalog.pg_proc p, chosen
	WHERE p.proname >= 'sqllock_' AND p.proname < 'sqllockz' AND p.pronamespace = (SELECT oid FROM space) AND (
		p.proname IN ('sqllock_rule_v1', 'sqllock_begin_v1', 'sqllock_raise_tokens_v1') OR EXISTS (
			SELECT FROM unnest(p.proconfig) setting WHERE substring(setting FROM '^search_path=(.*), "?pg_temp"?$')
				IN (chosen.name, '"' || replace(chosen.name, '"', '""') || '"')))
)
SELECT current_setting('server_version_num')::int, pg_backend_pid(), current_setting('server_encoding'), current_setting('client_encoding'),
	current_setting('default_transaction_isolation') = 'read committed', name, EXISTS (SELECT FROM space),
	(SELECT coalesce(json_agg(ARRAY[name, kind, item, detail])::text, '[]') FROM facts)
FROM chosen`

// read fills p with the answer to readCatalog, and returns the session's process id.
func (p *Dialect) read(ctx context.Context, q stmt.Querier, schema string) (backend uint32, err error) {
	var (
		r                     catalog.Reading
		server, client, facts string
	)
	query, args := p.bind(readCatalog, schema)
	err = q.QueryRow(ctx, query, args...).Scan(&p.version, &backend, &server, &client, &p.readCommitted, &r.Schema, &r.Exists, &facts)
	if err != nil {
		return 0, err
	}
	r.Quoted = quote(r.Schema)
	r.TableRefusal = refuseEncoding(server, client)
	p.View, err = catalog.NewView(rules, r, facts)
	return backend, err
}

// refuseEncoding fails unless a name's bytes reach the table as they are.
// Postgres converts nothing to or from SQL_ASCII.
func refuseEncoding(server, client string) error {
	switch {
	case server != "UTF8" && server != "SQL_ASCII":
		return stmt.Refuse("the database has the encoding %s, which cannot keep every name; keep the locks in a database with ENCODING 'UTF8'", server)
	case client != "UTF8" && client != "SQL_ASCII":
		return stmt.Refuse("the connection has client_encoding %s, under which a name is another name than for other clients; set it to UTF8", client)
	}
	return nil
}
