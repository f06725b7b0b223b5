package faults_test

import (
	"context"
	"crypto/rand"
	"database/sql"
	"fmt"
	"hash/crc32"
	"strings"
	"time"

	"github.com/locks/locks/reaper"
	"github.com/locks/locks/tests/faults/internal/worker"
)

// gate stalls one statement inside a routine on Postgres, as a busy server might.
type gate struct {
	stage *stage
	conn  *sql.Conn // it has the advisory lock that the statement waits for
	key   uint32
}

// A statement that its client has given up goes on, as it does behind a pooler.
const gateTrigger = `CREATE SEQUENCE %[1]s;
CREATE FUNCTION %[1]s() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF nextval('%[1]s') = 1 THEN
        LOOP
            BEGIN
                PERFORM pg_advisory_xact_lock_shared(%[2]d);
                EXIT;
            EXCEPTION WHEN query_canceled OR lock_not_available THEN
            END;
        END LOOP;
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER %[1]s %[3]s EXECUTE FUNCTION %[1]s()`

// gate stalls the next statement that fires a trigger, such as "BEFORE DELETE ON
// sqllock_locks". It has its snapshot by then. The scene needs its own database.
func (s *stage) gate(trigger string) *gate {
	name := "gate_" + strings.ToLower(rand.Text())
	conn, err := s.db.Conn(s.ctx)
	s.ok(err)
	g := &gate{s, conn, crc32.ChecksumIEEE([]byte(name))}
	context.AfterFunc(s.ctx, g.open)
	_, err = conn.ExecContext(s.ctx, fmt.Sprintf("SELECT pg_advisory_lock(%[2]d);"+gateTrigger, name, g.key, trigger))
	s.ok(err)
	return g
}

// await returns once a statement is stalled.
func (g *gate) await() {
	query := fmt.Sprint("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted AND objid = ", g.key)
	for stalled := 0; stalled == 0; time.Sleep(5 * time.Millisecond) {
		g.stage.ok(g.conn.QueryRowContext(g.stage.ctx, query).Scan(&stalled))
	}
}

// open ends the gate's session, since the backend's pool keeps none.
func (g *gate) open() { _ = g.conn.Close() }

// sweep starts the reaper on a's pool, and returns a channel that is closed when it has finished.
func (a *actor) sweep() <-chan struct{} {
	return a.stage.meanwhile(func(ctx context.Context) {
		_, err := reaper.New(a.DB, reaper.WithLogger(worker.Quiet)).Sweep(ctx)
		_ = a.Judge(err)
	})
}
