package table

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/locks/locks/internal/census"
	"github.com/locks/locks/internal/lockstate"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

// Detach implements driver.Resumer.
func (t *Table) Detach(ctx context.Context, g driver.Grant, d time.Duration) error {
	return t.Keep(ctx, g, d)
}

// Resume implements driver.Resumer.
func (t *Table) Resume(ctx context.Context, from driver.Grant, req driver.Request) (g driver.Grant, err error) {
	tk, first := t.admit(req)
	if first { // the request may have had a ticket before, whose writes are in doubt
		tk.serial = rand.Int32N(1 << 30)
	}
	_, editable := editOf(from, 0)
	format2, err := t.hasFormat2(ctx)
	switch {
	case err != nil:
	case !format2 || !editable:
		g, err = tk.resumeBySwap(ctx, from)
	default:
		tk.format2 = true
		err = reconnecting(ctx, func() (err error) {
			g, err = tk.succeed(ctx, from.ID)
			return err
		})
	}
	if errors.Is(err, driver.ErrLost) {
		t.dismiss(req.Name, req.ID)
		return g, err
	}
	return g, tk.conclude(first, err)
}

// succeed puts the request in the place of the holder from, or of an earlier id
// of its own. It wraps ErrLost if neither stands.
func (tk *ticket) succeed(ctx context.Context, from string) (g driver.Grant, err error) {
	for range maxStrikes {
		n, err := tk.table.read(ctx, tk.req.Name)
		if err != nil {
			return g, err
		}
		i := slices.IndexFunc(n.Holders, func(h census.Holder) bool { return h.ID == from || tk.owns(h.ID) })
		if i < 0 || n.Holders[i].Revoked || n.Holders[i].Shared != tk.req.Shared || n.Holders[i].Limit != tk.req.Limit {
			return g, errGone
		}
		h := n.Holders[i]
		switch want := (store.Grant{From: h.ID, Resume: true}); {
		case h.Group != "":
			g, err = tk.sit(ctx, want, h.Group, store.Seats{First: h.Seat, Last: h.Seat})
		case tk.mode == store.Exclusive:
			g, err = tk.grant(ctx, want)
		default:
			return g, lockstate.ErrGone // it is a member of format 1, which a swap grants again
		}
		if g.Token != 0 || err != nil {
			return g, err
		}
		if err := tk.addName(ctx); err != nil { // waits for a rival's write
			return g, err
		}
	}
	return g, &driver.Busy{Guarded: true}
}
