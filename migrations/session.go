package migrations

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"io"

	"github.com/golang-migrate/migrate/v4"
	"github.com/golang-migrate/migrate/v4/database"
	"github.com/golang-migrate/migrate/v4/source/iofs"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/sqlconn"
	"github.com/locks/locks/internal/store"
)

// session is golang-migrate's database driver, on one borrowed connection. The
// stock drivers close the caller's pool, and their locks fail behind a pooler.
type session struct {
	ctx     context.Context // the interface has no contexts
	db      *sql.DB
	conn    *sql.Conn
	dialect store.Dialect
	catalog store.Catalog
	version int
	dirty   bool
	// failure is the first error of a step, after which steps do nothing. The
	// engine is not told: it would leak a goroutine for each file still unread.
	failure error
}

func connect(ctx context.Context, db *sql.DB, schema string, fn func(*session) error) error {
	conn, err := sqlconn.Apart(db, dialect.Explain).Get(ctx)
	if err != nil {
		return err
	}
	defer conn.Put()
	s := &session{ctx: ctx, db: db, conn: conn.SQL}
	s.dialect, err = conn.Detect(ctx, func(ctx context.Context, conn *sql.Conn) (store.Dialect, error) {
		return dialect.Inspect(ctx, db, conn, schema)
	})
	if err != nil {
		return err
	}
	s.catalog = s.dialect.(store.Catalog)
	return conn.Run(ctx, s.dialect, func() error {
		if err := s.readVersion(); err != nil {
			return err
		}
		return fn(s)
	})
}

func (s *session) readVersion() (err error) {
	if !s.catalog.Exists() {
		return nil
	}
	s.version, s.dirty, err = s.dialect.SchemaVersion(s.ctx, s.conn)
	return err
}

// locked runs fn while no other process migrates, with the version read afresh.
func (s *session) locked(fn func() error) error {
	for _, step := range []func() error{
		func() error { return s.dialect.LockSchema(s.ctx, s.conn) },
		s.readVersion,
		fn,
		func() error { return s.dialect.UnlockSchema(s.ctx, s.conn) },
	} {
		if err := step(); err != nil {
			sqlconn.Discard(s.conn) // ends the transaction and the lock
			return err
		}
	}
	return nil
}

func (s *session) run(direction func(*migrate.Migrate) error) error {
	source, err := iofs.New(files, s.dialect.Name())
	if err != nil {
		return err
	}
	engine, err := migrate.NewWithInstance("iofs", source, s.dialect.Name(), s)
	if err != nil {
		return err
	}
	err = direction(engine)
	return cmp.Or(s.failure, err)
}

func (s *session) Run(migration io.Reader) error {
	statement, err := io.ReadAll(migration)
	if err == nil && s.failure == nil {
		_, s.failure = s.conn.ExecContext(s.ctx, s.catalog.Qualify(inSchema(string(statement))))
		if errors.Is(dialect.Explain(s.failure), store.ErrRoutineExists) {
			s.failure = nil
		}
	}
	return err
}

func (s *session) Version() (version int, dirty bool, err error) {
	if s.version == 0 {
		return database.NilVersion, false, nil
	}
	return s.version, false, nil
}

func (s *session) SetVersion(version int, dirty bool) error {
	if s.failure == nil {
		s.failure = s.dialect.SetSchemaVersion(s.ctx, s.conn, version, dirty)
	}
	return nil
}

// The engine runs inside locked, where the wait is bounded by the caller's
// context rather than by the engine's own timeout.
func (*session) Lock() error   { return nil }
func (*session) Unlock() error { return nil }

func (*session) Close() error                         { return nil }
func (*session) Drop() error                          { return errors.ErrUnsupported }
func (*session) Open(string) (database.Driver, error) { return nil, errors.ErrUnsupported }
