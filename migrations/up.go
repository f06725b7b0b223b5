package migrations

import (
	"errors"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"github.com/golang-migrate/migrate/v4"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// objectsOf finds what a statement creates, drops or calls.
var objectsOf = regexp.MustCompile(`(?m)^(CREATE TABLE IF NOT EXISTS|DROP TABLE IF EXISTS|CREATE PROCEDURE|DROP PROCEDURE IF EXISTS|CALL) (?:/\*[^*]*\*/ )*((?:sqllock_\w+(?:, )?)+)`)

// inSchema puts {schema} before those: the files name none, so that other tools can
// run them. It drops the IF NOT EXISTS of a procedure, which MySQL lacks before
// 8.0.29, so that every server takes one path.
func inSchema(file string) string {
	return objectsOf.ReplaceAllStringFunc(file, func(head string) string {
		return strings.ReplaceAll(objectsOf.ReplaceAllString(head, "$1 $2"), "sqllock_", "{schema}.sqllock_")
	})
}

// latest is the version of the last file. Files are numbered from 1.
func (s *session) latest() int {
	names, _ := fs.Glob(files, s.dialect.Name()+"/*.up.sql") // fails only for a malformed pattern
	return len(names)
}

// usable checks the server alone, which is all that advisory locks rest on.
func (s *session) usable() error { return s.catalog.Check(store.AdvisoryLocks) }

// incomplete reports whether something is missing, whatever version is recorded.
func (s *session) incomplete() bool {
	return errors.Is(s.catalog.Check(store.LockTable), driver.ErrNotMigrated)
}

// current reports whether Up has nothing to do.
func (s *session) current() bool {
	return (s.version > s.latest() || s.version == s.latest() && !s.dirty) && !s.incomplete()
}

// up runs the files that are not recorded as done, or all if something is
// missing. It needs the lock.
func (s *session) up() error {
	// Another process may have migrated during the wait for the lock.
	fresh, err := dialect.Inspect(s.ctx, s.db, s.conn, s.catalog.SchemaName())
	if err != nil {
		return err
	}
	s.dialect, s.catalog = fresh, fresh.(store.Catalog)
	if err := s.usable(); err != nil || s.current() {
		return err
	}
	switch {
	case s.version > s.latest():
		return fmt.Errorf("the schema has version %d while this program knows only %d, and lacks what this one needs; upgrade the program", s.version, s.latest())
	case s.incomplete():
		s.version = 0
	case s.dirty:
		s.version = max(s.version-1, 0) // run the interrupted file again
	}
	return s.run((*migrate.Migrate).Up)
}
