package connect

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	goredis "github.com/redis/go-redis/v9"
)

func TestRedisURLs(t *testing.T) {
	for raw, want := range map[string]string{
		"redis://a":                                    "[a:6379] ",
		"redis://u:p%40@a:1/2?Replicas= 1":             "[a:1] ",
		"rediss://[::1]/":                              "[[::1]:6379] ",
		"redis://:p@w@a:1, b,[::1]:3?MODE=Redlock":     "[a:1 b:6379 [::1]:3] redlock",
		"redis://a:1/0?addr=b:2&mode=cluster":          "[a:1 b:2] cluster",
		"redis://a,b:2/1?master_name=Locks&password=p": "[a:26379 b:2] sentinel",
	} {
		r, err := parseRedis(raw)
		if err != nil {
			t.Fatalf("%s: %v", raw, err)
		}
		if got := fmt.Sprint(r.hosts, " ", r.mode); got != want {
			t.Errorf("%s: got %q, want %q", raw, got, want)
		}
	}
}

func TestRedlockURLAppliesToEveryServer(t *testing.T) {
	r, err := parseRedis("rediss://ann:p%2Fw@a,b:2/3?mode=redlock&Client_Name=Web")
	if err != nil {
		t.Fatal(err)
	}
	clients, err := r.clients()
	if err != nil || len(clients) != 2 {
		t.Fatal(clients, err)
	}
	defer func() { _ = closeRedis(clients) }()
	for i, want := range []string{"a:6379 a ann p/w 3 Web", "b:2 b ann p/w 3 Web"} {
		o := clients[i].(*goredis.Client).Options()
		if got := fmt.Sprintln(o.Addr, o.TLSConfig.ServerName, o.Username, o.Password, o.DB, o.ClientName); got != want+"\n" {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestBadRedisURLs(t *testing.T) {
	for rest, says := range map[string]string{
		"":                                     "lacks a host",
		"a,":                                   "lacks a host",
		"a:x":                                  "cannot be parsed",
		"a:70000":                              "port",
		"a,b":                                  "several hosts",
		"a/locks":                              "database number",
		"a/1?mode=cluster":                     "only database 0",
		"a?mode=ring":                          "mode must be",
		"a?mode=sentinel":                      "master_name",
		"a?master_name=m&replica_only=true":    "on the master",
		"a?replicas=all":                       "whole number",
		"a?replicas=1&replica_timeout=1":       "with its unit",
		"a?replica_timeout=1s":                 "needs replicas",
		"a?best_effort=perhaps":                "true or false",
		"a?colour=red":                         "colour",
		":s3cret/s3cret@a":                     "percent-encode",
		":1?s3cret@a":                          "percent-encode",
		":s3cret@s3cret/s3cret@a":              "percent-encode",
		"a?master_name=m&password=s3cret%zz":   "percent-encode",
		"a?master_name=m&password=s3cret;rest": "percent-encode",
		"a?master_name=m&password=my&s3cret":   "percent-encode",
		"a?dial_timeout=1s?password=s3cret":    "separator",
		"a/0;Password=s3cret":                  "separator",
		"a?pool_size=9999999999":               "out of range",
		"a?mode=cluster&max_idle_conns=-9999999999": "out of range",
	} {
		_, err := Open(" Redis://" + rest)
		if !errors.Is(err, ErrBadURL) || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("redis://%s: got %v, want it to say %q", rest, err, says)
		}
	}
}

// Whatever stands in a password, the URL either leads to its host or is refused
// without a word of it.
func FuzzRedisURL(f *testing.F) {
	for _, seed := range []string{"", "/", "?", "#", "@", "@a,b", "%", "%40", " ", "?addr="} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		r, err := parseRedis("redis://:s3cret" + middle + "s3cret@server:1/0")
		if err != nil && strings.Contains(err.Error(), "s3cret") {
			t.Errorf("the password is in %q", err)
		}
		if err == nil && (fmt.Sprint(r.hosts) != "[server:1]" || r.url.Path != "/0" || r.url.RawQuery != "") {
			t.Errorf("got %+v", r)
		}
	})
}

// A Sentinel URL has the master's password among its options.
func FuzzRedisOptions(f *testing.F) {
	for _, seed := range []string{"", "&", "&db=", "&mode=", "&replicas=", "&read_timeout=", ";", "%"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		if strings.Contains(strings.ToLower(middle), "idle") {
			t.Skip("with idle connections, the client would dial")
		}
		s, err := Open("redis://127.0.0.1?master_name=m&password=s3cret" + middle + "s3cret")
		if err == nil {
			err = s.Close()
		}
		if err != nil && strings.Contains(err.Error(), "s3cret") {
			t.Errorf("the password is in %q", err)
		}
	})
}
