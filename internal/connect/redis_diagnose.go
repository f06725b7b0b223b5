package connect

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/internal/finding"
)

func (r *redisURL) diagnose(ctx context.Context, client goredis.UniversalClient) []finding.Finding {
	cluster, ok := client.(*goredis.ClusterClient)
	if !ok {
		return r.diagnoseServer(ctx, client)
	}
	var mu sync.Mutex
	masters := map[string][]finding.Finding{}
	err := cluster.ForEachMaster(ctx, func(ctx context.Context, master *goredis.Client) error {
		found := r.diagnoseServer(ctx, master)
		mu.Lock()
		defer mu.Unlock()
		masters[master.Options().Addr] = found
		return nil
	})
	if err != nil {
		return []finding.Finding{finding.New(finding.Fail, "connection", "%v", err)}
	}
	var all []finding.Finding
	for _, addr := range slices.Sorted(maps.Keys(masters)) {
		all = append(all, onHost(addr, masters[addr])...)
	}
	return all
}

// diagnoseRedlock fails for want of a majority, never for one server.
func (r *redisURL) diagnoseRedlock(ctx context.Context, clients []goredis.UniversalClient) []finding.Finding {
	found := make([][]finding.Finding, len(clients))
	var wg sync.WaitGroup
	for i, client := range clients {
		wg.Go(func() { found[i] = onHost(r.hosts[i], r.diagnoseServer(ctx, client)) })
	}
	wg.Wait()

	usable, needed := len(clients), len(clients)/2+1
	for _, server := range found {
		failed := false
		for i, f := range server {
			if f.Level == finding.Fail && f.Topic != "eviction" { // that one is a danger, not an outage
				server[i].Level, failed = finding.Warn, true
			}
		}
		if failed {
			usable--
		}
	}
	level := finding.OK
	if usable < needed {
		level = finding.Fail
	} else if usable == needed {
		level = finding.Warn
	}
	majority := finding.New(level, "majority", "%d of %d servers are usable, and a lock needs %d", usable, len(clients), needed)
	return append(slices.Concat(found...), majority)
}

func onHost(host string, found []finding.Finding) []finding.Finding {
	for i := range found {
		found[i].Text = host + ": " + found[i].Text
	}
	return found
}

// diagnoseServer reads INFO, which hosted servers allow where they forbid CONFIG.
func (r *redisURL) diagnoseServer(ctx context.Context, client goredis.Cmdable) []finding.Finding {
	text, err := client.Info(ctx).Result()
	if goredis.IsPermissionError(err) {
		return []finding.Finding{finding.New(finding.Warn, "settings", "unknown, as this user may not run INFO; give it +info")}
	} else if err != nil {
		return []finding.Finding{finding.New(finding.Fail, "connection", "%v", err)}
	}
	info := map[string]string{}
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		info[key] = value
	}

	found := []finding.Finding{redisVersion(info), redisRole(info), redisDurability(ctx, client, info), redisEviction(info), r.failover(info)}
	if info["cluster_enabled"] == "1" && r.mode != "cluster" {
		found = append(found, finding.New(finding.Fail, "cluster", "this is a node of a Cluster; add mode=cluster to the URL"))
	}
	return found
}

func redisVersion(info map[string]string) finding.Finding {
	major, _, _ := strings.Cut(info["redis_version"], ".")
	if n, err := strconv.Atoi(major); err == nil && n < 5 {
		return finding.New(finding.Fail, "version", "Redis %s, whose scripts cannot write after reading the clock; upgrade it", info["redis_version"])
	}
	return finding.New(finding.OK, "version", "Redis %s", info["redis_version"])
}

func redisRole(info map[string]string) finding.Finding {
	switch {
	case info["redis_mode"] == "sentinel":
		return finding.New(finding.Fail, "read-only", "this is a Sentinel; add master_name=NAME to the URL")
	case info["role"] != "master":
		return finding.New(finding.Fail, "read-only", "this is a replica; connect to the master")
	}
	return finding.New(finding.OK, "read-only", "no")
}

func redisDurability(ctx context.Context, client goredis.Cmdable, info map[string]string) finding.Finding {
	const advice = "set appendonly yes and appendfsync always, or keep a restarted server away for one lease"
	if info["aof_enabled"] != "1" {
		return finding.New(finding.Warn, "durability", "appendonly is off, so a restart can forget held locks; %s", advice)
	}
	switch fsync := client.ConfigGet(ctx, "appendfsync").Val()["appendfsync"]; fsync {
	case "always":
		return finding.New(finding.OK, "durability", "a grant is flushed before it is returned")
	case "":
		return finding.New(finding.Warn, "durability", "appendonly is on, and appendfsync cannot be read; unless it is always, a crash of the host can lose a grant")
	default:
		return finding.New(finding.Warn, "durability", "appendfsync is %s, so a crash of the host can lose a grant; %s", fsync, advice)
	}
}

func redisEviction(info map[string]string) finding.Finding {
	switch policy := info["maxmemory_policy"]; {
	case policy == "noeviction":
		return finding.New(finding.OK, "eviction", "noeviction")
	case policy == "":
		return finding.New(finding.Warn, "eviction", "the server does not say; make sure that it never evicts keys")
	case info["maxmemory"] == "0":
		return finding.New(finding.Warn, "eviction", "%s will evict held locks once maxmemory is set; set maxmemory-policy noeviction", policy)
	default:
		return finding.New(finding.Fail, "eviction", "%s evicts held locks when memory is full; set maxmemory-policy noeviction", policy)
	}
}

func (r *redisURL) failover(info map[string]string) finding.Finding {
	switch connected, _ := strconv.Atoi(info["connected_slaves"]); {
	case connected < r.replicas:
		return finding.New(finding.Fail, "replicas", "%d connected, and a grant waits for %d; bring them back, or lower replicas in the URL", connected, r.replicas)
	case connected > r.replicas:
		return finding.New(finding.Warn, "replicas", "%d connected, and a grant waits for %d, so a failover can lose a lock; add replicas=%d to the URL, or use redis.WithReplicas",
			connected, r.replicas, connected)
	case connected == 0:
		return finding.New(finding.OK, "replicas", "none connected")
	default:
		return finding.New(finding.OK, "replicas", "%d connected, and a grant waits for all", connected)
	}
}
