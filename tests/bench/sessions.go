package main

import (
	"context"
	"database/sql"
	"errors"

	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/targets"
)

func init() {
	experiments["advisory"] = func(l *lab) {
		l.each(sqlServers, func(l *lab, s targets.Store) {
			l.compare(s.Name, workload{workers: crowd}, l.plainAdvisory(s), l.ours("sqllock advisory", sqllock.Advisory(l.connect(s).DB)))
		})
	}
	experiments["rows"] = func(l *lab) {
		l.each(sqlServers, func(l *lab, s targets.Store) {
			l.compare(s.Name, workload{workers: crowd}, l.plainRow(s), l.ours("sqllock rows", sqllock.Rows(l.connect(s).DB)))
		})
	}
}

// plainPool is a pool on which a statement with arguments is one round trip.
func (l *lab) plainPool(s targets.Store) *sql.DB {
	if !s.IsPostgres() {
		s = s.With("interpolateParams", "true")
	}
	return l.connect(s).DB
}

// plainAdvisory keeps a connection of a warm pool for each lock. It has no
// lease and no token.
func (l *lab) plainAdvisory(s targets.Store) contender {
	lock, unlock := "SELECT GET_LOCK(?, 0)", "SELECT RELEASE_LOCK(?)"
	if s.IsPostgres() {
		lock, unlock = "SELECT pg_try_advisory_lock($1)", "SELECT pg_advisory_unlock($1)"
	}
	db := l.plainPool(s)
	return contender{"a connection for each lock", func(ctx context.Context, name string) error {
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		var key any = name
		if s.IsPostgres() {
			key = store.AdvisoryKey(name)
		}
		for _, query := range []string{lock, unlock} {
			var done bool
			if err := conn.QueryRowContext(ctx, query, key).Scan(&done); err != nil {
				return err
			}
			if !done {
				return errors.New("the name is busy")
			}
		}
		return nil
	}}
}

// plainRow is BEGIN, SELECT ... FOR UPDATE and ROLLBACK, which unlike COMMIT
// does not wait for the disk. It has no lease and no token.
func (l *lab) plainRow(s targets.Store) contender {
	create := "CREATE TABLE plain (name VARBINARY(512) PRIMARY KEY)"
	insert, lock := "INSERT INTO plain VALUES (?)", "SELECT 1 FROM plain WHERE name = ? FOR UPDATE"
	if s.IsPostgres() {
		create = "CREATE TABLE plain (name text PRIMARY KEY)"
		insert, lock = "INSERT INTO plain VALUES ($1)", "SELECT 1 FROM plain WHERE name = $1 FOR UPDATE"
	}
	check(s.Exec(create))
	db := l.plainPool(s)
	return contender{"plain SELECT FOR UPDATE", func(ctx context.Context, name string) error {
		tx, err := db.BeginTx(ctx, nil)
		if err != nil {
			return err
		}
		err = errors.Join(tx.QueryRowContext(ctx, lock, name).Scan(new(int)), tx.Rollback())
		if errors.Is(err, sql.ErrNoRows) { // only in the round that warms up
			_, err = db.ExecContext(ctx, insert, name)
		}
		return err
	}}
}
