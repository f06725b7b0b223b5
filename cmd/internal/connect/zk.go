package connect

import (
	"context"
	"errors"
	"strings"

	"github.com/locks/locks/internal/doctor"
	"github.com/locks/locks/sqllock/driver"
	"github.com/locks/locks/zk"
)

// zooKeeper is what zk.New returns, with the methods that are only for the commands.
type zooKeeper interface {
	driver.Driver
	driver.Closer
	Validate() error
	Diagnose(context.Context) []doctor.Finding
}

// openZooKeeper takes zk://[user:password@]HOSTS/ROOT. url.Parse does not take
// a list of hosts, so it gets the rest alone.
func openZooKeeper(raw string) (*Store, error) {
	_, rest, _ := strings.Cut(raw, "://")
	authority, root, _ := strings.Cut(rest, "/")
	at := strings.LastIndexByte(authority, '@') + 1
	userinfo, hosts := authority[:at], authority[at:]
	if strings.Contains(root, "@") { // a slash has cut the password short
		return nil, errSyntax
	}
	if strings.Contains(hosts+root, "?") {
		return nil, errors.New("a zk:// URL takes no options")
	}
	u, err := parse("zk://" + userinfo + "host/" + root)
	if err != nil || u.Host != "host" {
		return nil, errSyntax
	}
	var options []zk.Option
	if password, given := u.User.Password(); given {
		options = append(options, zk.WithDigest(u.User.Username(), password))
	} else if u.User != nil {
		return nil, errors.New("it has a user and no password; write zk://user:password@HOSTS/ROOT")
	}
	d := zk.New([]string{hosts}, u.Path, options...).(zooKeeper)
	if err := d.Validate(); err != nil {
		return nil, err
	}
	return &Store{Driver: d, Diagnose: d.Diagnose, Close: func() error { return d.Close(context.Background()) }}, nil
}
