package transport

import (
	"context"
	"crypto/rand"
	"slices"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"
)

// packing says whether the ops of different groups may share a command, which
// halves the server's work. A sharding proxy would send them all to the shard
// of the first, and so grant names that are held elsewhere. Until a probe has
// ruled that out, each op has a command of its own.
type packing struct{ state atomic.Int32 }

const (
	packingUnknown int32 = iota
	packingProbing
	packingSafe
	packingUnsafe
)

const (
	probeFrom = 4  // a flight of fewer ops is not worth a probe
	probeKeys = 64 // these fall on one shard of two once in 2^63 tries
)

// size returns the most ops for one command of a flight of n.
func (p *packing) size(ctx context.Context, client goredis.UniversalClient, config Config, n int) int {
	if n >= probeFrom && p.state.CompareAndSwap(packingUnknown, packingProbing) {
		p.state.Store(probe(ctx, client, config))
	}
	if p.state.Load() == packingSafe {
		return maxOps
	}
	return 1
}

func (p *packing) forbid() { p.state.Store(packingUnsafe) }

// probe writes keys of many groups with one command, and sees whether a command
// for each finds its key.
func probe(ctx context.Context, client goredis.UniversalClient, config Config) int32 {
	nonce, ops := rand.Text(), make([]*Op, probeKeys)
	for i := range ops {
		ops[i] = config.Probe(i, nonce, flightLimit)
	}
	err := client.Process(ctx, (&command{ops: ops}).prepare(ctx, true))
	var deletions []goredis.Cmder
	if err == nil {
		deletions, err = client.Pipelined(ctx, func(pipeline goredis.Pipeliner) error {
			for _, o := range ops {
				pipeline.Del(ctx, o.keys[0])
			}
			return nil
		})
	}
	missed := func(deletion goredis.Cmder) bool { return deletion.(*goredis.IntCmd).Val() != 1 }
	switch {
	case err != nil && (!isReply(err) || notNow(err)):
		return packingUnknown
	case err != nil, slices.ContainsFunc(deletions, missed):
		return packingUnsafe
	}
	return packingSafe
}
