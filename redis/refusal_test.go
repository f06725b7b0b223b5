package redis_test

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/redis"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
)

func TestBadSetUpsAreRefusedWithoutIO(t *testing.T) {
	client := func(addr string, db int) *goredis.Client {
		c := goredis.NewClient(&goredis.Options{Addr: addr, DB: db, Dialer: func(context.Context, string, string) (net.Conn, error) {
			t.Error("the driver dialled")
			return nil, net.ErrClosed
		}})
		t.Cleanup(func() { _ = c.Close() })
		return c
	}
	ring := goredis.NewRing(&goredis.RingOptions{})
	defer func() { _ = ring.Close() }()
	type clients = []goredis.UniversalClient
	a, b := client("a:1", 0), client("b:1", 0)
	wrapped := struct{ goredis.UniversalClient }{a}

	for _, c := range []struct {
		driver driver.Driver
		says   string
	}{
		{redis.New(nil), "client is nil"},
		{redis.New((*goredis.Client)(nil)), "client is nil"},
		{redis.New((*goredis.ClusterClient)(nil)), "client is nil"},
		{redis.New(ring), "Ring"},
		{redis.New(a, redis.WithReplicas(0, time.Second)), "at least 1"},
		{redis.New(a, redis.Option{}, redis.WithReplicas(1, 0)), "from 1ms"},
		{redis.New(wrapped, redis.WithReplicas(1, time.Second)), "WithReplicas needs"},
		{redis.NewRedlock(nil), "no clients"},
		{redis.NewRedlock(clients{a, nil, b}), "server 2"},
		{redis.NewRedlock(clients{a, b, a}), "servers 1 and 3"},
		{redis.NewRedlock(clients{a, b, client("b:1", 1)}), "servers 2 and 3"},
		{redis.NewRedlock(clients{wrapped, b, wrapped}), "servers 1 and 3"},
	} {
		l := sqllock.New(c.driver)
		_, acquireErr := l.Acquire(t.Context(), "name")
		_, listErr := l.List(t.Context(), "")
		for _, err := range []error{acquireErr, listErr, l.Revoke(t.Context(), "name")} {
			if err == nil || !strings.Contains(err.Error(), c.says) || errors.Is(err, sqllock.ErrUnavailable) || errors.Is(err, sqllock.ErrLocked) ||
				!errors.Is(err, sqllock.ErrInvalidArgument) && !errors.Is(err, errors.ErrUnsupported) {
				t.Errorf("got %v, want a lasting error that says %q", err, c.says)
			}
		}
		if err := l.Close(t.Context()); err != nil {
			t.Error(err)
		}
	}
}
