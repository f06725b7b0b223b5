package connect_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/locks/locks/cmd/internal/connect"
)

func TestSQLSpellings(t *testing.T) {
	for url, dialect := range map[string]string{
		"postgres://u:p@h/d": "postgres", " PostgreSQL://u@h:5432/d?sslmode=disable\n": "postgres", "postgres:///d?host=/run/postgresql": "postgres",
		"mysql://u:p%40@h/d": "mysql", "MariaDB://u@[::1]:3307/d?parseTime=true": "mysql", "u:p/w@tcp(h:3306)/d": "mysql", "mysql://u:p@tcp(h)/d": "mysql",
		"host=h dbname=d": "postgres", `"postgres://h1:1,h2:2/d"`: "postgres", "postgresql+psycopg2://u:a#b c%@h/d": "postgres", "jdbc:mariadb://h/d": "mysql",
		"postgres://h/d?user=u@example.com": "postgres", "u:a://b@tcp(h)/d": "mysql", "postgres://u:p@h/d?passfile=/home/a@b/none": "postgres",
		"sqlite://locks.db": "sqlite", "SQLITE3:///a folder/50%#.db": "sqlite",
	} {
		store, err := connect.Open(url)
		if err != nil {
			t.Errorf("%q: %v", url, err)
			continue
		}
		if err := store.Close(); err != nil || store.Dialect != dialect {
			t.Errorf("%q is %s, and closes with %v", url, store.Dialect, err)
		}
	}
}

func TestBadSQLURLs(t *testing.T) {
	for url, want := range map[string]string{
		" ": "empty", "oracle://u:hunter2@h/d": "postgres://", "h:5432": "must start with", "mysql://u:hunter2@h": "no database",
		"postgres://u:hunter2@h:port/d": "port", "postgres://u:12/hunter2@h/d": "percent-encode", "postgres://u:a@b/hunter2@h/d": "percent-encode",
		"postgres://u:hunter2@h/d?sslmode=maybe": "sslmode", "u:hunter2@tcp(h": "DSN", "sqlite://": "no file", "sqlite://a.db?mode=ro": "no options",
		"postgres://u:/a hunter2?@h/d": "percent-encode", "jdbc:sqlite:a.db": "sqlite://relative.db", "mysql://h/d?ssl-mode=maybe": "sslmode=disable",
		"host=h password=a hunter2": "quote", "mysql://h/d?ssl-ca=ca.pem": "SSL_CERT_FILE",
		"host=h user= password=hunter2": "separator", "host=h;user=u;Password=hunter2": "separator",
		"postgres://h/d&password=hunter2": "separator", "mysql://h/d;password=hunter2": "separator",
		"mysql://h/d?user=u%20password=hunter2": "separator", "postgres://h/d?statement_timeout=5,password=hunter2": "separator",
		"mysql://u;password=hunter2@h/d": "separator", "u@tcp(h)/d?sql_mode=ANSI;password=hunter2": "separator",
		"u:a?b@tcp(h)/d;password=hunter2": "separator", "mysql://h/d;password%3Dhunter2": "separator", "jdbc:mysql://u;password=hunter2@h/d": "separator",
		"redis://h;password=hunter2": "separator", "redis://h:1,password=hunter2?mode=cluster": "separator", "zk://h/locks;password=hunter2": "separator",
	} {
		_, err := connect.Open(url)
		if !errors.Is(err, connect.ErrBadURL) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want a refusal with %q and no password", url, err, want)
		}
	}
}

func FuzzOpenHidesPasswords(f *testing.F) {
	for _, around := range []string{"", "/", "?", "#", "@", "%", " ", "1?sslmode=", "1?a=", "/0 ?"} {
		f.Add(around, around)
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		const secret = "hunter2"
		if strings.Contains(before+after, secret) {
			return
		}
		for _, scheme := range []string{"postgres", "mysql"} {
			store, err := connect.Open(scheme + "://user:" + before + secret + after + "@localhost/db")
			if err == nil {
				_ = store.Close()
			} else if strings.Contains(err.Error(), secret) {
				t.Errorf("%s: %v", scheme, err)
			}
		}
	})
}
