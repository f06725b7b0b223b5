package connect

import (
	"fmt"
	"slices"
	"strings"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
)

// Strategies are the ways to lock on a SQL store, the default first.
var Strategies = []string{"table", "row", "advisory"}

// Strategy returns the usual spelling of a strategy, which may be empty.
func Strategy(typed string) (string, error) {
	name := strings.ToLower(strings.TrimSpace(typed))
	if name == "rows" { // as the library calls it
		name = "row"
	}
	if name != "" && !slices.Contains(Strategies, name) {
		return "", fmt.Errorf("%w: the strategy %q is none of %s", driver.ErrInvalidArgument, typed, strings.Join(Strategies, ", "))
	}
	return name, nil
}

// Locks returns the driver of a strategy, or of the default for "".
func (s *Store) Locks(strategy string) (driver.Driver, error) {
	name, err := Strategy(strategy)
	switch {
	case err != nil:
		return nil, err
	case s.DB == nil && name != "":
		return nil, fmt.Errorf("%w: a strategy applies to SQL databases only", driver.ErrInvalidArgument)
	case s.DB == nil:
		return s.Driver, nil
	case name == "row":
		return sqllock.Rows(s.DB), nil
	case name == "advisory":
		return sqllock.Advisory(s.DB), nil
	}
	return sqllock.Table(s.DB), nil
}
