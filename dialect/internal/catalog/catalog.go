// Package catalog keeps what a server has said about itself and the tables of
// sqllock, and judges whether a strategy may rest on them. docs/where-it-runs.md
// lists the checks.
package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// Reading is what one look at the server's catalog found.
type Reading struct {
	// Schema is empty if none was given and the session has none.
	Schema string
	Exists bool
	// Quoted is the schema as a statement spells it.
	Quoted string
	// Refusal is why no strategy is safe, and TableRefusal why none that keeps
	// names in a table is.
	Refusal, TableRefusal error
	// Replica says that a MySQL server is not the primary, for now. It may still
	// let an administrator write, which a standby of Postgres never does.
	Replica bool
}

// View is one Reading of a schema, judged. It never changes. A dialect embeds it.
type View struct {
	rules   *Rules
	reading Reading
	tables  map[string]*table
	parts   []string
	flaws   map[string]error // by table
}

// NewView judges a reading and the facts about its tables, in the form that parse describes.
func NewView(rules *Rules, r Reading, facts string) (View, error) {
	tables, parts, err := parse(facts)
	flaws := map[string]error{}
	for _, s := range shapes {
		if t := tables[s.table]; t != nil && !t.outdated() {
			if text, detail := rules.flaw(s, t); text != "" {
				fill := strings.NewReplacer("{table}", r.Quoted+"."+s.table, "{detail}", detail)
				flaws[s.table] = stmt.Refuse("%s", fill.Replace("table {table} "+text))
			}
		}
	}
	return View{rules, r, tables, parts, flaws}, err
}

// Qualify implements store.Catalog.
func (v *View) Qualify(statement string) string {
	return strings.ReplaceAll(statement, "{schema}", v.reading.Quoted)
}

// SchemaName implements store.Catalog.
func (v *View) SchemaName() string { return v.reading.Schema }

// Exists implements store.Catalog.
func (v *View) Exists() bool { return v.reading.Exists }

// Has implements store.Catalog.
func (v *View) Has(table string) bool { return v.tables[table] != nil }

// HasTables reports whether the schema holds any table of sqllock.
func (v *View) HasTables() bool { return len(v.tables) > 0 }

// Replica returns Reading.Replica.
func (v *View) Replica() bool { return v.reading.Replica }

// Check implements store.Catalog.
func (v *View) Check(s store.Strategy) error {
	switch r := &v.reading; {
	case r.Refusal != nil:
		return r.Refusal
	case r.Replica:
		return fmt.Errorf("%w, where read_only and innodb_read_only are off", store.ErrReplica)
	case s == store.LockTable:
		return cmp.Or(r.TableRefusal, v.require(v.rules.LockTable...), v.requireParts())
	case s == store.RowLocks:
		return cmp.Or(v.Check(store.LockTable), v.require(rows)) // a row is created only while the name has no request
	case r.Schema != "":
		return v.require()
	}
	return nil
}

// Unsound implements store.Catalog.
func (v *View) Unsound() error {
	err := cmp.Or(v.reading.Refusal, v.reading.TableRefusal, v.require())
	for _, s := range shapes {
		err = cmp.Or(err, v.flaws[s.table])
	}
	return err
}

// require fails unless the schema and the tables are there, and sound.
func (v *View) require(tables ...string) error {
	switch {
	case v.SchemaName() == "":
		return fmt.Errorf("no schema on the connection's search path exists; create one or give one to sqllock, and then %w", driver.ErrNotMigrated)
	case !v.Exists():
		return fmt.Errorf("schema %q does not exist%s; create it, and then %w", v.SchemaName(), v.rules.Unseen, driver.ErrNotMigrated)
	}
	for _, table := range tables {
		switch t := v.tables[table]; {
		case t == nil:
			return fmt.Errorf("table %s is missing from schema %q%s; %w", table, v.SchemaName(), v.rules.Unseen, driver.ErrNotMigrated)
		case t.outdated():
			return fmt.Errorf("table %s in schema %q is that of an earlier version; %w", table, v.SchemaName(), driver.ErrNotMigrated)
		}
		if err := v.flaws[table]; err != nil {
			return err
		}
	}
	return nil
}

// requireParts fails unless a user who can take locks has all of Rules.Parts.
func (v *View) requireParts() error {
	if t := v.tables[locks]; t == nil || t.readOnly {
		return nil
	}
	for _, part := range v.rules.Parts {
		if v.tables[part] == nil && !slices.Contains(v.parts, part) {
			return fmt.Errorf("%s is missing from schema %q%s; %w", part, v.SchemaName(), v.rules.NoPart, driver.ErrNotMigrated)
		}
		if err := v.flaws[part]; err != nil {
			return err
		}
	}
	return nil
}
