package main

import (
	"context"
	"crypto/rand"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/targets"
)

var sqlServers = []targets.Target{targets.Postgres, targets.MySQL, targets.MariaDB}

func init() {
	experiments["redsync"] = func(l *lab) {
		redsync := l.redsync(stockRedis())
		ours := l.ours("sqllock table on Postgres", sqllock.Table(l.connect(l.store(targets.Postgres)).DB))
		l.compare("Postgres against Redis", workload{workers: crowd}, redsync, ours)
		l.compare("Postgres against Redis", workload{workers: crowd, fresh: true}, redsync, ours)
	}
}

// textbook is one INSERT to acquire and one DELETE to release.
func (l *lab) textbook(s targets.Store) contender {
	create := "CREATE TABLE textbook (name text PRIMARY KEY, holder text NOT NULL, expires_at timestamptz NOT NULL)"
	insert := "INSERT INTO textbook VALUES ($1, $2, now() + interval '30 seconds')"
	remove := "DELETE FROM textbook WHERE name = $1 AND holder = $2"
	if !s.IsPostgres() {
		s = s.With("interpolateParams", "true")
		create = "CREATE TABLE textbook (name VARBINARY(512) PRIMARY KEY, holder VARBINARY(64) NOT NULL, expires_at DATETIME(6) NOT NULL)"
		insert = "INSERT INTO textbook VALUES (?, ?, UTC_TIMESTAMP(6) + INTERVAL 30 SECOND)"
		remove = "DELETE FROM textbook WHERE name = ? AND holder = ?"
	}
	check(s.Exec(create))
	db := l.connect(s).DB
	return contender{"textbook INSERT and DELETE", func(ctx context.Context, name string) error {
		holder := rand.Text()
		_, err := db.ExecContext(ctx, insert, name, holder)
		if err == nil {
			_, err = db.ExecContext(ctx, remove, name, holder)
		}
		return err
	}}
}
