package main

import (
	"context"
	"io"
	"log"
	"time"

	client "github.com/go-zookeeper/zk"

	"github.com/locks/locks/tests/internal/servers"
	"github.com/locks/locks/zk"
)

func init() {
	experiments["zk"] = func(l *lab) {
		// A server of its own, since zk.NewLock leaves a node behind for each name.
		server := must(servers.New(servers.ZooKeeper))
		l.cleanup(server.Close)
		contenders := []contender{l.stockZooKeeperLock(server.Addr), l.ours("sqllock zk", zk.New([]string{server.Addr}, "/sqllock"))}
		l.compare("zookeeper", workload{workers: crowd}, contenders...)
		l.compare("zookeeper", workload{workers: crowd, fresh: true}, contenders...)
		l.compare("zookeeper", workload{workers: 1}, contenders...)
	}
}

// stockZooKeeperLock is the client's own recipe, on one session as ours is.
func (l *lab) stockZooKeeperLock(addr string) contender {
	conn, _, err := client.Connect([]string{addr}, 30*time.Second, client.WithLogger(log.New(io.Discard, "", 0)))
	check(err)
	l.cleanup(conn.Close)
	return contender{"go-zookeeper zk.NewLock", func(_ context.Context, name string) error {
		lock := client.NewLock(conn, "/stock/"+name, client.WorldACL(client.PermAll))
		if err := lock.Lock(); err != nil {
			return err
		}
		return lock.Unlock()
	}}
}
