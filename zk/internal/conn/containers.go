package conn

import (
	"errors"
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
	mu   sync.Mutex
	dirs map[string]bool // true if it was spare at the last sweep too
}

// Leave has the container dir deleted soon, if it is empty then.
func (s *Session) Leave(dir string) {
	s.spare.mu.Lock()
	defer s.spare.mu.Unlock()
	s.spare.dirs[dir] = false
}

// Reuse undoes Leave. It reports whether dir was left, and so is likely to exist.
func (s *Session) Reuse(dir string) bool {
	s.spare.mu.Lock()
	defer s.spare.mu.Unlock()
	_, left := s.spare.dirs[dir]
	delete(s.spare.dirs, dir)
	return left
}

// due removes and returns those that were spare at the last call, or all.
func (p *spare) due(all bool) (due []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for dir, old := range p.dirs {
		if old || all {
			due = append(due, dir)
			delete(p.dirs, dir)
		} else {
			p.dirs[dir] = true
		}
	}
	return due
}

// sweep deletes spare containers. The server refuses if one is in use, and
// whatever fails here is left to its next user, or to the server.
func (s *Session) sweep(all bool) {
	s.sweeping.Lock()
	defer s.sweeping.Unlock()
	// In parts, so that no renewal queues behind them all.
	for part := range slices.Chunk(s.spare.due(all), maxWrites*writeLanes) {
		_ = s.WriteEach(part, Delete)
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
