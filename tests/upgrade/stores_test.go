package upgrade_test

import (
	"context"
	"crypto/rand"
	"log/slog"
	"testing"
	"time"

	zookeeper "github.com/go-zookeeper/zk"
	"github.com/redis/go-redis/v9"

	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/kit"
	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/tests/internal/targets"
)

// opens checks the names "held", "revoked" and "tick 😀" of a store.
func opens(ctx context.Context, t *testing.T, l *sqllock.Locker) {
	for name, revoked := range map[string]bool{"held": false, "revoked": true} {
		kit.Busy(ctx, t, l, name)
		infos, err := l.List(ctx, name)
		check.OK(t, err)
		if len(infos) != 1 || infos[0].Owner != "Zoë" || infos[0].Revoked != revoked {
			t.Errorf("%q is listed as %+v", name, infos)
		}
	}
	ticksOn(ctx, t, l, "tick 😀")
}

func TestRedisKeysStillOpen(t *testing.T) {
	t.Parallel()
	server := servers.Private(t, servers.Redis)
	ctx, client := check.Context(t), redis.NewClient(&redis.Options{Addr: server.Addr})
	defer func() { _ = client.Close() }()
	// As version 0.2.0 wrote them.
	const handle = "sqllock1.eyJuIjoiZGV0YWNoZWQiLCJpIjoiWVRVeFptVTFZalJsTlRZeU5XTmpaRFkyTXpVeVlqZG1PRFpqTkRrek5EZz0iLCJ0IjoxNzk4NTkzMTM2MDcyNjgwfSrL6wA"
	for key, value := range map[string]string{
		"sqllock:{d1}:lock:held":     "7713184df7c010bccadebf20c796b730 h- 1798593136033799 1798593136033799 Zoë",
		"sqllock:{cd}:lock:revoked":  "613228fea6e0da9ddd41337b8f2f81be r- 1798593136047395 1798593136047395 Zoë",
		"sqllock:{96}:lock:detached": "61844d00747601e4deb796cc24032e15 h- 1798593136072680 1798593136072680 Zoë",
		"sqllock:{96}:token":         "1798593136072680",
		"sqllock:{5a}:tick:tick 😀":   "1767323045000006",
	} {
		check.OK(t, client.Set(ctx, key, value, lease).Err())
	}
	l := targets.Store{URL: server.URL}.Locker(t)
	opens(ctx, t, l)
	lock, err := l.Resume(ctx, handle)
	check.OK(t, err)
	check.Equal(t, "the token rose", lock.Token() > 1798593136072680, true)
}

func TestZooKeeperNodesStillOpen(t *testing.T) {
	kit.Slow(t)
	t.Parallel()
	server := servers.Shared(t, servers.ZooKeeper)
	conn, events, err := zookeeper.Connect([]string{server.Addr}, time.Minute, zookeeper.WithLogger(slog.NewLogLogger(slog.DiscardHandler, slog.LevelInfo)))
	check.OK(t, err)
	defer func() {
		conn.Close()
		for open := true; open; {
			_, open = <-events
		}
	}()
	root := "/" + rand.Text()
	create := func(path, data string, flags int32) string {
		path, err := conn.Create(root+path, []byte(data), flags, zookeeper.WorldACL(zookeeper.PermAll))
		check.OK(t, err)
		return path
	}
	// As the manuals of versions 0.1.0 and 0.2.0 give them.
	const holder, label = "/7713184df7c010bccadebf20c796b730-", `{"owner":"Zoë"}`
	for _, path := range []string{"", "/locks", "/ticks"} {
		create(path, "", 0)
	}
	create("/ticks/tick%20%F0%9F%98%80", "1767323045000006", 0)
	create("/locks/held", "sqllock", 0)
	create("/locks/held"+holder, label, zookeeper.FlagEphemeralSequential)
	create("/locks/revoked", "sqllock", 0)
	_, err = conn.Set(create("/locks/revoked"+holder, label, zookeeper.FlagEphemeralSequential), []byte(label), -1)
	check.OK(t, err)
	opens(check.Context(t), t, targets.Store{URL: "zk://" + server.Addr + root}.Locker(t))
}
