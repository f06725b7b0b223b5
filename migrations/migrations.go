// Package migrations creates and removes sqllock's tables and routines.
//
// It records its version in sqllock_schema_migrations, apart from the
// application's own migrations. Each file is safe to run twice.
package migrations

import (
	"context"
	"database/sql"
	"embed"
	"errors"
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

// Up brings the tables up to date, in the schema where db's locks find them or,
// if there are none, where db creates tables. It goes by what the server has,
// whatever version is recorded: it creates a table or a routine that is missing,
// and refuses, with the repair, a table that has lost its key or is otherwise unsafe.
//
// Any number of processes may call it at once, and it finishes what an
// interrupted call began. If the schema is current, or newer than this program,
// it changes nothing and needs only SELECT. It uses one connection of db, and
// leaves the pool as it was.
func Up(ctx context.Context, db *sql.DB) error { return Schema{}.Up(ctx, db) }

// Down drops the tables that db's locks use, with every lock and every record
// of Once in them. Stop all holders first. The empty version table stays.
//
// On Postgres it refuses tables that the search path finds behind its first
// schema, unless [Up] has recorded them and never ran in the first. Name their
// schema with [InSchema] to drop those.
func Down(ctx context.Context, db *sql.DB) error { return Schema{}.Down(ctx, db) }

// Version returns the number of the last migration that has run, or zero. dirty
// says that a migration was interrupted, which [Up] mends.
func Version(ctx context.Context, db *sql.DB) (version int, dirty bool, err error) {
	return Schema{}.Version(ctx, db)
}

// Schema is the migrations of one schema. Its zero value is the package's functions.
type Schema struct{ name string }

// InSchema returns the migrations of the schema that sqllock.WithSchema(name)
// uses; on MySQL, of that database. The name is exact, without quotes. The schema
// must exist.
func InSchema(name string) Schema { return Schema{name} }

// Up is the package's [Up] in this schema.
func (in Schema) Up(ctx context.Context, db *sql.DB) error {
	return in.with(ctx, db, "up", func(s *session) error {
		if err := s.catalog.Unsound(); err != nil {
			return err
		}
		if s.current() {
			return nil
		}
		complete := !s.incomplete()
		switch err := s.locked(s.up); {
		case complete && errors.Is(dialect.Explain(err), store.ErrDenied):
			return nil // another tool keeps the tables, and this user cannot record that
		case err != nil:
			return err
		}
		// This settles the schema for db's locks, which will find the tables where they were put.
		_, err := dialect.Inspect(ctx, db, s.conn, in.name)
		return err
	})
}

// Down is the package's [Down] in this schema.
func (in Schema) Down(ctx context.Context, db *sql.DB) error {
	return in.with(ctx, db, "down", func(s *session) error {
		if !s.catalog.Exists() {
			return s.catalog.Unsound()
		}
		if err := s.usable(); err != nil {
			return err
		}
		if in.name == "" {
			if err := s.refuseBorrowed(); err != nil {
				return err
			}
		}
		return s.locked(func() error {
			if s.version > s.latest() {
				return fmt.Errorf("the schema has version %d, and this program knows only %d; use the newer version", s.version, s.latest())
			}
			// Undoing a file that never ran is harmless, so it does not matter
			// how far an interrupted call got.
			s.version = s.latest()
			return s.run((*migrate.Migrate).Down)
		})
	})
}

// Version is the package's [Version] in this schema.
func (in Schema) Version(ctx context.Context, db *sql.DB) (version int, dirty bool, err error) {
	err = in.with(ctx, db, "version", func(s *session) error {
		version, dirty = s.version, s.dirty
		return nil
	})
	return version, dirty, err
}

func (in Schema) with(ctx context.Context, db *sql.DB, verb string, fn func(*session) error) error {
	err := fmt.Errorf("%w: the *sql.DB is nil", driver.ErrInvalidArgument)
	if db != nil {
		err = connect(ctx, db, in.name, fn)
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
