package connect

import (
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"strings"

	"github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5/pgconn"
	_ "modernc.org/sqlite" // registers "sqlite"
)

func sqlStore(dialect, address string, db *sql.DB) *Store {
	return &Store{DB: db, Dialect: dialect, Address: address, Close: db.Close}
}

const anotherClient = "if that is an option of the URL, it is meant for another client: leave it out"

// BlameOption explains a server's refusal of an option in the URL. Both drivers
// send the options that they do not know to the server, as settings.
func BlameOption(err error) error {
	var (
		refused *pgconn.ConnectError
		pg      *pgconn.PgError
		my      *mysql.MySQLError
	)
	if strings.Contains(fmt.Sprint(err), anotherClient) {
		return err
	}
	if errors.As(err, &refused) && errors.As(err, &pg) && pg.Code == "42704" || errors.As(err, &my) && my.Number == 1193 {
		return fmt.Errorf("%w; %s", err, anotherClient)
	}
	return err
}

// openSQLite takes all that follows the scheme as a path, letter for letter.
func openSQLite(raw string) (*Store, error) {
	_, path, _ := strings.Cut(raw, "://")
	if path == "" || path == ":memory:" {
		return nil, errors.New("it names no file; write sqlite://locks.db or sqlite:///absolute/locks.db")
	}
	if strings.Contains(path, "?") {
		return nil, errors.New("a sqlite:// URL is a path, and takes no options")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	file := url.URL{Scheme: "file", Path: filepath.ToSlash(path), RawQuery: "_pragma=busy_timeout(10000)&_txlock=immediate"}
	db, err := sql.Open("sqlite", file.String())
	if err != nil {
		return nil, err
	}
	return sqlStore("sqlite", "", db), nil
}
