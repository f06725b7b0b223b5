package table

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/locks/locks/dialect"
	"github.com/locks/locks/internal/census"
	"github.com/locks/locks/internal/lockstate"
	"github.com/locks/locks/internal/store"
	"github.com/locks/locks/sqllock/driver"
)

const (
	listPage  = 1000
	listLimit = 10 * time.Second // for one page
)

// count runs a reading of names on a connection of its own.
func (t *Table) count(ctx context.Context, read func(context.Context, *sql.Conn, store.Dialect) ([]census.Name, error)) (names []census.Name, err error) {
	// A listing decides nothing, so a replica will do.
	detect := func(ctx context.Context, conn *sql.Conn) (store.Dialect, error) {
		d, err := t.detect(ctx, conn)
		if errors.Is(err, store.ErrReplica) {
			return dialect.Inspect(ctx, t.db, conn, t.schema)
		}
		return d, err
	}
	err = reconnecting(ctx, func() error {
		return whileConflict(ctx, func() error {
			return t.pool.Do(ctx, listLimit, detect, func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
				names, err = read(ctx, conn, d)
				return err
			})
		})
	})
	if err != nil && ctx.Err() != nil {
		return nil, t.pool.Blame(ctx.Err())
	}
	return names, err
}

func appendInfos(infos []driver.Info, names []census.Name) []driver.Info {
	for _, n := range names {
		for _, h := range n.Holders {
			infos = append(infos, h.Info)
		}
	}
	return infos
}

// List implements driver.Lister.
func (t *Table) List(ctx context.Context, prefix string) (infos []driver.Info, err error) {
	// This is longer than any name, and no character is greater.
	end := prefix + strings.Repeat(string(utf8.MaxRune), 129)
	for from := prefix; ; {
		page, err := t.count(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) ([]census.Name, error) {
			return census.Page(ctx, conn, d, from, end, listPage)
		})
		if err != nil {
			return nil, err
		}
		infos = appendInfos(infos, page)
		if len(page) < listPage {
			return infos, nil
		}
		from = page[len(page)-1].Name + "\x01" // no name has a NUL
	}
}

// Holders implements driver.Inspector.
func (t *Table) Holders(ctx context.Context, names []string) (infos []driver.Info, err error) {
	for some := range slices.Chunk(names, 10*listPage) {
		page, err := t.count(ctx, func(ctx context.Context, conn *sql.Conn, d store.Dialect) ([]census.Name, error) {
			return census.Of(ctx, conn, d, some)
		})
		if err != nil {
			return nil, err
		}
		infos = appendInfos(infos, page)
	}
	return infos, nil
}

// read describes one name, after the operations on it that came earlier.
func (t *Table) read(ctx context.Context, name string) (census.Name, error) {
	var names []census.Name
	err := reconnecting(ctx, func() error {
		return whileConflict(ctx, func() error {
			return t.run(ctx, &operation{name: name, lease: time.Minute, alone: func(ctx context.Context, conn *sql.Conn, d store.Dialect) (err error) {
				names, err = census.Of(ctx, conn, d, []string{name})
				return err
			}})
		})
	})
	if err != nil {
		return census.Name{}, err
	}
	return names[0], nil
}

// Revoke and ForceRelease act on those who hold the name at their first reading,
// so that a late or repeated write never hits their successors.

// Revoke implements driver.Revoker.
func (t *Table) Revoke(ctx context.Context, name string, _ int64) error {
	n, err := t.read(ctx, name)
	if err != nil || len(n.Holders) == 0 {
		return err
	}
	if n.Group == "" {
		ids := idsOf(n)
		return t.swap(ctx, time.Minute, &swap{name: name, eager: true, apply: func(n *lockstate.State) error {
			n.Revoke(ids)
			return nil
		}})
	}
	var last int64
	for _, h := range n.Holders {
		last = max(last, h.Token)
	}
	return reconnecting(ctx, func() error {
		return t.alone(ctx, name, time.Minute, func(ctx context.Context, conn *sql.Conn, q store.Queue) error {
			return q.RevokeMembers(ctx, conn, name, n.Group, last)
		})
	})
}

func idsOf(n census.Name) []string {
	ids := make([]string, len(n.Holders))
	for i, h := range n.Holders {
		ids[i] = h.ID
	}
	return ids
}

// ForceRelease implements driver.Revoker.
func (t *Table) ForceRelease(ctx context.Context, name string, _ int64) error {
	n, err := t.read(ctx, name)
	if err != nil || len(n.Holders) == 0 {
		return err
	}
	if n.Group == "" {
		ids, s := idsOf(n), &swap{name: name, eager: true}
		s.apply = func(n *lockstate.State) error {
			n.ForceRelease(ids, len(s.refused) == 0)
			return nil
		}
		return t.swap(ctx, time.Minute, s)
	}

	edits := make([]*store.Edit, len(n.Holders))
	for i, h := range n.Holders {
		edits[i] = &store.Edit{Name: name, ID: h.ID, Group: h.Group, Seat: h.Seat}
	}
	for some := range slices.Chunk(sorted(edits), driver.MaxRenewals) {
		err := reconnecting(ctx, func() error {
			return t.alone(ctx, name, time.Minute, func(ctx context.Context, conn *sql.Conn, q store.Queue) error {
				return q.EditMembers(ctx, conn, store.Free, some)
			})
		})
		if err != nil {
			return err
		}
	}
	t.lapseIfEmpty(ctx, name, n.Group)
	// If the name is now free and no guard is open, this makes their later guards fail.
	return t.alone(ctx, name, time.Minute, func(ctx context.Context, conn *sql.Conn, q store.Queue) error {
		_, err := q.Grant(ctx, conn, store.Grant{Name: name})
		return err
	})
}

// evict frees a holder that has no Locker, if it is still there.
func (t *Table) evict(ctx context.Context, h census.Holder) error {
	g := driver.Grant{Name: h.Name, ID: h.ID, Token: h.Token, Lease: time.Minute}
	var err error
	switch {
	case h.Group != "":
		g.Ref = memberRef(h.Group, h.Seat)
		fallthrough
	case !h.Shared && h.Limit == 0:
		err = t.free(ctx, g, true)
	default:
		err = t.releaseBySwap(ctx, g)
	}
	if errors.Is(err, driver.ErrLost) {
		return nil
	}
	return err
}

var errBehind = fmt.Errorf("%w: a read does not show the lock that was just granted, so a proxy sends reads to a replica that is behind; "+
	"route the statements of sqllock to the primary", driver.ErrUnavailable)

// LastTick implements driver.TickRecorder. A reading that shows the grant has
// every tick that was recorded before it, whichever server has answered.
func (t *Table) LastTick(ctx context.Context, g driver.Grant) (tick, now time.Time, err error) {
	n, err := t.read(ctx, g.Name)
	if err == nil && g.ID != "" && !slices.Contains(idsOf(n), g.ID) {
		g.Fixed = true // only a write can tell a loss, and this one extends nothing
		return tick, now, cmp.Or(t.Renew(ctx, []driver.Grant{g})[0], errBehind)
	}
	return n.LastTick, n.Now, err
}

// RecordTick implements driver.TickRecorder.
func (t *Table) RecordTick(ctx context.Context, g driver.Grant, tick time.Time) error {
	return t.swap(ctx, g.Lease, &swap{name: g.Name, eager: true, apply: func(n *lockstate.State) error { return n.RecordTick(g.ID, tick) }})
}
