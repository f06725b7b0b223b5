package redis_test

import (
	"context"
	"strings"
	"testing"

	"github.com/locks/locks/tests/internal/servers"
)

// node starts a Cluster node that has met the given ones.
func node(ctx context.Context, t *testing.T, others []*servers.Server) *servers.Server {
	bus, err := servers.FreePort()
	must(t, err)
	s := private(t, "--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-require-full-coverage", "no", "--repl-ping-replica-period", "1")
	for _, other := range others {
		must(t, dial(t, other.Addr).Do(ctx, "cluster", "meet", "127.0.0.1", s.Port, bus).Err())
	}
	return s
}

// cluster starts three masters.
func cluster(ctx context.Context, t *testing.T) (nodes []*servers.Server) {
	for i := range 3 {
		s := node(ctx, t, nodes)
		client := dial(t, s.Addr)
		must(t, client.ClusterAddSlotsRange(ctx, i*16384/3, (i+1)*16384/3-1).Err())
		nodes = append(nodes, s)
	}
	for _, s := range nodes {
		client := dial(t, s.Addr)
		eventually(ctx, t, "the Cluster to form", func() bool {
			info := client.ClusterInfo(ctx).Val()
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, "cluster_slots_ok:16384")
		})
	}
	return nodes
}
