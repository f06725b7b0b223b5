package transport

import (
	"fmt"
	"sync/atomic"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

// Script is Lua that runs ARGV[1] ops, which share KEYS and the rest of ARGV
// evenly, and returns one [Reply] or error for each. The error "FOREIGN n" is
// about the nth key of its op.
type Script struct {
	source, hash string
	order        int
	durable      bool
}

// NewScript returns a script that runs, within a flight, after those of a lower
// order. If it is durable, a first integer above zero counts only once the
// replicas have the write.
func NewScript(source string, order int, durable bool) *Script {
	return &Script{source: source, hash: goredis.NewScript(source).Hash(), order: order, durable: durable}
}

// Op is one operation of a script.
type Op struct {
	// Admit, if set, says why the op must not count on a master in some
	// condition. Its error is the op's, as it is.
	Admit func(*Condition) error

	script *Script
	keys   []string
	id     string // the first argument
	args   []any  // the others

	ran      bool            // a copy was answered that may have changed the server
	refused  bool            // by Admit
	expected bool            // see Server.Expect
	master   *goredis.Client // in a Cluster, the node that has the keys
	// taken is set by the flight that sends the op or by the caller that gives
	// it up, whichever is first.
	taken  atomic.Bool
	landed chan struct{} // the flight's; once it is closed, result is set
	result Result
}

// NewOp returns an op, which may be run once.
func NewOp(s *Script, keys []string, id string, args ...any) *Op {
	return &Op{script: s, keys: keys, id: id, args: args}
}

// checked reports whether the op depends on the server's condition.
func (o *Op) checked() bool { return o.Admit != nil || o.script.durable }

// refusal leaves it to a replica to refuse the op.
func (o *Op) refusal(c *Condition) error {
	if o.Admit == nil || c == nil || !c.Master {
		return nil
	}
	return o.Admit(c)
}

// Result is what a caller learns of an op.
type Result struct {
	Reply
	Err error
	// Unanswered says that a copy was sent whose reply never came. That copy
	// may have run, or may still run.
	Unanswered bool
	// Untouched says that the op has not changed the server and never will.
	Untouched bool
	// Condition is that of the server after a durable op, unless Config.Unchecked is set.
	Condition *Condition
}

// Reply is a script's answer to one op: one or two integers, then perhaps a text.
type Reply struct {
	First, Second int64
	Text          string
}

func parseReply(value any) (r Reply, err error) {
	var ok bool
	switch v := value.(type) {
	case error:
		return r, v
	case int64:
		r.First, ok = v, true
	case []any:
		if len(v) >= 2 {
			r.First, ok = v[0].(int64)
			r.Second, _ = v[1].(int64)
			r.Text, _ = v[len(v)-1].(string)
		}
	}
	if !ok {
		return r, unexpected(value)
	}
	return r, nil
}

func unexpected(value any) error { return fmt.Errorf("a script gave the unexpected reply %v", value) }

// Millis rounds up, so that a server never keeps a key for less than was asked.
func Millis(d time.Duration) int64 { return int64((d + time.Millisecond - 1) / time.Millisecond) }
