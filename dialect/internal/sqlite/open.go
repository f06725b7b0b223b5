package sqlite

import (
	"context"
	"fmt"
	"regexp"

	"github.com/locks/locks/dialect/internal/catalog"
	"github.com/locks/locks/dialect/internal/stmt"
)

var (
	// Under another affinity "1" and "01" are one name, or 9 is above 10.
	textAffinity    = catalog.Type{Want: "TEXT", Fits: regexp.MustCompile(`(?i)char|clob|text`)}
	integerAffinity = catalog.Type{Want: "INTEGER", Fits: regexp.MustCompile(`(?i)int`)}
)

var rules = &catalog.Rules{
	Types: map[catalog.Class]catalog.Type{catalog.Name: textAffinity, catalog.ID: textAffinity, catalog.Number: integerAffinity, catalog.Time: integerAffinity},
	Traits: map[string]string{
		"kind": "is not an ordinary table, but a {detail}; stop all holders, drop it and migrate again",
	},
	AddKey:    "run CREATE UNIQUE INDEX sqllock_key ON sqllock_locks ({detail}) with each column COLLATE BINARY, in place of any other",
	LockTable: catalog.InFile,
	Parts:     []string{"sqllock_tokens"},
}

const readCatalog = `WITH own AS (SELECT name, type FROM main.sqlite_master WHERE name IN ` + catalog.Names + `)
SELECT json_group_array(json_array(name, kind, item, detail)) FROM (
	SELECT own.name, 'column' AS kind, lower(c.name) AS item, c.type AS detail FROM own, pragma_table_info(own.name, 'main') c
	UNION ALL SELECT own.name, 'key', 'rowid', lower(c.name) FROM own, pragma_table_info(own.name, 'main') c
	WHERE c.pk AND NOT EXISTS (SELECT 1 FROM pragma_index_list(own.name, 'main') WHERE origin = 'pk')
	UNION ALL SELECT own.name, 'key', i.name, iif(upper(c.coll) = 'BINARY', lower(c.name), 'another collation')
	FROM own, pragma_index_list(own.name, 'main') i, pragma_index_xinfo(i.name, 'main') c WHERE i."unique" AND NOT i.partial AND c.key
	UNION ALL SELECT name, 'trait', 'kind', type FROM own WHERE type = 'view')`

// Open reads the catalog of the main database. version is sqlite_version().
func Open(ctx context.Context, q stmt.Querier, version, schema string) (*Dialect, error) {
	var major, minor int
	if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil || major*100+minor < 338 {
		return nil, stmt.Refuse("SQLite %s is too old; use 3.38 or later", version)
	}
	if schema != "" && schema != "main" {
		return nil, stmt.Refuse("SQLite has no schema %q; leave the schema out, and use another file to keep locks apart", schema)
	}
	var facts string
	// Cancelling would only cost the connection, and an in-memory database with it.
	err := whileBusy(ctx, func() error { return q.QueryRow(context.WithoutCancel(ctx), readCatalog).Scan(&facts) })
	if err != nil {
		return nil, err
	}
	s := &Dialect{version: version}
	s.Querier = s
	s.View, err = catalog.NewView(rules, catalog.Reading{Schema: "main", Exists: true, Quoted: "main"}, facts)
	return s, err
}
