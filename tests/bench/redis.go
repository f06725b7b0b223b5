package main

import (
	"context"
	"os"
	"sync"
	"time"

	"github.com/go-redsync/redsync/v4"
	redsyncpool "github.com/go-redsync/redsync/v4/redis/goredis/v9"
	goredis "github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/locks/locks/redis"
	"github.com/locks/locks/tests/internal/servers"
)

func init() {
	experiments["redis"] = func(l *lab) {
		url := stockRedis()
		ours := l.ours("sqllock redis", redis.New(l.goredis(url)))
		check(ours.pair(l.ctx, "first")) // it waits until the server has been up for long enough
		for _, w := range []workload{{workers: crowd}, {workers: crowd, fresh: true}, {workers: 1}} {
			l.compare("Redis", w, l.redsync(url), l.rueidislock(url), ours)
		}
	}
}

// stockRedis is the URL of a server with the default settings. The tests' own
// flushes each write, which would slow every lock that does not batch.
var stockRedis = sync.OnceValue(func() string {
	if os.Getenv(servers.Redis.Variable()) != "" {
		return must(servers.Get(servers.Redis)).URL
	}
	return must(servers.New(servers.Redis, servers.StockRedis...)).URL
})

// goredis returns a client with a connection for each worker.
func (l *lab) goredis(url string) *goredis.Client {
	options := must(goredis.ParseURL(url))
	options.PoolSize = crowd
	client := goredis.NewClient(options)
	l.cleanup(func() { _ = client.Close() })
	return client
}

func (l *lab) redsync(url string) contender {
	locks := redsync.New(redsyncpool.NewPool(l.goredis(url)))
	return contender{"redsync", func(ctx context.Context, name string) error {
		mutex := locks.NewMutex(name)
		err := mutex.LockContext(ctx)
		if err == nil {
			_, err = mutex.UnlockContext(ctx)
		}
		return err
	}}
}

// rueidislock is set up as its manual advises for one server of Redis 7: one
// key for a lock rather than three, and no notices of the client's own writes.
// With its default TryNextAfter, one reply that takes 20 ms hangs the call.
func (l *lab) rueidislock(url string) contender {
	locks := must(rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: must(rueidis.ParseURL(url)), KeyMajority: 1, NoLoopTracking: true, TryNextAfter: time.Minute,
	}))
	l.cleanup(locks.Close)
	return contender{"rueidislock", func(ctx context.Context, name string) error {
		_, release, err := locks.WithContext(ctx, name)
		if err == nil {
			release()
		}
		return err
	}}
}
