package sqllock

import "container/list"

// localQueue is one Locker's queue for one name. Only the waiter at its head talks
// to the store, so any number of waiters cost the store what one does.
type localQueue struct {
	waiters list.List // of *waiter
	// busy is the store's last answer to the head, while that head waits on.
	busy error
	// answered says that the store has made some head wait, and pushed that it then
	// promised to wake it.
	answered, pushed bool
	// watchers are out of time, and stay only because the name may be free.
	watchers map[*waiter]struct{}
}

// waiter is one call's position in a localQueue, if it stands in one.
type waiter struct {
	queue    *localQueue
	position *list.Element
	// wake says "look again": the waiter has reached the head, the queue has
	// turned out to be busy, or the name may have become free.
	wake chan struct{}
}

func (w *waiter) nudge() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (l *Locker) join(name string, w *waiter) (first bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	w.queue = l.queues[name]
	if w.queue == nil {
		w.queue = new(localQueue)
		l.queues[name] = w.queue
	}
	w.position = w.queue.waiters.PushBack(w)
	return w.queue.waiters.Len() == 1
}

func (l *Locker) leave(name string, w *waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	wasHead := w.queue.waiters.Front() == w.position
	w.queue.waiters.Remove(w.position)
	delete(w.queue.watchers, w)
	if w.queue.waiters.Len() == 0 {
		delete(l.queues, name)
	} else if wasHead {
		w.queue.busy = nil
		w.queue.head().nudge()
	}
}

func (q *localQueue) head() *waiter { return q.waiters.Front().Value.(*waiter) }

// nudgeHead tells this Locker's contender for name that a hold on it has changed
// here. A Combiner that pushes has done so already, if that was a release.
func (l *Locker) nudgeHead(name string, released bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if q := l.queues[name]; q != nil && (!released || !q.pushed || l.combiner == nil) {
		q.head().nudge()
	}
}

// standing reports whether w is at the head and, if not, why the head waits.
// With watch set, w is nudged as soon as there is such a reason.
func (l *Locker) standing(w *waiter, watch bool) (head, answered bool, busy error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if w.queue.waiters.Front() == w.position {
		return true, w.queue.answered, nil
	}
	if watch && w.queue.busy == nil {
		if w.queue.watchers == nil {
			w.queue.watchers = map[*waiter]struct{}{}
		}
		w.queue.watchers[w] = struct{}{}
	}
	return false, w.queue.answered, w.queue.busy
}

// block records that the head of w's queue is going to wait.
func (l *Locker) block(w *waiter, busy error, pushed bool) {
	if w.queue == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	w.queue.busy, w.queue.answered, w.queue.pushed = busy, true, pushed
	for watcher := range w.queue.watchers {
		watcher.nudge()
	}
	w.queue.watchers = nil
}
