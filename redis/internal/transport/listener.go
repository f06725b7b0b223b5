package transport

import (
	"context"
	"sync"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// linger is how long the connection stays open for the next waiter.
const linger = time.Second

// Listener wakes waiters when their channel has a message. It has one connection,
// and only while someone waits. No caller waits for its I/O.
type Listener struct {
	client goredis.UniversalClient

	mu         sync.Mutex
	topics     map[string]*topic // by channel
	subscriber *subscriber       // not nil while there are topics
}

// topic is the waiters for one name.
type topic struct {
	wakes map[string]func() // by grant id
	live  bool              // the server has confirmed the subscription
}

// subscriber is the life of one go-redis PubSub, which reconnects by itself.
type subscriber struct {
	stale   map[string]struct{} // channels to subscribe to or leave; guarded by Listener.mu
	changed chan struct{}
	stop    context.CancelFunc
	done    chan struct{}
}

// Watch notes a waiter that was just told "busy", and reports whether a release
// will wake it. One may have come since that answer, so a new waiter is woken
// once as soon as its subscription is live.
func (l *Listener) Watch(channel, id string, wake func()) (live bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.subscriber == nil {
		l.start()
	}
	t := l.topics[channel]
	if t == nil {
		t = &topic{wakes: map[string]func(){}}
		l.topics[channel] = t
		l.subscriber.note(channel)
	}
	if t.wakes[id] == nil && t.live {
		wake()
	}
	t.wakes[id] = wake
	return t.live
}

// Forget drops a waiter, if id is one.
func (l *Listener) Forget(channel, id string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t := l.topics[channel]; t != nil {
		delete(t.wakes, id)
		if len(t.wakes) == 0 {
			delete(l.topics, channel)
			l.subscriber.note(channel)
		}
	}
}

func (s *subscriber) note(channel string) {
	s.stale[channel] = struct{}{}
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// start begins a subscriber. The caller has l.mu.
func (l *Listener) start() {
	ctx, stop := context.WithCancel(context.Background())
	s := &subscriber{stale: map[string]struct{}{}, changed: make(chan struct{}, 1), stop: stop, done: make(chan struct{})}
	l.subscriber, l.topics = s, map[string]*topic{}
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

// maintain keeps the subscriptions in step with the topics until the subscriber ends.
func (l *Listener) maintain(ctx context.Context, s *subscriber, pubsub *goredis.PubSub) {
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
func (l *Listener) deliver(event any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	var t *topic
	switch e := event.(type) {
	case *goredis.Message:
		t = l.topics[e.Channel]
	case *goredis.Subscription:
		t = l.topics[e.Channel]
		if t != nil {
			t.live = e.Kind == "subscribe"
		}
	}
	if t != nil {
		for _, wake := range t.wakes {
			wake()
		}
	}
}

// stopIfIdle ends the subscriber unless someone waits, who may be of another
// Locker. It returns the subscriber if it has ended one.
func (l *Listener) stopIfIdle() *subscriber {
	l.mu.Lock()
	defer l.mu.Unlock()
	s := l.subscriber
	if s == nil || len(l.topics) > 0 {
		return nil
	}
	l.subscriber = nil
	s.stop()
	return s
}

// Close ends the idle sessions. One that is stuck on a silent server
// is left to end at the client's timeout, which is no failure of the caller.
func Close(ctx context.Context, servers ...*Server) {
	ctx, cancel := context.WithTimeout(ctx, linger)
	defer cancel()
	var stopped []*subscriber
	for _, s := range servers {
		if subscriber := s.Listener.stopIfIdle(); subscriber != nil {
			stopped = append(stopped, subscriber)
		}
	}
	for _, subscriber := range stopped {
		select {
		case <-subscriber.done:
		case <-ctx.Done():
		}
	}
}
