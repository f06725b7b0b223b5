package table

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"github.com/locks/locks/internal/queue"
	"github.com/locks/locks/internal/store"
)

const (
	// cycleInterval is how long a wait lasts before it looks for a deadlock, and
	// between two looks. cycleCost stretches that for a process with many waits.
	cycleInterval = time.Second
	cycleCost     = 10 * time.Millisecond
	// maxSetWaits bounds the rows of a set that repeat the list of all its rows.
	maxSetWaits = 8
)

// cycleSearch is what a wait keeps between its looks for a deadlock.
type cycleSearch struct {
	last  time.Time
	said  int64    // the position of the row that says under which locks it waits
	names []string // the queues that bore on it
}

// findDeadlock returns ErrDeadlock if the wait of these requests is the one to end
// a cycle. A wait that lasts writes into its row the locks that cannot end before
// it does, which for a set include its other rows. A failure only puts the search off.
func (t *Table) findDeadlock(ctx context.Context, all []*request) error {
	var (
		under []queue.Hold
		waits []*wait
		rows  []store.Ref
	)
	t.mu.Lock()
	interval := max(cycleInterval, cycleCost*time.Duration(len(t.waiters)))
	for _, r := range all {
		w := r.wait
		if w.standing.Outcome == store.Waits && len(waits) < maxSetWaits && time.Since(w.since) > cycleInterval && time.Since(w.cycles.last) > interval {
			waits, rows = append(waits, w), append(rows, store.Ref{Name: w.Name, Position: r.row.Position, ID: r.row.ID})
		}
		if len(all) > 1 {
			under = append(under, queue.Hold{Name: w.Name, Token: r.row.Position})
		}
	}
	t.mu.Unlock()
	if len(waits) == 0 {
		return nil
	}
	for _, g := range waits[0].Under {
		under = append(under, queue.Hold{Name: g.Name, Token: g.Token})
	}
	if len(under) == 0 {
		return nil
	}

	for i, w := range waits {
		row, search := rows[i], &w.cycles
		if search.last = time.Now(); search.said != row.Position {
			text, _ := json.Marshal(under) // strings and numbers always encode
			if answers, err := t.edit(ctx, []store.Edit{{Ref: row, Action: store.Under, Under: string(text)}}); err != nil || answers[0].Outcome != store.Done {
				return nil
			}
			search.said, search.names = row.Position, []string{row.Name}
		}
		// The verdict comes from one snapshot of every queue that bears on it.
		for whole := false; !whole; {
			queues, err := t.queues(ctx, search.names)
			if err != nil {
				return nil
			}
			graph := queue.Graph{}
			for _, q := range queues {
				graph[q.Name] = q
			}
			needs := graph.Needs(row.Name, row.Position)
			whole, search.names = covers(search.names, needs), needs
			if cycle, victim := graph.Cycle(row.Name, row.Position); whole && victim {
				return queue.Deadlock(cycle)
			}
		}
	}
	return nil
}

// covers reports whether the sorted names include all that are needed.
func covers(names, needs []string) bool {
	return !slices.ContainsFunc(needs, func(name string) bool {
		_, found := slices.BinarySearch(names, name)
		return !found
	})
}
