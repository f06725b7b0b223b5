package connect

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	goredis "github.com/redis/go-redis/v9"

	"github.com/locks/locks/internal/doctor"
	"github.com/locks/locks/redis"
)

// What go-redis logs also comes back as an error.
func init() { goredis.SetLogger(silent{}) }

type silent struct{}

func (silent) Printf(context.Context, string, ...any) {}

// redisURL is redis[s]://[USER:PASSWORD@]HOST[,HOST...][/DATABASE][?OPTIONS].
// The options are those of go-redis, and mode, best_effort, replicas and replica_timeout.
type redisURL struct {
	url   url.URL // without a host, and with only the options of go-redis
	hosts []string
	mode  string

	options []redis.Option
}

func parseRedis(raw string) (*redisURL, error) {
	// net/url takes one host only, so the list is cut out first.
	scheme, rest, _ := strings.Cut(raw, "://")
	end := strings.IndexAny(rest+"/", "/?")
	start := strings.LastIndex(rest[:end], "@") + 1
	u, err := parse(scheme + "://" + rest[:start] + "host" + rest[end:])
	if err != nil || strings.Contains(rest[end:], "@") { // a password has been cut short
		return nil, errSyntax
	}
	given, err := url.ParseQuery(u.RawQuery)
	if err != nil {
		return nil, errSyntax
	}
	query := url.Values{}
	for key, values := range given {
		key = strings.ToLower(strings.TrimSpace(key))
		query[key] = append(query[key], values...)
		if strings.HasSuffix(key, "_size") || strings.HasSuffix(key, "_conns") {
			for _, value := range values {
				if _, err := strconv.ParseInt(value, 10, 32); errors.Is(err, strconv.ErrRange) { // go-redis would panic
					return nil, errors.New("a size or a number of connections is out of range")
				}
			}
		}
	}
	take := func(key string) string {
		defer query.Del(key)
		return strings.ToLower(strings.TrimSpace(query.Get(key)))
	}

	r := &redisURL{url: *u, mode: take("mode")}
	if r.mode == "" && query.Has("master_name") {
		r.mode = "sentinel"
	}
	for _, host := range append(strings.Split(rest[start:end], ","), query["addr"]...) {
		if host, err = r.withPort(strings.TrimSpace(host)); err != nil {
			return nil, err
		}
		r.hosts = append(r.hosts, host)
	}
	query.Del("addr")
	if best, err := strconv.ParseBool(cmp.Or(take("best_effort"), "false")); err != nil {
		return nil, errors.New("best_effort must be true or false")
	} else if best {
		r.options = append(r.options, redis.BestEffort())
	}
	err = r.waitFor(take("replicas"), take("replica_timeout"))
	r.url.RawQuery = query.Encode()
	return r, err
}

func (r *redisURL) withPort(host string) (string, error) {
	u, err := url.Parse("//" + host)
	switch {
	case err != nil || u.Host != host:
		return "", errSyntax
	case u.Hostname() == "":
		return "", errors.New("it lacks a host; write redis://HOST:PORT")
	case u.Port() == "" && r.mode == "sentinel":
		return net.JoinHostPort(u.Hostname(), "26379"), nil
	case u.Port() == "":
		return net.JoinHostPort(u.Hostname(), "6379"), nil
	}
	if port, err := strconv.ParseUint(u.Port(), 10, 16); err != nil || port == 0 {
		return "", errors.New("its port is not from 1 to 65535")
	}
	return host, nil
}

func (r *redisURL) waitFor(replicas, timeout string) error {
	if replicas == "" || replicas == "0" {
		if timeout != "" {
			return errors.New("replica_timeout needs replicas=N")
		}
		return nil
	}
	n, err := strconv.Atoi(replicas)
	if err != nil || n < 0 {
		return errors.New("replicas must be a whole number, such as 1")
	}
	limit := time.Second
	if timeout != "" {
		if limit, err = time.ParseDuration(timeout); err != nil || limit < time.Millisecond || limit > 5*time.Second {
			return errors.New("replica_timeout must be from 1ms to 5s, with its unit")
		}
	}
	r.options = append(r.options, redis.WithReplicas(n, limit))
	return nil
}

// at is the URL as go-redis takes it, for one host.
func (r *redisURL) at(host string) string {
	u := r.url
	u.Host = host
	return u.String()
}

// clients returns one client, or one for each server of a Redlock.
func (r *redisURL) clients() ([]goredis.UniversalClient, error) {
	switch r.mode {
	case "cluster":
		if database := strings.Trim(r.url.Path, "/"); database != "" && database != "0" {
			return nil, errors.New("a Cluster has only database 0")
		}
		o, err := goredis.ParseClusterURL(r.at(r.hosts[0]))
		if err != nil {
			return nil, err
		}
		o.Addrs, o.ContextTimeoutEnabled = r.hosts, true
		return []goredis.UniversalClient{goredis.NewClusterClient(o)}, nil
	case "sentinel":
		o, err := goredis.ParseFailoverURL(r.at(r.hosts[0]))
		switch {
		case err != nil:
			return nil, err
		case o.MasterName == "":
			return nil, errors.New("mode=sentinel needs master_name=NAME")
		case o.ReplicaOnly || o.RouteByLatency || o.RouteRandomly:
			return nil, errors.New("locks are kept on the master; leave out replica_only, route_by_latency and route_randomly")
		}
		o.SentinelAddrs, o.ContextTimeoutEnabled = r.hosts, true
		return []goredis.UniversalClient{goredis.NewFailoverClient(o)}, nil
	case "":
		if len(r.hosts) > 1 {
			return nil, errors.New("it has several hosts; add mode=cluster, mode=redlock or master_name=NAME")
		}
	case "redlock":
	default:
		return nil, errors.New("mode must be cluster, sentinel or redlock")
	}

	var clients []goredis.UniversalClient
	for _, host := range r.hosts {
		o, err := goredis.ParseURL(r.at(host))
		if err != nil {
			return nil, errors.Join(err, closeRedis(clients))
		}
		o.ContextTimeoutEnabled = true
		clients = append(clients, goredis.NewClient(o))
	}
	return clients, nil
}

func closeRedis(clients []goredis.UniversalClient) (err error) {
	for _, client := range clients {
		err = errors.Join(err, client.Close())
	}
	return err
}

func openRedis(raw string) (*Store, error) {
	r, err := parseRedis(raw)
	if err != nil {
		return nil, err
	}
	clients, err := r.clients()
	if err != nil {
		// The errors of go-redis quote the part that it could not read.
		if strings.HasPrefix(err.Error(), "redis:") && strings.Contains(strings.ToLower(raw), "password=") {
			err = errors.New("its database or one of its options is wrong; check them, and percent-encode any & in the password")
		}
		return nil, err
	}
	s := &Store{Close: func() error { return closeRedis(clients) }}
	if r.mode == "redlock" {
		s.Driver = redis.NewRedlock(clients, r.options...)
	} else {
		s.Driver = redis.New(clients[0], r.options...)
	}
	s.Diagnose = s.Driver.(interface {
		Diagnose(context.Context) []doctor.Finding
	}).Diagnose
	return s, nil
}
