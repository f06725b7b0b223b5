package redis_test

import (
	"context"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/redis"
	"github.com/locks/locks/sqllock"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/tests/internal/servers"
)

// replicaOf starts a replica that reaches master at the address via.
func replicaOf(ctx context.Context, t *testing.T, master *servers.Server, via string) *servers.Server {
	host, port, _ := net.SplitHostPort(via)
	replica := private(t, "--replicaof", host, port)
	inStep(ctx, t, master)
	return replica
}

// inStep waits until a replica confirms a write of master.
func inStep(ctx context.Context, t *testing.T, master *servers.Server) {
	conn := dial(t, master.Addr).Conn()
	defer func() { _ = conn.Close() }()
	eventually(ctx, t, "a replica to catch up", func() bool {
		must(t, conn.FlushAll(ctx).Err())
		return conn.Wait(ctx, 1, 100*time.Millisecond).Val() == 1
	})
}

func TestWaitingForReplicas(t *testing.T) {
	ctx, name := begin(t)
	master := private(t)
	link := proxied(t, master)
	replica := replicaOf(ctx, t, master, link.Addr())
	patient, hasty := store(t, master.URL+"?replicas=1&replica_timeout=4s").Driver, redis.New(dial(t, master.Addr), redis.WithReplicas(1, 20*time.Millisecond))
	kept, err := patient.Acquire(ctx, request(name))
	must(t, err)
	_, err = open(t, replica.URL).Acquire(ctx, name)
	broken(t, err, true, "replica")

	link.BlackHole(true)
	_, err = locker(t, hasty).Acquire(ctx, name+"refused")
	broken(t, err, true, "0 of 1 replicas")
	broken(t, hasty.Renew(ctx, []driver.Grant{kept})[0], true, "0 of 1 replicas")
	broken(t, hasty.(driver.TickRecorder).RecordTick(ctx, kept, time.Now()), true, "0 of 1 replicas")
	busy(ctx, t, locker(t, hasty), name)
	// The refused grant is settled. A client that does not wait gets the name.
	unsafe, err := open(t, master.URL+"?best_effort=true").Acquire(ctx, name+"refused")
	must(t, err)

	must(t, dial(t, replica.Addr).Do(ctx, "replicaof", "no", "one").Err())
	promoted := open(t, replica.URL)
	busy(ctx, t, promoted, name)
	rises(t, unsafe.Token(), free(ctx, t, promoted, unsafe.Name()).Token())
}

func TestSentinelFailover(t *testing.T) {
	ctx, name := begin(t)
	master := private(t)
	replica := replicaOf(ctx, t, master, master.Addr)
	sentinel, err := servers.Launch(func(s *servers.Server) error {
		config, err := s.Write("sentinel.conf", fmt.Sprintf("bind 127.0.0.1\nport %s\ndir %s\nsentinel monitor locks 127.0.0.1 %s 1\n"+
			"sentinel down-after-milliseconds locks 1500\nsentinel failover-timeout locks 3000\n", s.Port, s.Dir, master.Port))
		s.Command = []string{master.Command[0], config, "--sentinel"}
		s.Ready = func(ctx context.Context) error { return s.Ask(ctx, "PING\r\nQUIT\r\n", "+PONG") }
		return err
	})
	must(t, err)
	t.Cleanup(sentinel.Close)
	watcher := goredis.NewSentinelClient(&goredis.Options{Addr: sentinel.Addr})
	defer func() { _ = watcher.Close() }()
	eventually(ctx, t, "Sentinel to know the replica", func() bool {
		known := watcher.Replicas(ctx, "locks").Val()
		return len(known) == 1 && known[0]["master-link-status"] == "ok" && !strings.Contains(known[0]["flags"], "disconnected")
	})

	url := "redis://" + sentinel.Addr + "?master_name=locks"
	lock := free(ctx, t, open(t, url), name)
	waiting, granted := make(chan struct{}), make(chan *sqllock.Lock, 1)
	waiter := open(t, url, sqllock.WithObserver(func(_ context.Context, e sqllock.Event) {
		if e.Kind == sqllock.EventBusy {
			close(waiting)
		}
	}))
	go func() {
		next, err := waiter.Acquire(ctx, name)
		if err != nil || lock.Err() == nil {
			t.Errorf("the waiter got %v while the holder had %v", err, lock.Err())
		}
		granted <- next
	}()
	await(ctx, t, waiting, "the waiter")

	master.Crash()
	eventually(ctx, t, "the failover", func() bool { return strings.Join(watcher.GetMasterAddrByName(ctx, "locks").Val(), ":") == replica.Addr })
	_, err = persistently(ctx, t, open(t, url), name)
	is(t, err, sqllock.ErrLocked)
	must(t, lock.Release(ctx))
	if next := await(ctx, t, granted, "the waiter's grant"); next != nil {
		rises(t, lock.Token(), next.Token())
	}
}
