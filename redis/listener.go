package redis

import (
	"context"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// linger is how long the connection stays open for the next waiter.
const linger = time.Second

// listener wakes waiters when their name is released. It has one connection,
// and only while someone waits. No caller waits for its I/O.
type listener struct {
	client goredis.UniversalClient

	mu      sync.Mutex
	topics  map[string]*topic // by channel
	session *session          // not nil while there are topics
}

// topic is the waiters for one name.
type topic struct {
	wakes map[string]func() // by grant id
	live  bool              // the server has confirmed the subscription
}

// session is the life of one go-redis PubSub, which reconnects by itself.
type session struct {
	stale   map[string]struct{} // channels to subscribe to or leave; guarded by listener.mu
	changed chan struct{}
	stop    context.CancelFunc
	done    chan struct{}
}

// watch notes a waiter that was just told "busy", and reports whether a release
// will wake it. One may have come since that answer, so a new waiter is woken
// once as soon as its subscription is live.
func (l *listener) watch(name, id string, wake func()) (live bool) {
	channel := lockKey(name)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.session == nil {
		l.start()
	}
	t := l.topics[channel]
	if t == nil {
		t = &topic{wakes: map[string]func(){}}
		l.topics[channel] = t
		l.session.note(channel)
	}
	if t.wakes[id] == nil && t.live {
		wake()
	}
	t.wakes[id] = wake
	return t.live
}

// forget drops a waiter, if id is one.
func (l *listener) forget(name, id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.topics) == 0 {
		return
	}
	channel := lockKey(name)
	if t := l.topics[channel]; t != nil {
		if delete(t.wakes, id); len(t.wakes) == 0 {
			delete(l.topics, channel)
			l.session.note(channel)
		}
	}
}

func (s *session) note(channel string) {
	s.stale[channel] = struct{}{}
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// start begins a session. The caller has l.mu.
func (l *listener) start() {
	ctx, stop := context.WithCancel(context.Background())
	s := &session{stale: map[string]struct{}{}, changed: make(chan struct{}, 1), stop: stop, done: make(chan struct{})}
	l.session, l.topics = s, map[string]*topic{}
	go func() {
		defer close(s.done)
		pubsub := l.client.Subscribe(ctx)
		events := pubsub.ChannelWithSubscriptions()
		var wg sync.WaitGroup
		wg.Go(func() {
			for event := range events {
				l.deliver(event)
			}
		})
		l.maintain(ctx, s, pubsub)
		_ = pubsub.Close()
		wg.Wait()
	}()
}

// maintain keeps the subscriptions in step with the topics until the session ends.
func (l *listener) maintain(ctx context.Context, s *session, pubsub *goredis.PubSub) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(linger):
			l.stopIfIdle()
			continue
		case <-s.changed:
		}
		var join, leave []string
		l.mu.Lock()
		for channel := range s.stale {
			if l.topics[channel] != nil {
				join = append(join, channel)
			} else {
				leave = append(leave, channel)
			}
		}
		clear(s.stale)
		l.mu.Unlock()
		// After an error the topic is not live, so its waiters poll.
		if len(join) > 0 {
			_ = pubsub.Subscribe(ctx, join...)
		}
		if len(leave) > 0 {
			_ = pubsub.Unsubscribe(ctx, leave...)
		}
	}
}

// deliver wakes the waiters on a release, and on a confirmed subscription,
// which also follows a reconnection that may have hidden one.
func (l *listener) deliver(event any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var t *topic
	switch e := event.(type) {
	case *goredis.Message:
		t = l.topics[e.Channel]
	case *goredis.Subscription:
		if t = l.topics[e.Channel]; t != nil {
			t.live = e.Kind == "subscribe"
		}
	}
	if t != nil {
		for _, wake := range t.wakes {
			wake()
		}
	}
}

// stopIfIdle ends the session unless someone waits, who may be of another
// Locker. It returns the session if it has ended one.
func (l *listener) stopIfIdle() *session {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.session
	if s == nil || len(l.topics) > 0 {
		return nil
	}
	l.session = nil
	s.stop()
	return s
}

// closeListeners ends the idle sessions. One that is stuck on a silent server
// is left to end at the client's timeout, which is no failure of the caller.
func closeListeners(ctx context.Context, servers ...*server) {
	ctx, cancel := context.WithTimeout(ctx, linger)
	defer cancel()
	var stopped []*session
	for _, s := range servers {
		if session := s.listener.stopIfIdle(); session != nil {
			stopped = append(stopped, session)
		}
	}
	for _, session := range stopped {
		select {
		case <-session.done:
		case <-ctx.Done():
		}
	}
}
