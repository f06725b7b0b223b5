package conn

import (
	"sync"

	"github.com/go-zookeeper/zk"
)

// watches is who waits for which node. A path has an entry from when its watch
// is asked for until that fires or its connection ends.
//
// The client knows of no watch. It would restore them on a new connection in a
// data race with its own reader (go-zookeeper/zk#35), and could miss a change.
// So flag turns a plain read into a watch on its way out, and on a new
// connection every waiter looks again.
type watches struct {
	mu     sync.Mutex
	byPath map[string]map[string]func()
}

// add reports whether the caller must set the watch.
func (w *watches) add(path, id string, wake func()) (first bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	first = w.byPath[path] == nil
	if first {
		w.byPath[path] = map[string]func(){}
	}
	w.byPath[path][id] = wake
	return first
}

// notice is the client's event callback.
func (w *watches) notice(e zk.Event) {
	if e.State == zk.StateHasSession {
		w.fireAll()
	}
	w.fire(e.Path)
}

func (w *watches) fire(path string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, wake := range w.byPath[path] {
		wake()
	}
	delete(w.byPath, path)
}

func (w *watches) fireAll() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, waiters := range w.byPath {
		for _, wake := range waiters {
			wake()
		}
	}
	clear(w.byPath)
}

// Unwatch undoes Watch.
func (s *Session) Unwatch(path, id string) {
	s.watches.mu.Lock()
	defer s.watches.mu.Unlock()
	delete(s.watches.byPath[path], id)
}

// Watch has wake called once, when the node at path changes or goes, or the
// connection does. id tells the watchers of one path apart.
func (s *Session) Watch(path, id string, wake func()) error {
	if !s.watches.add(path, id, wake) {
		return nil
	}
	// Unlike Exists, this leaves no watch behind if the node has gone.
	_, _, err := s.Client.Get(path)
	if err != nil {
		s.Unwatch(path, id)
		s.watches.fire(path)
	}
	return err
}
