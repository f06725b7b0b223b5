package table

import "time"

// turnMemory is how long a name counts as going round, at least.
const turnMemory = 2 * time.Second

// turn is the process's latest grant of a name that goes round: one for which it has
// had to wait a moment ago, if only for the mutex. Forgetting it only costs speed.
type turn struct {
	position int64
	released bool          // its release has been sent
	deleted  bool          // that has found the row as it was enqueued, and deleted it
	length   time.Duration // how long each holder has taken
}

// recentTurns forgets a name in one to two turnMemory, without a timer.
type recentTurns struct {
	now, before map[string]*turn
	since       time.Time
}

func (r *recentTurns) of(name string) *turn {
	if len(r.now) == 0 && len(r.before) == 0 {
		return nil
	}
	if age := time.Since(r.since); age > 2*turnMemory {
		*r = recentTurns{}
	} else if age > turnMemory {
		*r = recentTurns{before: r.now, since: r.since.Add(turnMemory)}
	}
	if t := r.now[name]; t != nil {
		return t
	}
	return r.before[name]
}

// add records that a name goes round.
func (r *recentTurns) add(name string, length time.Duration) *turn {
	if len(r.now) == 0 && len(r.before) == 0 {
		r.since = time.Now()
	}
	if r.now == nil {
		r.now = map[string]*turn{}
	}
	r.now[name] = &turn{length: length}
	return r.now[name]
}

// note records a grant.
func (r *recentTurns) note(req *request) {
	t := r.of(req.row.Name)
	if w := req.wait; w != nil && w.turn > 0 && w.turn < turnMemory {
		t = r.add(req.row.Name, w.turn)
	}
	if t != nil {
		*t = turn{position: req.row.Position, length: t.length}
	}
}
