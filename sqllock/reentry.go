package sqllock

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/locks/locks/sqllock/driver"
)

// enclosingKey asks a context for the locks that it comes from. Each answer is a
// new slice, with the innermost last.
type enclosingKey struct{}

func enclosing(ctx context.Context) claims {
	around, _ := ctx.Value(enclosingKey{}).(claims)
	return around
}

// insideOf is a context whose bearer is inside some locks.
type insideOf struct {
	context.Context
	locks claims
}

func (c insideOf) Value(key any) any {
	if key == (enclosingKey{}) {
		return append(enclosing(c.Context), c.locks...)
	}
	return c.Context.Value(key)
}

// String keeps fmt from printing the fields of the locks.
func (c insideOf) String() string { return claimValues{c.locks[0]}.String() }

// claimValues is insideOf{k.values, claims{k}} at no cost in memory.
type claimValues struct{ k *claim }

func (claimValues) Deadline() (time.Time, bool) { return time.Time{}, false }
func (claimValues) Done() <-chan struct{}       { return nil }
func (claimValues) Err() error                  { return nil }
func (c claimValues) String() string            { return fmt.Sprintf("sqllock.Lock(%q)", c.k.name()) }

func (c claimValues) Value(key any) any {
	if key == (enclosingKey{}) {
		return append(enclosing(c.k.values), c.k)
	}
	return c.k.values.Value(key)
}

// unreleased returns k, or else the nearest claim that it re-entered and that has
// not been released, or else nil. The caller has locker.mu.
func (k *claim) unreleased() *claim {
	for k != nil && k.released {
		k = k.outer
	}
	return k
}

// grantsOf returns the grants of those locks that are still held, once each.
func grantsOf(around claims) (grants []driver.Grant) {
	seen := map[*hold]bool{}
	for _, k := range around {
		h := k.hold
		h.locker.mu.Lock()
		if k.unreleased() != nil && h.lost == nil && !seen[h] {
			seen[h], grants = true, append(grants, h.grant)
		}
		h.locker.mu.Unlock()
	}
	return grants
}

// reenter answers a call for a name whose lock is among those around it. It
// returns nil, nil if there is none that has not been released.
func (l *Locker) reenter(ctx context.Context, around claims, name string, cfg *config) (*claim, error) {
	for _, k := range slices.Backward(around) {
		if k.name() != name || k.hold.locker.space != l.space {
			continue
		}
		var interrupted error
		if ctx.Err() != nil {
			interrupted = ended(ctx)
		}
		inner, err := k.enter(l, newClaim(context.WithoutCancel(ctx), k.hold), cfg, interrupted)
		if inner != nil && k.hold.ignoresLeaseOf(cfg) {
			cfg.warn(ctx, "re-entry keeps the lock's own lease", name,
				fmt.Errorf("it was granted for %v; give WithLease, WithoutRenewal and WithMaxHold to the outermost call", k.hold.grant.Lease))
		}
		if inner != nil || err != nil {
			return inner, err
		}
	}
	return nil, nil
}

var errOtherLocker = fmt.Errorf("%w, through another Locker", ErrAlreadyHeld)

// enter adds inner to the hold of k, unless k and all around it are released.
func (k *claim) enter(through *Locker, inner *claim, cfg *config, interrupted error) (*claim, error) {
	h, l := k.hold, k.hold.locker
	l.mu.Lock()
	defer l.mu.Unlock()
	outer := k.unreleased()
	if outer == nil || h.finishing {
		return nil, nil
	}
	h.checkDeadline()
	switch {
	case h.lost != nil:
		return nil, h.lost
	case through != l:
		return nil, errOtherLocker
	case l.isClosed:
		return nil, ErrClosed
	case !cfg.reentrant, cfg.limit > 0, h.limit > 0, h.shared && !cfg.shared:
		return nil, ErrAlreadyHeld
	case interrupted != nil:
		return nil, interrupted
	}
	inner.outer = outer
	h.claims = append(h.claims, inner)
	h.minHold = max(h.minHold, cfg.minHold)
	return inner, nil
}

// ignoresLeaseOf reports, once for each hold, that a re-entry asked for another lease.
func (h *hold) ignoresLeaseOf(cfg *config) bool {
	h.locker.mu.Lock()
	defer h.locker.mu.Unlock()
	same := cfg.lease == h.grant.Lease && (!cfg.fixed || h.fixed != nil) && (cfg.maxHold == 0 || cfg.maxHold == h.maxHold)
	if h.warned || !cfg.ownLease || same {
		return false
	}
	h.warned = true
	return true
}
