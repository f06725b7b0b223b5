package sqllock

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/locks/locks/sqllock/driver"
)

// Info describes one holder of a name.
type Info = driver.Info

// Waiter describes one place in a name's queue. The goroutines of one Locker
// that wait for a name have one place between them.
type Waiter = driver.Waiter

// List returns the holders of the names that start with prefix, by name and
// then by token. The prefix is plain text, and may be empty.
func (l *Locker) List(ctx context.Context, prefix string) ([]Info, error) {
	var infos []Info
	err := l.administer("list", prefix, nil, func(*config) (err error) {
		inspector, ok := l.driver.(driver.Inspector)
		if !ok {
			return errNoInspector
		}
		if prefix != "" {
			if err := checkName(prefix); err != nil {
				return err
			}
		}
		infos, err = inspector.List(ctx, prefix)
		return err
	})
	if err != nil {
		return nil, err
	}
	sortInfos(infos)
	return infos, nil
}

func sortInfos(infos []Info) {
	slices.SortFunc(infos, func(a, b Info) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), cmp.Compare(a.Token, b.Token))
	})
}

// Holders returns the holders of exactly this name, by token. A free name has none.
func (l *Locker) Holders(ctx context.Context, name string) ([]Info, error) {
	var infos []Info
	err := l.administer("holders of", name, nil, func(*config) error {
		inspector, err := l.inspectorFor(name)
		if err != nil {
			return err
		}
		infos, err = inspect(ctx, inspector, []string{name})
		return err
	})
	return infos, err
}

var errNoInspector = unsupported("List, Holders or Watch")

func (l *Locker) inspectorFor(name string) (driver.Inspector, error) {
	inspector, ok := l.driver.(driver.Inspector)
	if !ok {
		return nil, errNoInspector
	}
	return inspector, checkName(name)
}

func inspect(ctx context.Context, inspector driver.Inspector, names []string) (infos []Info, err error) {
	err = bounded(ctx, func(ctx context.Context) (err error) {
		infos, err = inspector.Holders(ctx, names)
		return err
	})
	if err != nil {
		return nil, err
	}
	sortInfos(infos)
	return infos, nil
}

// Revoke asks the present holders of name to stop, and returns. Each sees
// [ErrRevoked] at its next renewal, within a third of its lease. The name stays
// theirs until they release it or their lease ends, so holders never overlap.
// Its option is [IfToken].
func (l *Locker) Revoke(ctx context.Context, name string, opts ...Option) error {
	return l.takeAway(ctx, "revoke", name, opts, driver.Revoker.Revoke)
}

// ForceRelease frees name before its holders know, so a new holder may overlap
// with an old one until that one's next renewal. An open [Lock.Guard] still
// keeps the new holder out. Prefer [Locker.Revoke]. Its option is [IfToken].
func (l *Locker) ForceRelease(ctx context.Context, name string, opts ...Option) error {
	return l.takeAway(ctx, "force release", name, opts, driver.Revoker.ForceRelease)
}

func (l *Locker) takeAway(ctx context.Context, op, name string, opts []Option, how func(driver.Revoker, context.Context, string, int64) error) error {
	return l.administer(op, name, opts, func(cfg *config) error {
		revoker, ok := l.driver.(driver.Revoker)
		if !ok {
			return unsupported("Revoke or ForceRelease")
		}
		if err := checkName(name); err != nil {
			return err
		}
		defer l.nudgeHead(name, false)
		return bounded(ctx, func(ctx context.Context) error { return how(revoker, ctx, name, cfg.token) })
	})
}

func (l *Locker) administer(op, name string, opts []Option, do func(*config) error) error {
	cfg, err := l.begin(optToken, opts)
	if err != nil {
		return fail(op, name, err)
	}
	defer l.calls.Done()
	return fail(op, name, do(cfg))
}
