package targets

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strconv"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/redis"
)

func init() { goredis.SetLogger(silent{}) } // what go-redis logs also comes back as an error

type silent struct{}

func (silent) Printf(context.Context, string, ...any) {}

// dialRedis takes the options of go-redis, and mode, best_effort, replicas and replica_timeout.
func dialRedis(raw string) (*Client, error) {
	u, hosts, err := splitHosts(raw)
	if err != nil {
		return nil, err
	}
	query := u.Query()
	options, err := replicaOptions(query)
	if err != nil {
		return nil, err
	}
	if query.Get("best_effort") == "true" {
		options = append(options, redis.BestEffort())
	}
	mode := query.Get("mode")
	for _, ours := range []string{"mode", "best_effort", "replicas", "replica_timeout"} {
		query.Del(ours)
	}
	u.RawQuery = query.Encode()

	var clients []goredis.UniversalClient
	switch {
	case mode == "cluster":
		o, err := goredis.ParseClusterURL(u.String())
		if err != nil {
			return nil, err
		}
		o.Addrs, o.ContextTimeoutEnabled = hosts, true
		clients = append(clients, goredis.NewClusterClient(o))
	case query.Has("master_name"):
		o, err := goredis.ParseFailoverURL(u.String())
		if err != nil {
			return nil, err
		}
		o.SentinelAddrs, o.ContextTimeoutEnabled = hosts, true
		clients = append(clients, goredis.NewFailoverClient(o))
	default:
		o, err := goredis.ParseURL(u.String())
		if err != nil {
			return nil, err
		}
		for _, host := range hosts {
			own := *o
			own.Addr, own.ContextTimeoutEnabled = host, true
			clients = append(clients, goredis.NewClient(&own))
		}
	}

	c := &Client{Close: func() (err error) {
		for _, client := range clients {
			err = errors.Join(err, client.Close())
		}
		return err
	}}
	if mode == "redlock" {
		c.Driver = redis.NewRedlock(clients, options...)
	} else {
		c.Driver = redis.New(clients[0], options...)
	}
	return c, nil
}

func replicaOptions(query url.Values) ([]redis.Option, error) {
	if !query.Has("replicas") {
		return nil, nil
	}
	n, err := strconv.Atoi(query.Get("replicas"))
	if err != nil {
		return nil, err
	}
	limit, err := time.ParseDuration(cmp.Or(query.Get("replica_timeout"), "1s"))
	return []redis.Option{redis.WithReplicas(n, limit)}, err
}
