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
	err := l.administer("list", prefix, func() (err error) {
		lister, ok := l.driver.(driver.Lister)
		if !ok {
			return unsupported("List")
		}
		if prefix != "" {
			if err := checkName(prefix); err != nil {
				return err
			}
		}
		infos, err = lister.List(ctx, prefix)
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
	err := l.administer("holders of", name, func() error {
		inspector, err := l.inspectorFor(name)
		if err != nil {
			return err
		}
		infos, err = inspect(ctx, inspector, []string{name})
		return err
	})
	return infos, err
}

func (l *Locker) inspectorFor(name string) (driver.Inspector, error) {
	switch d := l.driver.(type) {
	case driver.Inspector:
		return d, checkName(name)
	case driver.Lister:
		return listInspector{d}, checkName(name)
	}
	return nil, unsupported("Holders or Watch")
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

// listInspector serves a driver that can only list by prefix.
type listInspector struct{ driver.Lister }

func (d listInspector) Holders(ctx context.Context, names []string) ([]Info, error) {
	var all []Info
	for _, name := range names {
		infos, err := d.List(ctx, name)
		if err != nil {
			return nil, err
		}
		all = append(all, slices.DeleteFunc(infos, func(i Info) bool { return i.Name != name })...)
	}
	return all, nil
}

// Revoke asks the present holders of name to stop, and returns. Each sees
// [ErrLost] at its next renewal, within a third of its lease. The name stays
// theirs until they release it or their lease ends, so holders never overlap.
func (l *Locker) Revoke(ctx context.Context, name string) error {
	return l.takeAway(ctx, "revoke", name, driver.Revoker.Revoke)
}

// ForceRelease frees name before its holders know, so a new holder may overlap
// with an old one until that one's next renewal. An open [Lock.Guard] still
// keeps the new holder out. Prefer [Locker.Revoke].
func (l *Locker) ForceRelease(ctx context.Context, name string) error {
	return l.takeAway(ctx, "force release", name, driver.Revoker.ForceRelease)
}

func (l *Locker) takeAway(ctx context.Context, op, name string, how func(driver.Revoker, context.Context, string, int64) error) error {
	return l.administer(op, name, func() error {
		revoker, ok := l.driver.(driver.Revoker)
		if !ok {
			return unsupported("Revoke or ForceRelease")
		}
		if err := checkName(name); err != nil {
			return err
		}
		defer l.nudgeHead(name)
		return bounded(ctx, func(ctx context.Context) error { return how(revoker, ctx, name, 0) })
	})
}

func (l *Locker) administer(op, name string, do func() error) error {
	if _, err := l.begin(0, nil); err != nil {
		return fail(op, name, err)
	}
	defer l.calls.Done()
	return fail(op, name, do())
}
