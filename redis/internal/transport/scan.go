package transport

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"

	goredis "github.com/redis/go-redis/v9"
)

const scanStep = 1000

// Scan returns the keys that match pattern, on every master.
func (s *Server) Scan(ctx context.Context, pattern string) ([]string, error) {
	if err := cmp.Or(s.refusal, s.needsKnownClient("List")); err != nil {
		return nil, err
	}
	var mu sync.Mutex
	found := map[string]struct{}{} // SCAN may repeat a key
	err := s.eachMaster(ctx, func(ctx context.Context, _ string, node goredis.UniversalClient) error {
		keys := node.Scan(ctx, 0, pattern, scanStep).Iterator()
		for keys.Next(ctx) {
			mu.Lock()
			found[keys.Val()] = struct{}{}
			mu.Unlock()
		}
		return keys.Err()
	})
	if err != nil {
		return nil, err
	}
	return slices.Collect(maps.Keys(found)), nil
}
