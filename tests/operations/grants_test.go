package operations_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/locks/locks/migrations"
	"github.com/locks/locks/reaper"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/manual"
	"github.com/locks/locks/tests/internal/targets"
)

// useEverything is all that an application can do, on names of its own.
func useEverything(ctx context.Context, db *sql.DB) error {
	name := rand.Text()
	table, rows := sqllock.New(sqllock.Table(db)), sqllock.New(sqllock.Rows(db))
	guarded := func(ctx context.Context, lock *sqllock.Lock) error {
		return lock.InTx(ctx, db, nil, func(ctx context.Context, tx *sql.Tx) error { return sqllock.LockTx(ctx, db, tx, name+"tx") })
	}
	_, onceErr := table.Once(ctx, name, time.Now(), guarded)
	_, listErr := table.List(ctx, "")
	return errors.Join(
		migrations.Up(ctx, db), onceErr, listErr,
		table.Do(ctx, name, guarded, sqllock.WithLimit(2)),
		rows.Do(ctx, name, func(context.Context, *sqllock.Lock) error { return nil }),
		table.Close(ctx), rows.Close(ctx),
	)
}

// The grants in the manual are enough, and none of them can be left out.
func TestLeastGrants(t *testing.T) {
	each(t, networked, func(t *testing.T, ctx context.Context, s targets.Store) {
		admin, suffix := s.DB(t), "_"+strings.ToLower(rand.Text()[:8])
		work := func(user string) error {
			client, err := s.As(user+suffix, "secret").Connect()
			check.OK(t, err)
			defer func() { _ = client.Close() }()
			if user == "app" {
				return useEverything(ctx, client.DB)
			}
			check.OK(t, s.Seed(rand.Text(), 1))
			check.Exec(t, admin, "INSERT INTO sqllock_rows (name, used_at) VALUES ('"+rand.Text()+"', '2020-01-01 00:00:00')")
			_, err = reaper.New(client.DB, quiet).Sweep(ctx)
			return err
		}
		for _, user := range []string{"app" + suffix, "reaper" + suffix} {
			if s.IsPostgres() {
				check.Exec(t, admin, "CREATE USER "+user+" PASSWORD 'secret'")
				defer func() { check.Exec(t, admin, "DROP OWNED BY "+user+"; DROP USER "+user) }()
			} else {
				check.Exec(t, admin, "CREATE USER "+user+" IDENTIFIED BY 'secret'")
				defer func() { check.Exec(t, admin, "DROP USER "+user) }()
			}
		}

		type grant struct{ privilege, table, user string }
		var grants []grant
		give := func(g grant) {
			check.Exec(t, admin, fmt.Sprintf("GRANT %s ON %s TO %s", g.privilege, g.table, g.user+suffix))
		}
		for _, line := range manual.Section(t, "docs/reaper.md", "Least grants") {
			m := regexp.MustCompile(`^GRANT (.+) ON (\w+) TO (\w+);( -- Postgres only)?$`).FindStringSubmatch(line)
			if m == nil || m[4] != "" && !s.IsPostgres() {
				continue
			}
			for privilege := range strings.SplitSeq(m[1], ", ") {
				grants = append(grants, grant{privilege, m[2], m[3]})
				give(grants[len(grants)-1])
			}
		}
		check.OK(t, work("app"))
		check.OK(t, work("reaper"))
		for _, g := range grants {
			check.Exec(t, admin, fmt.Sprintf("REVOKE %s ON %s FROM %s", g.privilege, g.table, g.user+suffix))
			if err := work(g.user); err == nil || !strings.Contains(err.Error(), "; grant ") {
				t.Errorf("without %v: got %v, want an error that asks for a grant", g, err)
			}
			give(g)
		}
	})
}
