//go:build linux

package faults_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/locks/locks/tests/internal/check"
	"github.com/locks/locks/tests/internal/servers"
)

// ensemble is three ZooKeeper servers. The storm's lease must be 15 ticks or
// more, so the ticks are short. The limits come to the usual 20 s and 10 s.
func ensemble(t *testing.T) *cluster {
	c := &cluster{wiring: newWiring(t), lease: 30 * time.Second}
	c.redial = 4 * time.Second // followers dial a new leader before it listens
	c.masks = true             // a server that is dialed for an election may dial back
	var ports [3][]string      // for the quorum, and for elections
	for i := range ports {
		ports[i] = []string{freePort(t), freePort(t)}
	}
	for i := range ports {
		lines := []string{"tickTime=50", "minSessionTimeout=100", "initLimit=400", "syncLimit=200", "4lw.commands.whitelist=srvr,mntr"}
		for peer := range ports {
			host := "127.0.0.1"
			if peer == i {
				host = inside
			}
			lines = append(lines, fmt.Sprintf("server.%d=%s:%s", peer+1, host, strings.Join(ports[peer], ":")))
		}
		c.members = append(c.members, c.plug(prepare(t, func(s *servers.Server) error {
			_, err := s.Write("myid", fmt.Sprint(i+1))
			return errors.Join(err, servers.ZooKeeperRecipe(lines...)(s))
		}), ports[i]...))
	}
	var starting errgroup.Group
	for _, m := range c.members {
		starting.Go(m.Start)
	}
	check.OK(t, starting.Wait())
	c.leads = func(ctx context.Context, m machine) bool { return m.Ask(ctx, "srvr", "Mode: leader") == nil }
	c.whole = func(ctx context.Context, m machine) bool { return m.Ask(ctx, "mntr", "zk_synced_followers\t2") == nil }
	c.entries, c.recovery = c.addrs(), 5*time.Second
	c.url = "zk://" + strings.Join(c.entries, ",") + "/sqllock"
	return c
}
