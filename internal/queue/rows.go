package queue

import (
	"strings"
	"time"
	"unicode/utf8"

	"github.com/locks/locks/sqllock/driver"
)

// Row is a request, as a reader of the table sees it.
type Row struct {
	Position, Token int64
	Owner           string
	Mode            Mode
	Revoked         bool
	Since           time.Time // when it was granted, or began to wait
	Until           time.Time // when it dies, unless it is renewed
	Under           []Hold    // what cannot end before its wait does, if it has said
}

// Queue is the rows of one name, in order, at one reading of the store's clock.
// A dead row stands ahead of others until it is deleted.
type Queue struct {
	Name string
	Now  time.Time
	Rows []Row
}

// Split returns the rows that are alive: those that hold, and those that wait.
func (q Queue) Split() (holders, waiters []Row) {
	var ahead Ahead
	for _, r := range q.Rows {
		switch {
		case !r.Until.After(q.Now):
		case ahead.Admits(r.Mode):
			holders = append(holders, r)
		default:
			waiters = append(waiters, r)
		}
		ahead.Add(r.Mode)
	}
	return holders, waiters
}

// Describe is Split for applications.
func (q Queue) Describe() (infos []driver.Info, waiters []driver.Waiter) {
	holding, waiting := q.Split()
	for _, r := range waiting {
		waiters = append(waiters, driver.Waiter{Owner: r.Owner, Since: r.Since})
	}
	for _, r := range holding {
		infos = append(infos, driver.Info{
			Name: q.Name, Owner: r.Owner, Token: r.Token, AcquiredAt: r.Since, ExpiresAt: r.Until, ListedAt: q.Now,
			Shared: r.Mode == Shared, Limit: int(max(r.Mode, 0)), Revoked: r.Revoked, Waiters: waiters,
		})
	}
	return infos, waiters
}

// End is above every name that starts with prefix.
func End(prefix string) string { return prefix + strings.Repeat(string(utf8.MaxRune), 129) }

// After is the least text above name, as no name has a NUL.
func After(name string) string { return name + "\x01" }
