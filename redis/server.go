package redis

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/internal/batch"
)

// server is what one client reaches: a Redis process, the master that Sentinel
// names, or a Cluster.
type server struct {
	config
	client  goredis.UniversalClient
	cluster clusterClient // nil unless the client is one
	refusal error         // why the set-up cannot be used, if it cannot

	packing  packing
	claims   claims
	listener listener

	pipe  *pipe    // unless it is a Cluster
	pipes sync.Map // of a Cluster, by the address of the master
}

// The two kinds of client, as interfaces so that a type that embeds one counts.
type (
	plainClient interface {
		Options() *goredis.Options
	}
	clusterClient interface {
		MasterForKey(ctx context.Context, key string) (*goredis.Client, error)
		ForEachMaster(ctx context.Context, fn func(context.Context, *goredis.Client) error) error
		ReloadState(ctx context.Context)
	}
)

func newServer(client goredis.UniversalClient, options []Option) *server {
	s := &server{client: client, listener: listener{client: client}}
	if s.cluster, _ = client.(clusterClient); s.cluster != nil {
		s.packing.forbid()
	}
	s.pipe = newPipe(s)
	for _, o := range options {
		if o.err != nil {
			s.refusal = o.err
			return s
		}
		if o.apply != nil {
			o.apply(&s.config)
		}
	}

	_, ring := client.(interface{ Options() *goredis.RingOptions })
	switch v := reflect.ValueOf(client); {
	case client == nil || v.Kind() == reflect.Pointer && v.IsNil():
		s.refusal = invalid("the Redis client is nil")
	case ring:
		s.refusal = invalid("a Ring moves a name to another server when one is down, which admits two holders; use a Cluster client, or NewRedlock")
	case s.replicas > 0:
		s.refusal = s.needsKnownClient("WithReplicas")
	}
	return s
}

// needsKnownClient refuses a wrapper that may be hiding a Cluster, where a
// command without a key would go to any node.
func (s *server) needsKnownClient(what string) error {
	if _, plain := s.client.(plainClient); plain || s.cluster != nil {
		return nil
	}
	return fmt.Errorf("%w: %s needs go-redis's own Client or ClusterClient, not a %T", errors.ErrUnsupported, what, s.client)
}

// do runs one op.
func (s *server) do(ctx context.Context, o *op) result {
	if s.cluster != nil || s.refusal != nil {
		return s.doAll(ctx, []*op{o})[0]
	}
	return s.collect(ctx, s.pipe.queue.Start(ctx, o.keys[0], o))
}

// doAll runs ops in as few flights as it can, and in no particular order.
func (s *server) doAll(ctx context.Context, ops []*op) []result {
	results := make([]result, len(ops))
	shares, err := s.route(ctx, ops)
	if err != nil {
		for i, o := range ops {
			s.claims.drop(o)
			results[i] = result{err: err, untouched: true}
		}
		return results
	}
	calls := make(map[*op]*batch.Call[*op], len(ops))
	for p, share := range shares {
		for _, call := range p.queue.StartAll(ctx, share, func(o *op) string { return o.keys[0] }) {
			calls[call.Item] = call
		}
	}
	for i, o := range ops {
		results[i] = s.collect(ctx, calls[o])
	}
	return results
}

func (s *server) collect(ctx context.Context, call *batch.Call[*op]) result {
	r, taken := await(ctx, call)
	if !taken {
		s.claims.drop(call.Item)
	}
	return r
}

// route shares ops out. Each master of a Cluster has its own pipe, so that one
// that has gone silent does not hold up the locks on the others.
func (s *server) route(ctx context.Context, ops []*op) (map[*pipe][]*op, error) {
	if s.refusal != nil || s.cluster == nil {
		return map[*pipe][]*op{s.pipe: ops}, s.refusal
	}
	shares := map[*pipe][]*op{}
	return shares, detached(ctx, func(ctx context.Context) (err error) {
		for _, o := range ops {
			if o.master, err = s.cluster.MasterForKey(ctx, o.keys[0]); err != nil {
				return s.explain(err, nil)
			}
			p, ok := s.pipes.Load(o.master.Options().Addr)
			if !ok {
				p, _ = s.pipes.LoadOrStore(o.master.Options().Addr, newPipe(s))
			}
			shares[p.(*pipe)] = append(shares[p.(*pipe)], o)
		}
		return nil
	})
}
