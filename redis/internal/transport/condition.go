package transport

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"
)

//go:embed condition.lua
var conditionScript string

const (
	replicasKey = "sqllock:{00}:replicas"
	// conditionLife is how long a flight may go by settings that were read before.
	// A restart, a failover and a new replica show in every flight.
	conditionLife = 10 * time.Millisecond
)

// Condition is what one Redis process has said of itself.
type Condition struct {
	Version   string
	Master    bool
	Partial   bool          // it is a node of a Cluster, and the client knows no other
	Uptime    time.Duration // in whole seconds, and up to one too many
	Policy    string        // maxmemory-policy
	Limited   bool          // maxmemory is set
	AppendLog bool          // appendonly is on
	Fsync     string        // appendfsync, if the user may read it

	Online      int    // the replicas that are in step
	Had         int    // the most that this master is known to have had
	ReplicasKey string // where that is recorded

	lineage string
	read    time.Time
}

// field returns a value from the text of INFO.
func field(info, name string) string {
	_, rest, _ := strings.Cut(info, "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.TrimSpace(value)
}

// lineage differs after a restart or a promotion, and when a replica comes or goes.
func lineage(info string) string {
	return field(info, "master_replid") + " " + field(info, "connected_slaves")
}

// ask queues the question whether last, which may be nil, is still the
// condition. In one pipeline with the ops, it reaches the process that ran
// them. The result reads the answer.
func (s *Server) ask(ctx context.Context, pipeline goredis.Pipeliner, last *Condition) func() (*Condition, error) {
	now := time.Now()
	if last != nil && now.Sub(last.read) < conditionLife {
		info := pipeline.Info(ctx, "replication")
		return func() (*Condition, error) {
			if info.Err() == nil && lineage(info.Val()) != last.lineage {
				return nil, errChanged
			}
			return last, info.Err()
		}
	}
	var keys []string
	if s.cluster == nil {
		keys = []string{replicasKey}
	}
	script, config := pipeline.Eval(ctx, conditionScript, keys), new(goredis.MapStringStringCmd)
	if last == nil || last.Fsync != "" { // hosted servers forbid CONFIG
		config = pipeline.ConfigGet(ctx, "appendfsync")
	}
	return func() (*Condition, error) {
		info, err := script.Text()
		if err != nil {
			return nil, err
		}
		number := func(name string) int { n, _ := strconv.Atoi(field(info, name)); return n }
		c := &Condition{
			Version: field(info, "redis_version"),
			Master:  field(info, "role") == "master", Uptime: time.Duration(number("uptime_in_seconds")) * time.Second,
			Policy: field(info, "maxmemory_policy"), Limited: field(info, "maxmemory") != "0",
			AppendLog: field(info, "aof_enabled") == "1", Fsync: config.Val()["appendfsync"],
			Online: number("replicas_online"), Had: number("replicas_had"), ReplicasKey: field(info, "replicas_key"),
			lineage: lineage(info), read: now,
		}
		if field(info, "redis_mode")+field(info, "server_mode") == "cluster" { // Valkey has the second
			c.Partial = s.cluster == nil
			return c, s.needsKnownClient("a Cluster")
		}
		return c, nil
	}
}

var errChanged = errors.New("the server was restarted or promoted, or its replicas changed, during the call")

// examine reads the condition in a round trip of its own.
func (s *Server) examine(ctx context.Context, client goredis.UniversalClient) (*Condition, error) {
	pipeline := client.Pipeline()
	answer := s.ask(ctx, pipeline, nil)
	_, execErr := pipeline.Exec(ctx)
	c, err := answer()
	if err != nil && execErr != nil {
		err = execErr // the first error, or that of a hook which has refused the pipeline
	}
	return c, err
}

// Examine returns the condition of each master, by its address in a Cluster.
func (s *Server) Examine(ctx context.Context) (map[string]*Condition, error) {
	return eachMaster(ctx, s, s.examine)
}

// Replicas is how many must confirm a durable op on a master in condition c,
// which is nil if it has not been read.
func (s *Server) Replicas(c *Condition) int {
	if c == nil || s.config.Unchecked {
		return s.config.Replicas
	}
	return max(s.config.Replicas, c.Had)
}

// Shortfall says why a durable op has failed that only n replicas confirmed.
func (s *Server) Shortfall(c *Condition, n int) error {
	need := s.Replicas(c)
	err := fmt.Errorf("%d of %d replicas confirmed the write within %v", n, need, s.config.ReplicaTimeout)
	if need > s.config.Replicas && c.Online < need {
		return fmt.Errorf("%w, and one that is away may have been promoted; bring it back or, if it is gone for good, run SET %s %d", err, c.ReplicasKey, c.Online)
	}
	return err
}
