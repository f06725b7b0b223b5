package sqllock

import (
	"container/list"
)

// line is one Locker's queue for one name. Only the waiter at its head talks
// to the store, so any number of waiters cost the store what one does.
type line struct {
	waiters list.List // of *waiter
	// busy is the store's last answer to the head, while that head waits on.
	busy error
	// watchers are out of time, and stay only because the name may be free.
	watchers map[*waiter]struct{}
}

// waiter is one call's place in a line.
type waiter struct {
	line  *line
	place *list.Element
	// wake says "look again": the waiter has reached the head, the line has
	// turned out to be busy, or the name may have become free.
	wake chan struct{}
}

func (w *waiter) nudge() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (l *Locker) join(name string) *waiter {
	w := &waiter{wake: make(chan struct{}, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.line = l.lines[name]; w.line == nil {
		w.line = new(line)
		l.lines[name] = w.line
	}
	w.place = w.line.waiters.PushBack(w)
	return w
}

func (l *Locker) leave(name string, w *waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	wasHead := w.line.waiters.Front() == w.place
	w.line.waiters.Remove(w.place)
	delete(w.line.watchers, w)
	if w.line.waiters.Len() == 0 {
		delete(l.lines, name)
	} else if wasHead {
		w.line.busy = nil
		w.line.head().nudge()
	}
}

func (q *line) head() *waiter { return q.waiters.Front().Value.(*waiter) }

// standing reports whether w is at the head and, if not, why the head waits.
// With watch set, w is nudged as soon as there is such a reason.
func (l *Locker) standing(w *waiter, watch bool) (head bool, busy error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.line.waiters.Front() == w.place {
		return true, nil
	}
	if watch && w.line.busy == nil {
		if w.line.watchers == nil {
			w.line.watchers = map[*waiter]struct{}{}
		}
		w.line.watchers[w] = struct{}{}
	}
	return false, w.line.busy
}

// block records that the head of w's line is going to wait.
func (l *Locker) block(w *waiter, busy error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w.line.busy = busy
	for watcher := range w.line.watchers {
		watcher.nudge()
	}
	w.line.watchers = nil
}

// nudgeHead tells this Locker's contender for name that it was released here.
func (l *Locker) nudgeHead(name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if q := l.lines[name]; q != nil {
		q.head().nudge()
	}
}
