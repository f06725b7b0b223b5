package transport

import (
	"cmp"
	"context"
	"maps"
	"slices"

	goredis "github.com/redis/go-redis/v9"
)

// maxOps is the most ops in one command, which has the server to itself.
const maxOps = 128

// command is one call of a script, for one op or several.
type command struct {
	ops   []*Op
	cmd   *goredis.Cmd
	count counted // ARGV[1]
}

// pack shares ops out among commands of one script each, and of at most size ops.
func pack(ops []*Op, size int) (commands []*command) {
	byScript := map[*Script][]*Op{}
	for _, o := range ops {
		byScript[o.script] = append(byScript[o.script], o)
	}
	for _, s := range slices.SortedFunc(maps.Keys(byScript), func(a, b *Script) int { return cmp.Compare(a.order, b.order) }) {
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
	partial := copies > 0 && len(c.ops) > 1 && err != nil && !notNow(err)
	if err == nil || isReply(err) {
		copies--
	}
	replies, _ := value.([]any)
	for i, o := range c.ops {
		r := &o.result
		r.Unanswered = r.Unanswered || copies > 0
		switch {
		case err != nil:
			r.Err = err
		case len(replies) != len(c.ops):
			r.Err, r.Unanswered = unexpected(value), true
		default:
			r.Reply, r.Err = parseReply(replies[i])
		}
		o.ran = o.ran || r.Err == nil || partial
		r.Untouched = !o.ran && !r.Unanswered
	}
}
