package conn

import (
	"errors"
	"slices"
	"sync"

	"github.com/go-zookeeper/zk"

	"github.com/locks/locks/internal/batch"
)

const (
	writeLanes = 2
	// maxWrites keeps a transaction of the longest names and labels under the
	// server's default limit of 1 MB on a request.
	maxWrites = 100

	// AnyVersion makes an Op apply whatever the version of its node.
	AnyVersion = -1
)

// Op is one of the four kinds of request that the client's Multi takes.
type Op = any

// write is operations that succeed or fail together.
type write struct {
	key     string // writes with one key never share a transaction
	ops     []Op
	results []zk.MultiResponse
	err     error
}

// Check fails unless the node exists, at that version.
func Check(path string, version int32) Op {
	return &zk.CheckVersionRequest{Path: path, Version: version}
}

// Delete removes a node that has no children.
func Delete(path string) Op { return &zk.DeleteRequest{Path: path, Version: AnyVersion} }

// Write applies all of ops or none, along with whatever else is waiting. It passes
// through the quorum even if it only checks, or is refused, so a read that follows
// it on the same session sees everything that was committed before.
func (s *Session) Write(key string, ops ...Op) ([]zk.MultiResponse, error) {
	w := &write{key: key, ops: ops}
	if err := s.writes.Do(s.ctx, key, w); err != nil {
		return nil, zk.ErrClosing
	}
	return w.results, w.err
}

// WriteEach makes an independent Write of op for each path, and returns their errors.
func (s *Session) WriteEach(paths []string, op func(path string) Op) []error {
	writes := make([]*write, len(paths))
	for i, path := range paths {
		writes[i] = &write{key: path, ops: []Op{op(path)}}
	}
	errs := make([]error, len(paths))
	for i, c := range s.writes.StartAll(s.ctx, writes, func(w *write) string { return w.key }) {
		errs[i] = zk.ErrClosing
		if c.Wait() == nil {
			errs[i] = c.Item.err
		}
	}
	return errs
}

// commit runs one batch. Two nodes of one name must not be created in one
// transaction, since its id is the token of both.
func (s *Session) commit(calls []*batch.Call[*write]) {
	var rounds [][]*write
	round := 0
	for i, c := range calls {
		round++
		if i == 0 || c.Key != calls[i-1].Key {
			round = 0
		}
		if round == len(rounds) {
			rounds = append(rounds, nil)
		}
		rounds[round] = append(rounds[round], c.Item)
	}
	for _, writes := range rounds {
		s.transact(writes)
	}
}

func (s *Session) transact(writes []*write) {
	var ops []Op
	for _, w := range writes {
		ops = append(ops, w.ops...)
	}
	results, err := s.Client.Multi(ops...)
	if err == nil && len(results) != len(ops) {
		err = errors.New("ZooKeeper answered a transaction with the wrong number of results")
	}
	if len(writes) > 1 && slices.ContainsFunc(results, func(r zk.MultiResponse) bool { return r.Error != nil }) {
		// One refusal undid them all, and the server names only the first.
		var wg sync.WaitGroup
		for _, w := range writes {
			wg.Go(func() { s.transact([]*write{w}) })
		}
		wg.Wait()
		return
	}
	for _, w := range writes {
		n := min(len(w.ops), len(results))
		w.results, w.err, results = results[:n], err, results[n:]
	}
}
