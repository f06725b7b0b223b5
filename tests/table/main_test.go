// Package table_test tests the lock table on each SQL server.
package table_test

import (
	"testing"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/kit"
)

func TestMain(m *testing.M) { kit.Main(m) }

var modes = map[string]sqllock.Option{"exclusive": {}, "shared": sqllock.Shared(), "permit": sqllock.WithLimit(2), "fixed": sqllock.WithoutRenewal()}
