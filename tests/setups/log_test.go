package setups_test

import (
	"context"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// ordinaryUse makes each kind of call as a user, and has Lockers take turns that outlast the wait for a bell.
func ordinaryUse(ctx context.Context, t *testing.T, admin, user targets.Store) {
	w := workout{T: t, ctx: ctx, db: user.DB(t), plain: admin}
	w.table()
	w.reap()
	var group errgroup.Group
	for range 3 {
		l := user.Locker(t)
		group.Go(func() error {
			return l.Do(ctx, "turns", func(context.Context, *sqllock.Lock) error {
				time.Sleep(1500 * time.Millisecond)
				return nil
			})
		})
	}
	check.OK(t, group.Wait())
}

func TestOrdinaryUseLogsNothingOnPostgres(t *testing.T) {
	t.Parallel()
	server := servers.Private(t, servers.Postgres)
	s, _, err := targets.Postgres.CreateOn(server)
	check.OK(t, err)
	check.OK(t, s.Migrate())
	log := func() []byte {
		text, err := os.ReadFile(filepath.Join(server.Dir, "log"))
		check.OK(t, err)
		return text
	}
	before := len(log())
	ordinaryUse(check.Context(t), t, s, s)
	if found := regexp.MustCompile(`(ERROR|WARNING|FATAL): .*`).FindAll(log()[before:], -1); found != nil {
		t.Errorf("the server logged %q", found)
	}
}

func TestOrdinaryUseWarnsOfNothingOnMySQL(t *testing.T) {
	kit.Slow(t)
	kit.Each(t, []targets.Target{targets.MySQL}, func(t *testing.T, ctx context.Context, s targets.Store) {
		user, db := newUser(t, s, toLock), s.DB(t)
		ordinaryUse(ctx, t, s, user)
		u, err := url.Parse(user.URL)
		check.OK(t, err)
		calls := " FROM performance_schema.events_statements_summary_by_user_by_event_name WHERE user = '" + u.User.Username() + "' AND event_name LIKE 'statement/sql/%'"
		check.Equal(t, "statements are counted", check.Number(t, db, "SELECT sum(count_star)"+calls) > 0, true)
		check.Equal(t, "warnings", check.Number(t, db, "SELECT sum(sum_warnings)"+calls), 0)
		// The check for a replica begins with a SELECT that this user is denied.
		check.Equal(t, "errors", check.Number(t, db, "SELECT sum(sum_errors)"+calls+" AND event_name <> 'statement/sql/select'"), 0)
	})
}
