package postgres

import (
	"context"
	"database/sql"

	"github.com/locks/locks/dialect/internal/stmt"
	"github.com/locks/locks/internal/doctor"
)

// readSettings knows Neon and Aurora by what only they have. Both keep commits
// on other machines, whatever fsync says.
const readSettings = `SELECT current_setting('server_version'), NOT current_setting('transaction_read_only')::bool,
	current_setting('fsync')::bool, current_setting('neon.timeline_id', true) IS NOT NULL OR to_regproc('aurora_version') IS NOT NULL,
	current_setting('synchronous_standby_names') <> '' AND current_setting('synchronous_commit') <> 'local',
	(SELECT count(*) FROM pg_catalog.pg_stat_replication),
	(SELECT count(*) FROM pg_catalog.pg_tables WHERE tablename = 'sqllock_locks' AND schemaname = ANY (current_schemas(false)))`

// Diagnose implements store.Dialect.
func (p *Dialect) Diagnose(ctx context.Context, conn *sql.Conn) ([]doctor.Finding, error) {
	var (
		version                              string
		writable, fsync, remote, synchronous bool
		standbys, onPath                     int
	)
	err := p.queryRow(ctx, conn, readSettings).Scan(&version, &writable, &fsync, &remote, &synchronous, &standbys, &onPath)
	unflushed := "fsync is off, so a crash of the host can lose a grant and give a second holder; turn it on, unless the platform keeps commits in another way"
	if remote {
		unflushed = "fsync is off, and a grant lasts only because this platform keeps commits on other machines"
	}
	return []doctor.Finding{
		doctor.New(doctor.OK, "version", "Postgres %s", version),
		stmt.Judge("pooler", p.direct, "none; a release wakes the next waiter at once", doctor.Warn, "the connection ends at a pooler or proxy, so waiters poll"),
		stmt.Judge("read-only", writable, "no", doctor.Fail, "yes; connect to the primary, with default_transaction_read_only off"),
		stmt.Judge("durability", fsync, "a grant is flushed before it is returned", doctor.Warn, unflushed),
		stmt.Judge("failover", standbys == 0 || synchronous, "no asynchronous standby is connected", doctor.Warn,
			"promoting an asynchronous standby can lose a grant; set synchronous_standby_names, or guard every write"),
		stmt.Judge("search path", onPath <= 1, "it leads to no second lock table", doctor.Warn,
			"the search path has several schemas with a lock table, which share no lock; give every client the same schema, or drop the spare tables"),
	}, err
}
