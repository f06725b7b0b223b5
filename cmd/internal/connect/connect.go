// Package connect opens a store from a URL, for the commands.
package connect

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/locks/locks/internal/doctor"
	"github.com/locks/locks/sqllock/driver"
)

// Store is an opened URL. Nothing has been sent to it yet.
type Store struct {
	// DB is the pool of a SQL store, on which the caller chooses a strategy.
	DB *sql.DB
	// Dialect is what its URL promises: "postgres", "mysql" or "sqlite".
	Dialect string
	// Address is the same for URLs that lead to one database in one way. It has
	// no password, and is set for Postgres and MySQL.
	Address string
	// Driver and Diagnose are set for the other stores.
	Driver   driver.Driver
	Diagnose func(context.Context) []doctor.Finding
	// Close closes the client, after any Locker on it has been closed.
	Close func() error
}

// ErrBadURL is wrapped by every error of Open.
var ErrBadURL = errors.New("bad URL")

// An opener gets a URL whose scheme is in lower case. It does no I/O, and its
// errors never quote the URL, which may hold a password.
type opener func(url string) (*Store, error)

var schemes = map[string]opener{
	"postgres": openPostgres, "mysql": openMySQL, "sqlite": openSQLite, "sqlite3": openSQLite,
	"redis": openRedis, "rediss": openRedis, "zk": openZooKeeper, "zookeeper": openZooKeeper,
}

// Open opens a URL, the keywords of libpq, or a DSN of go-sql-driver/mysql.
func Open(url string) (*Store, error) {
	s, err := open(unquote(url))
	if err == nil && passwordOption.MatchString(s.Address) {
		_ = s.Close() // it has not connected
		err = errStrayPassword
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadURL, err)
	}
	return s, nil
}

func open(url string) (*Store, error) {
	scheme, rest, isURL := strings.Cut(url, "://")
	scheme = usualScheme(scheme)
	switch open := schemes[scheme]; {
	case url == "":
		return nil, errors.New("it is empty")
	case !keywords.MatchString(url) && hasStrayPassword(url):
		return nil, errStrayPassword
	case isURL && open != nil:
		return open(scheme + "://" + rest)
	case keywords.MatchString(url):
		return openPostgresWith(url, " ")
	case mysqlDSN.MatchString(url) && (!isURL || strings.Contains(scheme, ":")):
		return openMySQLDSN(url)
	case strings.Contains(scheme, "sqlite"):
		return nil, errors.New("write a SQLite file as sqlite://relative.db or sqlite:///absolute.db")
	}
	return nil, fmt.Errorf("it must start with one of %s://", strings.Join(slices.Sorted(maps.Keys(schemes)), "://, "))
}
