package redis_test

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/servers"
)

// The rest of a minimum hold can be so short that the server deletes the key as it sets its end.
func TestKeepThatIsOverAtOnceFreesTheName(t *testing.T) {
	ctx, _ := begin(t)
	d, name := store(t, servers.Shared(t, servers.Redis).URL).Driver, rand.Text()
	for _, id := range []string{"a", "b"} {
		g, err := d.Acquire(ctx, driver.Request{Name: name, ID: strings.Repeat(id, 32), Owner: id, Lease: check.LongLease})
		check.OK(t, err)
		check.OK(t, d.(driver.Keeper).Keep(ctx, g, 0))
	}
}
