package connect

import (
	"cmp"
	"database/sql"
	"errors"
	"net"
	"regexp"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"
)

// notForMySQL are the options of pools and other clients that change no lock.
var notForMySQL = []string{
	"allowpublickeyretrieval", "servertimezone", "useunicode", "characterencoding", "autoreconnect", "zerodatetimebehavior",
	"rewritebatchedstatements", "cacheprepstmts", "useserverprepstmts", "uselegacydatetimecode", "connecttimeout", "sockettimeout",
	"connectionlimit", "pooltimeout", "pool", "reconnect", "encoding", "poolmaxconns",
}

var (
	mysqlDSN = regexp.MustCompile(`(^|@)(tcp[46]?|unix)\(|@/`)
	errDSN   = errors.New("it is not a DSN of the form user:password@tcp(host:port)/database?option=value")
)

func openMySQL(raw string) (*Store, error) {
	if _, dsn, _ := strings.Cut(raw, "://"); mysqlDSN.MatchString(dsn) {
		return openMySQLDSN(dsn)
	}
	u, err := parse(raw)
	if err != nil {
		return nil, err
	}
	config, err := mysql.ParseDSN("/?" + u.Query().Encode())
	if err != nil {
		return nil, discreet(raw, err)
	}
	config.User, config.DBName = u.User.Username(), strings.Trim(u.Path, "/")
	config.Passwd, _ = u.User.Password()
	config.Addr = net.JoinHostPort(cmp.Or(u.Hostname(), "127.0.0.1"), cmp.Or(u.Port(), "3306"))
	config.TLS = nil // derived again, for the real host
	return openMySQLConfig(config)
}

func openMySQLDSN(dsn string) (*Store, error) {
	config, err := mysql.ParseDSN(dsn)
	// Where the database is missing, the driver takes a slash of the password for its start.
	tail := dsn[strings.LastIndexByte(dsn, '/')+1:]
	if err != nil || !slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, config.Net) || mysqlDSN.MatchString(tail) {
		return nil, errDSN
	}
	return openMySQLConfig(config)
}

func openMySQLConfig(config *mysql.Config) (*Store, error) {
	if config.DBName == "" {
		return nil, errors.New("it names no database; end it with /DATABASE")
	}
	if err := translateMySQL(config); err != nil {
		return nil, err
	}
	config.Logger = new(mysql.NopLogger) // what it logs also comes back as an error
	connector, err := mysql.NewConnector(config)
	if err != nil {
		return nil, err
	}
	return sqlStore("mysql", config.Addr+"/"+config.DBName, sql.OpenDB(connector)), nil
}

// translateMySQL applies the options that are spelt for another client.
func translateMySQL(config *mysql.Config) error {
	extra := options(config.Params)
	mode, err := extra.takeTLS()
	if err != nil {
		return err
	}
	config.TLSConfig = cmp.Or(config.TLSConfig, mode.mysql)
	if extra.take("verifyservercertificate") == "false" && mode.mysql == "true" {
		config.TLSConfig = "skip-verify"
	}
	if extra.take("sslca", "sslrootcert") != "" {
		return errors.New("it cannot name a CA's file; write tls=true, and set SSL_CERT_FILE to the file")
	}
	config.User, config.Passwd = cmp.Or(extra.take("user"), config.User), cmp.Or(extra.take("password"), config.Passwd)
	if socket := extra.take("socket", "unixsocket"); socket != "" {
		config.Net, config.Addr = "unix", socket
	}
	extra.take(notForMySQL...)
	return nil
}
