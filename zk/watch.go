package zk

import "sync"

// watches is who waits for which node. A path has an entry from when its watch
// is asked for until that fires, even with no waiter left: a watch cannot be
// withdrawn, and the client's memory would grow with each one set again.
type watches struct {
	mu     sync.Mutex
	byPath map[string]map[*claim]func()
}

// add reports whether the caller must set the watch.
func (w *watches) add(path string, c *claim, wake func()) (first bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.byPath == nil {
		w.byPath = map[string]map[*claim]func(){}
	}
	if first = w.byPath[path] == nil; first {
		w.byPath[path] = map[*claim]func(){}
	}
	w.byPath[path][c] = wake
	return first
}

func (w *watches) remove(path string, c *claim) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.byPath[path], c)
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
	w.byPath = nil
}

// watch has wake called when the node at path changes or goes. The caller has c.mu.
func (c *claim) watch(path string, wake func()) error {
	s := c.session
	s.watches.remove(c.watching, c)
	c.watching = path
	if !s.watches.add(path, c, wake) {
		return nil
	}
	// Unlike ExistsW, this leaves no watch behind if the node has gone.
	_, _, _, err := s.conn.GetW(path)
	if err != nil {
		s.watches.remove(path, c)
		s.watches.fire(path)
	}
	return err
}
