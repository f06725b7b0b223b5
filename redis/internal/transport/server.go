package transport

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/internal/batch"
)

// Config is the settings of a Server.
type Config struct {
	// Replicas, or all that the master has had if those are more, must confirm
	// each durable op within ReplicaTimeout.
	Replicas       int
	ReplicaTimeout time.Duration
	// Unchecked leaves the server's Condition unread, so that it refuses no op.
	Unchecked bool
	// Probe returns an op that creates its one key for the given time. The keys
	// for different i, from 0 to 63, have different hash tags.
	Probe func(i int, nonce string, life time.Duration) *Op
}

// Server is what one client reaches: a Redis process, the master that Sentinel
// names, or a Cluster.
type Server struct {
	Listener Listener

	config  Config
	client  goredis.UniversalClient
	cluster clusterClient // nil unless the client is one
	refusal error         // why the set-up cannot be used, if it cannot

	packing packing
	strays  strays
	ailing  atomic.Bool // its last answer to a Poll was a failure, or overdue

	pipe  *pipe    // unless it is a Cluster
	pipes sync.Map // of a Cluster, by the address of the master
}

// New returns the server that client reaches, without I/O. If the client cannot
// be used, every op fails with [Server.Err].
func New(client goredis.UniversalClient, config Config) *Server {
	s := &Server{config: config, client: client, Listener: Listener{client: client}, refusal: vet(client)}
	s.pipe = newPipe(s)
	s.cluster, _ = client.(clusterClient)
	if s.cluster != nil {
		s.packing.forbid()
	}
	if s.refusal == nil && config.Replicas > 0 {
		s.refusal = s.needsKnownClient("WithReplicas")
	}
	return s
}

// Refusing returns a server on which every op fails with err.
func Refusing(err error) *Server { return &Server{refusal: err} }

// Err says why the server cannot be used, if it cannot.
func (s *Server) Err() error { return s.refusal }

// Do runs one op.
func (s *Server) Do(ctx context.Context, o *Op) Result {
	if s.cluster != nil || s.refusal != nil {
		return s.DoAll(ctx, []*Op{o})[0]
	}
	return s.collect(ctx, s.pipe.queue.Start(ctx, o.keys[0], o))
}

// DoAll runs ops in as few flights as it can, and in no particular order.
func (s *Server) DoAll(ctx context.Context, ops []*Op) []Result {
	return s.doAll(ctx, ops, func(o *Op) string { return o.keys[0] })
}

// Read is DoAll for ops that write nothing. They need not queue behind others
// with their key, so they all take one flight to each master.
func (s *Server) Read(ctx context.Context, ops []*Op) []Result {
	return s.doAll(ctx, ops, func(*Op) string { return "" })
}

func (s *Server) doAll(ctx context.Context, ops []*Op, lane func(*Op) string) []Result {
	results := make([]Result, len(ops))
	shares, err := s.route(ctx, ops)
	if err != nil {
		for i, o := range ops {
			s.strays.drop(o)
			results[i] = Result{Err: err, Untouched: true}
		}
		return results
	}
	calls := make(map[*Op]*batch.Call[*Op], len(ops))
	for p, share := range shares {
		for _, call := range p.queue.StartAll(ctx, share, lane) {
			calls[call.Item] = call
		}
	}
	for i, o := range ops {
		results[i] = s.collect(ctx, calls[o])
	}
	return results
}

// collect returns the result of a queued op, or the error of ctx.
func (s *Server) collect(ctx context.Context, call *batch.Call[*Op]) Result {
	o := call.Item
	if call.Wait() == nil {
		select {
		case <-o.landed:
		case <-ctx.Done():
		}
		select {
		case <-o.landed:
			return o.result
		default:
		}
	}
	taken := o.taken.Swap(true)
	if !taken {
		s.strays.drop(o)
	}
	return Result{Err: ctx.Err(), Unanswered: taken, Untouched: !taken}
}

// route shares ops out. Each master of a Cluster has its own pipe, so that one
// that has gone silent does not hold up the locks on the others.
func (s *Server) route(ctx context.Context, ops []*Op) (map[*pipe][]*Op, error) {
	if s.refusal != nil || s.cluster == nil {
		return map[*pipe][]*Op{s.pipe: ops}, s.refusal
	}
	shares := map[*pipe][]*Op{}
	return shares, detached(ctx, func(ctx context.Context) (err error) {
		for _, o := range ops {
			if o.master, err = s.cluster.MasterForKey(ctx, o.keys[0]); err != nil {
				return s.explain(err, nil)
			}
			p := s.pipeTo(o.master)
			shares[p] = append(shares[p], o)
		}
		return nil
	})
}

func (s *Server) pipeTo(master *goredis.Client) *pipe {
	p, ok := s.pipes.Load(master.Options().Addr)
	if !ok {
		p, _ = s.pipes.LoadOrStore(master.Options().Addr, newPipe(s))
	}
	return p.(*pipe)
}

// eachMaster asks all masters at once, and returns their answers by address,
// which is empty outside a Cluster.
func eachMaster[T any](ctx context.Context, s *Server, ask func(context.Context, goredis.UniversalClient) (T, error)) (map[string]T, error) {
	if s.refusal != nil {
		return nil, s.refusal
	}
	var mu sync.Mutex
	answers := map[string]T{}
	err := detached(ctx, func(ctx context.Context) (err error) {
		if s.cluster == nil {
			answers[""], err = ask(ctx, s.client)
			return err
		}
		return s.cluster.ForEachMaster(ctx, func(ctx context.Context, node *goredis.Client) error {
			answer, err := ask(ctx, node)
			mu.Lock()
			defer mu.Unlock()
			answers[node.Options().Addr] = answer
			return err
		})
	})
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err != nil:
		return nil, s.explain(err, nil)
	}
	return answers, nil
}

const scanStep = 1000

// Scan returns the keys that match pattern, on every master.
func (s *Server) Scan(ctx context.Context, pattern string) ([]string, error) {
	if err := cmp.Or(s.refusal, s.needsKnownClient("List")); err != nil {
		return nil, err
	}
	found, err := eachMaster(ctx, s, func(ctx context.Context, node goredis.UniversalClient) (keys []string, err error) {
		scan := node.Scan(ctx, 0, pattern, scanStep).Iterator()
		for scan.Next(ctx) {
			keys = append(keys, scan.Val())
		}
		return keys, scan.Err()
	})
	keys := slices.Concat(slices.Collect(maps.Values(found))...)
	slices.Sort(keys)
	return slices.Compact(keys), err // SCAN may repeat a key
}

// Checked reports whether ops depend on the server's [Condition].
func (s *Server) Checked() bool { return !s.config.Unchecked }
