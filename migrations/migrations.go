// Package migrations creates and removes sqllock's tables.
//
// It records its version in sqllock_schema_migrations, apart from the
// application's own migrations. Each file is one statement that is safe to run
// twice, and a later file never breaks an earlier release.
package migrations

import (
	"context"
	"database/sql"
	"embed"
	"fmt"
	"io/fs"

	"github.com/golang-migrate/migrate/v4"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

//go:embed postgres mysql sqlite
var files embed.FS

// Postgres returns the files for Postgres, named as golang-migrate expects.
func Postgres() fs.FS { return folder("postgres") }

// MySQL returns the files for MySQL and MariaDB.
func MySQL() fs.FS { return folder("mysql") }

// SQLite returns the files for SQLite.
func SQLite() fs.FS { return folder("sqlite") }

func folder(name string) fs.FS {
	sub, _ := fs.Sub(files, name) // fails only for a malformed name
	return sub
}

// latest is the version of the last file. Files are numbered from 1, in pairs.
func latest(d store.Dialect) int {
	entries, _ := files.ReadDir(d.Name()) // each dialect has a folder
	return len(entries) / 2
}

// Up brings the schema up to date. Any number of processes may call it at once,
// and it finishes what an interrupted call began. If the schema is current, or
// newer than this release, it changes nothing and needs only SELECT. It uses
// one connection of db, and leaves the pool as it was.
func Up(ctx context.Context, db *sql.DB) error {
	return withSession(ctx, db, "up", func(s *session) error {
		done := func() bool { return s.version > latest(s.dialect) || s.version == latest(s.dialect) && !s.dirty }
		if done() {
			return nil
		}
		return s.locked(func() error {
			if done() {
				return nil
			}
			if s.dirty {
				s.version = max(s.version-1, 0) // run the interrupted file again
			}
			return s.run((*migrate.Migrate).Up)
		})
	})
}

// Down drops sqllock's tables, with every lock and every record of Once in
// them. Stop all holders first. The empty version table stays.
func Down(ctx context.Context, db *sql.DB) error {
	return withSession(ctx, db, "down", func(s *session) error {
		return s.locked(func() error {
			if s.version > latest(s.dialect) {
				return fmt.Errorf("the schema has version %d, and this release knows only %d; use the newer release", s.version, latest(s.dialect))
			}
			// Undoing a file that never ran is harmless, so it does not matter
			// how far an interrupted call got.
			s.version = latest(s.dialect)
			return s.run((*migrate.Migrate).Down)
		})
	})
}

// Version returns the number of the last migration that has run, or zero. dirty
// says that a migration was interrupted, which [Up] mends.
func Version(ctx context.Context, db *sql.DB) (version int, dirty bool, err error) {
	err = withSession(ctx, db, "version", func(s *session) error {
		version, dirty = s.version, s.dirty
		return nil
	})
	return version, dirty, err
}

func withSession(ctx context.Context, db *sql.DB, verb string, fn func(*session) error) error {
	err := fmt.Errorf("%w: the *sql.DB is nil", driver.ErrInvalidArgument)
	if db != nil {
		err = connect(ctx, db, fn)
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		err = ctx.Err()
	default:
		err = dialect.Explain(err)
	}
	return fmt.Errorf("sqllock: migrate %s: %w", verb, err)
}
