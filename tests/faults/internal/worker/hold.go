package worker

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/faults/internal/history"
)

// Hold is a grant in a history. It is for one goroutine at a time.
type Hold struct {
	*sqllock.Lock
	Until time.Duration // the latest time at which it was believed

	call             *Call
	grant            int64
	name             string
	token            int64
	entries, balance int64 // of its account, as last read
}

func (h *Hold) say(e history.Event) {
	e.Grant = h.grant
	h.call.client.Say(e)
}

// Holds asks the lock, and records the answer.
func (h *Hold) Holds() bool {
	at := history.Now() // before the question, so that a pause cannot stretch the belief
	err := h.Err()
	if err == nil {
		h.Believed(at)
		return true
	}
	if h.Context().Err() == nil {
		h.call.client.Broke(history.ContextEnds, "%q goes on after: %v", h.Name(), err)
	}
	h.noteLoss(err)
	return false
}

// Believed records that the grant was due to stand at a time.
func (h *Hold) Believed(at time.Duration) {
	h.Until = max(h.Until, at)
	h.say(history.Event{Kind: history.Believes, At: at})
}

func (h *Hold) noteLoss(err error) {
	if errors.Is(err, sqllock.ErrLost) && !h.call.Fixed {
		h.say(history.Event{Kind: history.Lost, At: history.Now()})
	}
}

// Keep holds on for d, or until the lock is lost, and reports which.
func (h *Hold) Keep(d time.Duration) (holds bool) {
	for until := history.Now() + d; ; {
		time.Sleep(min(until-history.Now(), 20*time.Millisecond))
		if holds = h.Holds(); !holds || history.Now() >= until {
			return holds
		}
	}
}

// Release releases the lock. Nothing renews it meanwhile, so a slow release may
// find it gone without its holder having lost anything.
func (h *Hold) Release(ctx context.Context) error {
	from, wasLost := history.Now(), errors.Is(h.Err(), sqllock.ErrLost)
	err := h.Lock.Release(ctx)
	if wasLost || history.Now()-from < h.Lease()/4 {
		h.noteLoss(err)
	}
	if err == nil && h.call.MinHold > 0 {
		h.Believed(h.call.from + h.call.MinHold)
	}
	return err
}

// Guarding records that tx, which the grant has guarded, is still open.
func (h *Hold) Guarding(ctx context.Context, tx *sql.Tx) error {
	at := history.Now()
	_, err := tx.ExecContext(ctx, "SELECT 1")
	if err == nil {
		h.say(history.Event{Kind: history.Guarding, At: at})
	}
	return err
}

// Work is what a holder of its mode does in a guarded transaction.
func (h *Hold) Work(ctx context.Context, tx *sql.Tx) error {
	if h.call.mode == history.Exclusive {
		return h.Pay(ctx, tx)
	}
	return h.Guarding(ctx, tx)
}
