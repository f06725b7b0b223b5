package transport

import (
	"context"
	"errors"
	"slices"

	goredis "github.com/redis/go-redis/v9"
)

// fly sends ops, and gives each its final result.
func (p *pipe) fly(ctx context.Context, ops []*Op) {
	if len(ops) == 0 {
		return
	}
	s := p.server
	if s.cluster == nil || s.config.Unchecked && s.config.Replicas == 0 {
		p.run(ctx, s.client, ops)
	} else {
		// WAIT and INFO vouch only for writes on their own connection, so
		// go-redis must not route or redirect the commands one by one.
		p.run(ctx, ops[len(ops)-1].master, ops)
		p.redirect(ctx, ops)
	}

	failed := false
	for _, o := range ops {
		if says(o.result.Err, "CROSSSLOT") { // the server has been sharded since the probe
			s.packing.forbid()
		}
		if o.result.Err != nil && !o.refused {
			o.result.Err, failed = s.explain(o.result.Err, o.keys), true
		}
	}
	if failed && s.cluster != nil {
		s.cluster.ReloadState(ctx) // the slot may have a new master
	}
	s.strays.land(ops)
}

// redirect follows the slots that have moved, or are moving.
func (p *pipe) redirect(ctx context.Context, ops []*Op) {
	s, reloaded := p.server, false
	for _, o := range ops {
		switch {
		case says(o.result.Err, "MOVED"):
			if !reloaded { // unlike ReloadState, this waits for the new map
				reloaded = s.cluster.ForEachMaster(ctx, func(context.Context, *goredis.Client) error { return nil }) == nil
			}
			if master, err := s.cluster.MasterForKey(ctx, o.keys[0]); err == nil {
				s.pipeTo(master).run(ctx, master, []*Op{o})
			}
		case says(o.result.Err, "ASK ") && o.Admit == nil && (!o.script.durable || s.Replicas(p.known.Load()) == 0):
			queue(ctx, s.client.Pipeline(), pack([]*Op{o}, 1), true)()
		}
	}
}

// run sends ops to one process. It sends again those whose script the server
// lacked, and those that succeeded on a server that was not as it had thought.
func (p *pipe) run(ctx context.Context, client goredis.UniversalClient, ops []*Op) {
	size := p.server.packing.size(ctx, client, p.server.config, len(ops))
	for try := 0; try < 3 && len(ops) > 0; try++ {
		admitted, c := p.admit(ctx, client, ops)
		p.exchange(ctx, client, c, pack(admitted, size), try > 0)
		ops = nil
		for _, o := range admitted {
			if o.result.Err != nil && (says(o.result.Err, "NOSCRIPT") || errors.Is(o.result.Err, errChanged)) {
				ops = append(ops, o)
			}
		}
	}
}

// admit returns the ops that may be sent, and the condition that says so, which
// is nil if none of them depends on it. No op is refused on an old reading.
func (p *pipe) admit(ctx context.Context, client goredis.UniversalClient, ops []*Op) ([]*Op, *Condition) {
	if p.server.config.Unchecked || !slices.ContainsFunc(ops, (*Op).checked) {
		return ops, nil
	}
	c := p.known.Load()
	if c != nil && !slices.ContainsFunc(ops, func(o *Op) bool { return o.refusal(c) != nil }) {
		return ops, c
	}
	c, err := p.server.examine(ctx, client)
	if err != nil {
		c = nil
	}
	p.known.Store(c)
	return slices.DeleteFunc(slices.Clone(ops), func(o *Op) bool {
		failure := err
		if err == nil {
			failure = o.refusal(c)
		}
		if failure == nil || !o.checked() {
			return false
		}
		o.refused, o.result.Err, o.result.Untouched = err == nil, failure, !o.ran && !o.result.Unanswered
		return true
	}), c
}

// exchange runs one pipeline: the commands, WAIT if they need it, and the
// question whether the server is still in the condition c.
func (p *pipe) exchange(ctx context.Context, client goredis.UniversalClient, c *Condition, commands []*command, full bool) {
	if len(commands) == 0 {
		return
	}
	s := p.server
	pipeline, need := client.Pipeline(), s.Replicas(c)
	exec := queue(ctx, pipeline, commands, full)
	var wait *goredis.Cmd
	if need > 0 && slices.ContainsFunc(commands, func(c *command) bool { return c.ops[0].script.durable }) {
		wait = pipeline.Do(ctx, "wait", need, Millis(s.config.ReplicaTimeout))
	}
	answer := func() (*Condition, error) { return nil, nil }
	if c != nil {
		answer = s.ask(ctx, pipeline, c)
	}
	exec()

	now, doubt := answer()
	if doubt == nil && c != nil && (now.lineage != c.lineage || s.Replicas(now) != need) {
		doubt = errChanged
	}
	if errors.Is(doubt, errChanged) {
		p.known.Store(nil)
	} else if doubt == nil && now != c {
		p.known.Store(now)
	}
	shortfall := doubt
	if wait != nil && doubt == nil {
		var n int
		if n, shortfall = wait.Int(); shortfall == nil && n < need {
			shortfall = s.Shortfall(now, n)
		}
	}
	for _, command := range commands {
		for _, o := range command.ops {
			switch r := &o.result; {
			case r.Err != nil:
			case o.Admit != nil && doubt != nil:
				r.Err = doubt
			case o.refusal(now) != nil:
				r.Err = errChanged // the next try refuses it
			case o.script.durable && r.First > 0:
				r.Err, r.Condition = shortfall, now
			}
		}
	}
}

// queue adds the commands to a pipeline. The result runs it, and records their replies.
func queue(ctx context.Context, pipeline goredis.Pipeliner, commands []*command, full bool) (exec func()) {
	for _, c := range commands {
		_ = pipeline.Process(ctx, c.prepare(ctx, full)) // only queues
	}
	return func() {
		_, err := pipeline.Exec(ctx)
		for _, c := range commands {
			c.record(err)
		}
	}
}
