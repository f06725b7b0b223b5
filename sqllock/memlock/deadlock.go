package memlock

import (
	"slices"

	"github.com/locks/locks/internal/queue"
)

// deadlock returns ErrDeadlock if the wait of set is the one to end a cycle. The
// caller has m.mu.
func (m *memory) deadlock(set []*request) error {
	// What cannot end before the wait does includes the set's other requests.
	var under []queue.Hold
	for _, g := range set[0].Under {
		under = append(under, queue.Hold{Name: g.Name, Token: g.Token})
	}
	for _, r := range set {
		if len(set) > 1 {
			under = append(under, queue.Hold{Name: r.Name, Token: r.position})
		}
	}
	waits := slices.DeleteFunc(slices.Clone(set), func(r *request) bool { return r.holds || r.Wake == nil || len(under) == 0 })
	if len(waits) == 0 {
		return nil
	}
	waits = waits[:min(len(waits), maxSetWaits)]
	for _, r := range waits {
		r.under = under
	}

	graph := queue.Graph{}
	for name, requests := range m.queues {
		graph[name] = snapshot(name, requests)
	}
	for _, r := range waits {
		if cycle, victim := graph.Cycle(r.Name, r.position); victim {
			return queue.Deadlock(cycle)
		}
	}
	return nil
}

// maxSetWaits bounds the requests of a set that are searched from at one time.
const maxSetWaits = 8
