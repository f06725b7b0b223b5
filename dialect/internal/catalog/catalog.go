// Package catalog keeps what a server has said about itself and the tables of
// sqllock, and judges whether a strategy may rest on them. docs/where-it-runs.md
// lists the checks.
package catalog

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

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

	tables map[string]*table
	parts  []string
}

// SetFacts gives r its tables, in the form that parse describes.
func (r *Reading) SetFacts(facts string) (err error) {
	r.tables, r.parts, err = parse(facts)
	return err
}

// View is the latest Reading of one schema. A dialect embeds it.
type View struct {
	rules  *Rules
	latest atomic.Pointer[verdict]
}

// verdict is a Reading with the judgments that every call needs.
type verdict struct {
	*Reading
	flaws map[string]error
}

// Init gives v its rules and its first reading.
func (v *View) Init(rules *Rules, r *Reading) {
	v.rules = rules
	v.Update(r)
}

// Update replaces the reading with a later one of the same schema.
func (v *View) Update(r *Reading) {
	next := &verdict{Reading: r, flaws: map[string]error{}}
	for _, s := range shapes {
		if t := r.tables[s.table]; t != nil && !t.outdated() {
			if text, detail := v.rules.flaw(s, t); text != "" {
				fill := strings.NewReplacer("{table}", r.Quoted+"."+s.table, "{detail}", detail)
				next.flaws[s.table] = stmt.Refuse("%s", fill.Replace("table {table} "+text))
			}
		}
	}
	v.latest.Store(next)
}

// Qualify implements store.Catalog.
func (v *View) Qualify(statement string) string {
	return strings.ReplaceAll(statement, "{schema}", v.latest.Load().Quoted)
}

// SchemaName implements store.Catalog.
func (v *View) SchemaName() string { return v.latest.Load().Schema }

// Exists implements store.Catalog.
func (v *View) Exists() bool { return v.latest.Load().Exists }

// Has implements store.Catalog.
func (v *View) Has(table string) bool { return v.latest.Load().tables[table] != nil }

// HasTables reports whether the schema holds any table of sqllock.
func (v *View) HasTables() bool { return len(v.latest.Load().tables) > 0 }

// Replica returns Reading.Replica.
func (v *View) Replica() bool { return v.latest.Load().Replica }

// Check implements store.Catalog.
func (v *View) Check(s store.Strategy) error {
	r := v.latest.Load()
	switch {
	case r.Refusal != nil:
		return r.Refusal
	case r.Replica:
		return fmt.Errorf("%w, where read_only and innodb_read_only are off", stmt.ErrReplica)
	case s == store.LockTable:
		return cmp.Or(r.TableRefusal, v.require(r, v.rules.LockTable...), v.requireParts(r))
	case s == store.RowLocks:
		return cmp.Or(v.Check(store.LockTable), v.require(r, rows)) // a row is created only while the name has no request
	case r.Schema != "":
		return v.require(r)
	}
	return nil
}

// Unsound implements store.Catalog.
func (v *View) Unsound() error {
	r := v.latest.Load()
	err := cmp.Or(r.Refusal, r.TableRefusal, v.require(r))
	for _, s := range shapes {
		err = cmp.Or(err, r.flaws[s.table])
	}
	return err
}

// require fails unless the schema and the tables are there, and sound.
func (v *View) require(r *verdict, tables ...string) error {
	switch {
	case r.Schema == "":
		return fmt.Errorf("no schema on the connection's search path exists; create one or give one to sqllock, and then %w", driver.ErrNotMigrated)
	case !r.Exists:
		return fmt.Errorf("schema %q does not exist%s; create it, and then %w", r.Schema, v.rules.Unseen, driver.ErrNotMigrated)
	}
	for _, table := range tables {
		switch t := r.tables[table]; {
		case t == nil:
			return fmt.Errorf("table %s is missing from schema %q%s; %w", table, r.Schema, v.rules.Unseen, driver.ErrNotMigrated)
		case t.outdated():
			return fmt.Errorf("table %s in schema %q is that of an earlier version; %w", table, r.Schema, driver.ErrNotMigrated)
		}
		if err := r.flaws[table]; err != nil {
			return err
		}
	}
	return nil
}

// requireParts fails unless a user who can take locks has all of Rules.Parts.
func (v *View) requireParts(r *verdict) error {
	if t := r.tables[locks]; t == nil || t.readOnly {
		return nil
	}
	for _, part := range v.rules.Parts {
		if r.tables[part] == nil && !slices.Contains(r.parts, part) {
			return fmt.Errorf("%s is missing from schema %q%s; %w", part, r.Schema, v.rules.NoPart, driver.ErrNotMigrated)
		}
		if err := r.flaws[part]; err != nil {
			return err
		}
	}
	return nil
}
