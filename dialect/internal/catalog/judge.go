package catalog

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Rules is how one make of server spells what is sound.
type Rules struct {
	// Types says for each class which types will do.
	Types map[Class]Type
	// Traits has the cause and the repair of each trait that no table may have.
	// In the text, {table} is the table and {detail} the fact's detail.
	Traits map[string]string
	// KeyName is the name that the key must have, if any.
	KeyName string
	// AddKey is the repair of a missing key, whose columns are {detail}.
	AddKey string
	// LockTable is the tables without which the lock table cannot work.
	LockTable []string
	// Parts is what else its steps need: routines, and the sequence or more tables.
	// A user who only reads does without, and may not be shown them.
	Parts []string
	// NoPart follows the news that one of those is missing.
	NoPart string
	// Unseen follows the news that something is missing, on a server that hides
	// what a user has no privilege on.
	Unseen string
}

// The values of Rules.LockTable.
var (
	OnServer = []string{locks, heartbeats, ticks, endings, rows}
	InFile   = []string{locks, heartbeats, ticks, endings}
)

// Type is the types that can keep a class.
type Type struct {
	Want string         // the one that the migrations give
	Fits *regexp.Regexp // its group, if it matches anything, is a width
}

var widths = map[Class]int{Name: 512, ID: 64}

func (r *Rules) fits(class Class, spelling string) bool {
	t, judged := r.Types[class]
	if !judged {
		return true
	}
	match := t.Fits.FindStringSubmatch(spelling)
	if len(match) < 2 || match[1] == "" {
		return match != nil
	}
	width, _ := strconv.Atoi(match[1]) // the group is digits
	return width >= widths[class]
}

// Volatile is the trait of a table that a crash empties.
const Volatile = "volatile"

// table is the facts about one table.
type table struct {
	columns  map[string]string   // to types
	keys     map[string][]string // unique indexes, to their columns
	traits   [][2]string
	readOnly bool // this user may not insert
}

// parse reads a JSON array of facts, each an array of four strings:
//
//	table, "column", name, type
//	table, "key", the name of a unique index, one of its columns
//	table, "trait", a key of Rules.Traits, detail
//	table, "read only", anything, anything
//	the name of a routine or a sequence, "part", anything, anything
func parse(text string) (tables map[string]*table, parts []string, err error) {
	var facts [][4]string
	if err := json.Unmarshal([]byte(text), &facts); err != nil {
		return nil, nil, fmt.Errorf("reading the server's catalog: %w", err)
	}
	tables = map[string]*table{}
	for _, fact := range facts {
		name, kind, item, detail := fact[0], fact[1], fact[2], fact[3]
		if tables[name] == nil {
			tables[name] = &table{columns: map[string]string{}, keys: map[string][]string{}}
		}
		switch t := tables[name]; kind {
		case "column":
			t.columns[item] = detail
		case "key":
			t.keys[item] = append(t.keys[item], detail)
		case "trait":
			t.traits = append(t.traits, [2]string{item, detail})
		case "read only":
			t.readOnly = true
		case "part":
			parts = append(parts, name)
		}
	}
	// A user who sees no column has no use of the table.
	maps.DeleteFunc(tables, func(_ string, t *table) bool { return len(t.columns) == 0 })
	return tables, parts, nil
}

// outdated reports whether t is a lock table that has yet to be migrated.
func (t *table) outdated() bool { return t.columns["holder"] != "" && t.columns["position"] == "" }

// flaw returns the first way in which t is not of its shape, with the repair.
// The text says {table} for the table, and detail belongs where it says {detail}.
func (r *Rules) flaw(s shape, t *table) (text, detail string) {
	for _, trait := range t.traits {
		if trait[0] != Volatile || !s.fleeting {
			return r.Traits[trait[0]], trait[1]
		}
	}
	for _, c := range s.columns {
		switch spelling, ok := t.columns[c.name]; {
		case !ok:
			return "has no column " + c.name + "; add it as the migration has it, or stop all holders, drop the table and migrate again", ""
		case !r.fits(c.class, spelling):
			return "has the column " + c.name + " as {detail}, which cannot keep its values exactly; change its type to " + r.Types[c.class].Want, spelling
		}
	}
	keyed, stray := false, ""
	for name, columns := range t.keys {
		covers := !slices.ContainsFunc(s.key, func(c string) bool { return !slices.Contains(columns, c) })
		switch {
		case covers && len(columns) == len(s.key) && (r.KeyName == "" || r.KeyName == name):
			keyed = true
		case !covers && !slices.ContainsFunc(columns, s.foreign):
			stray = max(stray, name)
		}
	}
	switch {
	case !keyed:
		return "has no primary key on exactly ({detail}), so a name could have two holders; stop all holders, delete duplicate rows, and " + r.AddKey,
			strings.Join(s.key, ", ")
	case stray != "":
		return "has the unique index {detail}, on which two names can collide; drop it", strconv.Quote(stray)
	}
	return "", ""
}

func (s shape) foreign(name string) bool {
	return !slices.ContainsFunc(s.columns, func(c column) bool { return c.name == name })
}
