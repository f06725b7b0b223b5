package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"

	goredis "github.com/redis/go-redis/v9"
)

// maxOps is the most ops in one command, which has the server to itself.
const maxOps = 128

// command is one call of a script, for one op or several.
type command struct {
	ops   []*op
	cmd   *goredis.Cmd
	count counted // ARGV[1]
}

// counted is a number that counts how often it is written to a connection,
// which is the only sign that go-redis has sent a command twice, or not at all.
type counted struct {
	value  int
	writes atomic.Int32
}

func (c *counted) MarshalBinary() ([]byte, error) {
	c.writes.Add(1)
	return []byte(c.String()), nil
}

// String is also for hooks that log or trace commands.
func (c *counted) String() string { return strconv.Itoa(c.value) }

// pack shares ops out among commands of one script each, and of at most size ops.
func pack(ops []*op, size int) (commands []*command) {
	byScript := map[*script][]*op{}
	for _, o := range ops {
		byScript[o.script] = append(byScript[o.script], o)
	}
	for _, s := range scripts {
		for chunk := range slices.Chunk(byScript[s], size) {
			commands = append(commands, &command{ops: chunk})
		}
	}
	return commands
}

// prepare calls the script by its hash or, with full, by its source.
func (c *command) prepare(ctx context.Context, full bool) *goredis.Cmd {
	first, n := c.ops[0], len(c.ops)
	args := make([]any, 0, 4+n*(len(first.keys)+1+len(first.args)))
	if full {
		args = append(args, "eval", first.script.source, n*len(first.keys))
	} else {
		args = append(args, "evalsha", first.script.hash, n*len(first.keys))
	}
	for _, o := range c.ops {
		for _, key := range o.keys {
			args = append(args, key)
		}
	}
	c.count.value = n
	args = append(args, &c.count)
	for _, o := range c.ops {
		args = append(append(args, o.id), o.args...)
	}
	c.cmd = goredis.NewCmd(ctx, args...)
	c.cmd.SetFirstKeyPos(3)
	return c.cmd
}

// record gives the ops their results. execErr is that of the whole pipeline.
func (c *command) record(execErr error) {
	value, err := c.cmd.Result()
	if value == nil && err == nil {
		err = execErr // a hook has refused the pipeline
	}
	copies := c.count.writes.Swap(0)
	// "Not now" comes before a script's first write. Another error, such as a
	// missing right, can come after the earlier ops of the command have run.
	partial := copies > 0 && len(c.ops) > 1 && err != nil && !passing(err)
	if _, refused := errors.AsType[goredis.Error](err); err == nil || refused {
		copies--
	}
	replies, _ := value.([]any)
	for i, o := range c.ops {
		r := &o.result
		r.unanswered = r.unanswered || copies > 0
		switch {
		case err != nil:
			r.err = err
		case len(replies) != len(c.ops):
			r.err, r.unanswered = unexpected(value), true
		default:
			r.reply, r.err = parseReply(replies[i])
		}
		r.untouched = r.err != nil && !r.unanswered && !partial
	}
}

// reply is a script's answer to one op: one or two integers, then perhaps a text.
type reply struct {
	first, second int64
	text          string
}

func parseReply(value any) (r reply, err error) {
	var ok bool
	switch v := value.(type) {
	case error:
		return r, v
	case int64:
		r.first, ok = v, true
	case []any:
		if len(v) >= 2 {
			r.first, ok = v[0].(int64)
			r.second, _ = v[1].(int64)
			r.text, _ = v[len(v)-1].(string)
		}
	}
	if !ok {
		return r, unexpected(value)
	}
	return r, nil
}

func unexpected(value any) error { return fmt.Errorf("a script gave the unexpected reply %v", value) }
