package drivertest_test

import (
	"context"
	"errors"
	"flag"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/sqllock/drivertest"
)

// This file stands for the drivers that others write.

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "16") // most cases wait for a lease; the command line overrides this
	goleak.VerifyTestMain(m)
}

func TestOutsideDriverConforms(t *testing.T) {
	for name, c := range map[string]struct {
		wrap     func(*outside) driver.Driver
		features drivertest.Features
	}{
		"three methods": {func(d *outside) driver.Driver { return struct{ driver.Driver }{d} }, drivertest.Expiry},
		"with options":  {func(d *outside) driver.Driver { return d }, drivertest.Expiry | drivertest.List | drivertest.Revoke},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := c.wrap(&outside{held: map[string]*entry{}})
			drivertest.Run(t, drivertest.Backend{Open: func(*testing.T) driver.Driver { return d }, Features: c.features})
		})
	}
}

// outside keeps exclusive locks in a map, and gives no hints.
type outside struct {
	mu    sync.Mutex
	held  map[string]*entry
	token int64
}

type entry struct {
	driver.Info
	id string
}

func (d *outside) live(name string) *entry {
	if e := d.held[name]; e != nil && time.Now().Before(e.ExpiresAt) {
		return e
	}
	return nil
}

func (d *outside) Acquire(_ context.Context, req driver.Request) (driver.Grant, error) {
	if req.Shared || req.Limit > 0 {
		return driver.Grant{}, errors.ErrUnsupported
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if e := d.live(req.Name); e != nil && e.id != req.ID {
		return driver.Grant{}, new(driver.Busy)
	}
	d.token++
	now := time.Now()
	d.held[req.Name] = &entry{driver.Info{Name: req.Name, Owner: req.Owner, Token: d.token, AcquiredAt: now, ExpiresAt: now.Add(req.Lease)}, req.ID}
	return req.Grant(d.token), nil
}

func (d *outside) Renew(_ context.Context, grants []driver.Grant) []error {
	d.mu.Lock()
	defer d.mu.Unlock()
	errs := make([]error, len(grants))
	for i, g := range grants {
		switch e := d.live(g.Name); {
		case e == nil || e.id != g.ID || e.Revoked:
			errs[i] = driver.ErrLost
		case !g.Fixed:
			e.ExpiresAt = time.Now().Add(g.Lease)
		}
	}
	return errs
}

func (d *outside) Release(_ context.Context, g driver.Grant) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if e := d.live(g.Name); e == nil || e.id != g.ID {
		return driver.ErrLost
	}
	defer delete(d.held, g.Name)
	if d.held[g.Name].Revoked {
		return driver.ErrLost
	}
	return nil
}

func (d *outside) List(_ context.Context, prefix string) ([]driver.Info, error) {
	return d.describe(func(name string) bool { return strings.HasPrefix(name, prefix) }), nil
}

func (d *outside) Holders(_ context.Context, names []string) ([]driver.Info, error) {
	return d.describe(func(name string) bool { return slices.Contains(names, name) }), nil
}

func (d *outside) describe(match func(name string) bool) (infos []driver.Info) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for name := range d.held {
		if e := d.live(name); e != nil && match(name) {
			e.ListedAt = time.Now()
			infos = append(infos, e.Info)
		}
	}
	return infos
}

func (d *outside) Revoke(_ context.Context, name string, token int64) error {
	return d.takeAway(name, token, func(e *entry) { e.Revoked = true })
}

func (d *outside) ForceRelease(_ context.Context, name string, token int64) error {
	return d.takeAway(name, token, func(*entry) { delete(d.held, name) })
}

func (d *outside) takeAway(name string, token int64, how func(*entry)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if e := d.live(name); e != nil && (token == 0 || token == e.Token) {
		how(e)
	} else if token != 0 {
		return driver.ErrLost
	}
	return nil
}
