package conn

import (
	"errors"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/go-zookeeper/zk"
)

// MakePath creates a lasting node and its missing ancestors. It works upwards,
// so that it needs no rights above the first node that exists.
func (s *Session) MakePath(p string) error {
	acl, err := s.ACL()
	if err != nil {
		return err
	}
	_, err = s.Client.Create(p, nil, zk.FlagPersistent, acl)
	if errors.Is(err, zk.ErrNoNode) {
		if err = s.MakePath(path.Dir(p)); err == nil {
			_, err = s.Client.Create(p, nil, zk.FlagPersistent, acl)
		}
	}
	if errors.Is(err, zk.ErrNodeExists) {
		return nil
	}
	return err
}

// sweepInterval is how long a container is kept at least, for its next use.
const sweepInterval = time.Second

// spare is the containers that a session has lately left. The server removes
// empty ones too, but by default only 10,000 a minute.
type spare struct {
	mu         sync.Mutex
	young, old map[string]struct{}
}

// Leave has the container dir deleted soon, if it is empty then.
func (s *Session) Leave(dir string) {
	p := &s.spare
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.young == nil {
		p.young = map[string]struct{}{}
	}
	p.young[dir] = struct{}{}
}

// Reuse undoes Leave. It reports whether dir was left, and so is likely to exist.
func (s *Session) Reuse(dir string) bool {
	p := &s.spare
	p.mu.Lock()
	defer p.mu.Unlock()
	before := len(p.young) + len(p.old)
	delete(p.young, dir)
	delete(p.old, dir)
	return len(p.young)+len(p.old) < before
}

// due removes and returns those that were spare at the last call, or all.
func (p *spare) due(all bool) map[string]struct{} {
	p.mu.Lock()
	defer p.mu.Unlock()
	due := map[string]struct{}{}
	maps.Copy(due, p.old)
	p.old, p.young = p.young, nil
	if all {
		maps.Copy(due, p.old)
		p.old = nil
	}
	return due
}

// sweep deletes spare containers. The server refuses if one is in use, and
// whatever fails here is left to its next user, or to the server.
func (s *Session) sweep(all bool) {
	s.sweeping.Lock()
	defer s.sweeping.Unlock()
	var writes []*Write
	for dir := range s.spare.due(all) {
		writes = append(writes, NewWrite(dir, Delete(dir)))
	}
	// In parts, so that no renewal queues behind them all.
	for part := range slices.Chunk(writes, maxWrites*writeLanes) {
		_ = s.WriteAll(part)
	}
}

func (s *Session) keepSweeping() {
	for Sleep(s.ctx, sweepInterval) == nil {
		s.sweep(false)
		s.pool.mu.Lock()
		s.pool.retire(s, idleLimit)
		s.pool.mu.Unlock()
	}
}
