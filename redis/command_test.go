package redis

import "testing"

type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) RedisError()     {}

// Redis keeps what a script wrote before it failed, as on a missing right.
func TestRefusedCommandMayHaveRunInPart(t *testing.T) {
	for size, untouched := range map[int]bool{1: true, 2: false} {
		c := new(command)
		for range size {
			c.ops = append(c.ops, newOp(acquireScript, []string{lockKey("job")}, testID))
		}
		c.prepare(t.Context(), false).SetErr(refusal("ERR The user executing the script can't run this command"))
		c.count.writes.Add(1)
		c.record(nil)
		if r := c.ops[0].result; r.err == nil || r.unanswered || r.untouched != untouched {
			t.Errorf("the first of %d ops has the result %+v", size, r)
		}
	}
}
