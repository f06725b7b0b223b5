package redis

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/sqllock/driver"
)

const scanStep = 1000

// entry is one grant as a server shows it.
type entry struct {
	driver.Info
	id string
}

func inspectOp(name string) *op { return newOp(inspectScript, []string{lockKey(name)}, "") }

func readEntry(name string, r result) (e entry, held bool, err error) {
	if r.err != nil || r.text == "" {
		return entry{}, false, r.err
	}
	h, ok := parseHolder(r.text)
	if !ok {
		return entry{}, false, foreign(lockKey(name))
	}
	info := driver.Info{Name: name, Owner: h.owner, Token: h.token, Revoked: h.revoked, AcquiredAt: h.since, ListedAt: time.UnixMicro(r.first)}
	if r.second >= 0 {
		info.ExpiresAt = info.ListedAt.Add(time.Duration(r.second+1) * time.Millisecond)
	}
	return entry{Info: info, id: h.id}, true, nil
}

// list leaves out a foreign key, which is no holder.
func (s *server) list(ctx context.Context, prefix string) ([]entry, error) {
	names, err := s.scan(ctx, prefix)
	if err != nil {
		return nil, err
	}
	var entries []entry
	for chunk := range slices.Chunk(names, scanStep) {
		ops := make([]*op, len(chunk))
		for i, name := range chunk {
			ops[i] = inspectOp(name)
		}
		for i, r := range s.doAll(ctx, ops) {
			e, held, err := readEntry(chunk[i], r)
			if held {
				entries = append(entries, e)
			} else if err != nil && !errors.Is(err, errForeign) {
				return nil, err
			}
		}
	}
	return entries, nil
}

// scan returns the names with the prefix that have a lock key.
func (s *server) scan(ctx context.Context, prefix string) ([]string, error) {
	if s.refusal != nil {
		return nil, s.refusal
	}
	if err := s.needsKnownClient("List"); err != nil {
		return nil, err
	}
	var mu sync.Mutex
	names := map[string]struct{}{} // SCAN may repeat a key
	scanNode := func(ctx context.Context, node goredis.Cmdable) error {
		keys := node.Scan(ctx, 0, lockPattern(prefix), scanStep).Iterator()
		for key := range keys.Vals(ctx) {
			if name, ok := nameOf(key); ok {
				mu.Lock()
				names[name] = struct{}{}
				mu.Unlock()
			}
		}
		return keys.Err()
	}
	err := detached(ctx, func(ctx context.Context) error {
		if s.cluster == nil {
			return scanNode(ctx, s.client)
		}
		return s.cluster.ForEachMaster(ctx, func(ctx context.Context, node *goredis.Client) error { return scanNode(ctx, node) })
	})
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, s.explain(err, nil)
	}
	return slices.Collect(maps.Keys(names)), nil
}
