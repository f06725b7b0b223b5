// Package adoption_test tests sqllock as an application meets it: with other
// libraries, as a dependency, and through its manual.
package adoption_test

import (
	"context"
	"testing"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

func TestMain(m *testing.M) { servers.Main(m) }

func each(t *testing.T, all []targets.Target, test func(t *testing.T, ctx context.Context, s targets.Store)) {
	t.Parallel()
	targets.Each(t, all, func(t *testing.T, s targets.Store) { test(t, check.Context(t), s) })
}
