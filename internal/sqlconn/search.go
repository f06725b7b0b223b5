package sqlconn

import (
	"context"
	"database/sql"
	"time"
)

// patience is how long a sound connection may take to answer a ping.
func (p *Pool) patience() time.Duration {
	return min(max(2*time.Duration(p.took.Load()), 250*time.Millisecond), time.Second)
}

// search returns a connection of db that has just answered. It has one at a time.
//
// db dials only when it has no idle connection, and any number of those may be
// dead without a sign. Each that fails makes it likelier that all have, so the
// next gets half of its time. The search thus reaches a dial in about twice
// patience, however many are dead.
func search(ctx context.Context, db *sql.DB, patience time.Duration) (*sql.Conn, error) {
	for n := 2 * db.Stats().Idle; n > 0 && db.Stats().Idle > 0 && ctx.Err() == nil; n-- {
		if conn := probe(ctx, db, patience); conn != nil {
			return conn, nil
		}
		patience = max(patience/2, leastPatience)
	}
	conn, err := db.Conn(ctx)
	if err != nil {
		return nil, err
	}
	return conn, ping(ctx, conn)
}

// leastPatience is enough to take a connection from db, and too little for a ping.
const leastPatience = time.Millisecond

// probe returns one of db's connections if it answers in time, and otherwise closes it.
func probe(ctx context.Context, db *sql.DB, limit time.Duration) *sql.Conn {
	taking, cancel := cancelAfter(ctx, limit) // the SQL driver may ping too
	defer cancel()
	conn, err := db.Conn(taking)
	if err != nil {
		return nil
	}
	if limit == leastPatience {
		Discard(conn)
		return nil
	}
	pinging, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	if ping(pinging, conn) != nil {
		return nil
	}
	return conn
}

// ping closes conn unless it answers.
func ping(ctx context.Context, conn *sql.Conn) error {
	err := bounded(ctx, conn, libpq{}, func() error { return conn.PingContext(ctx) })
	if err != nil {
		Discard(conn)
	}
	return err
}
