package connect

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

// keywords matches the start of libpq's "host=h dbname=d".
var keywords = regexp.MustCompile(`^(host|hostaddr|port|dbname|database|user|password|passfile|service|ssl[a-z]+|connect_timeout|application_name|options|search_path|target_session_attrs)\s*=`)

// notForPgx are the options of pools and other clients that change no lock.
var notForPgx = []string{
	"poolmaxconns", "poolminconns", "poolminidleconns", "poolmaxconnlifetime", "poolmaxconnlifetimejitter", "poolmaxconnidletime",
	"poolhealthcheckperiod", "poolpingtimeout", "pool", "pooltimeout", "connectionlimit", "pgbouncer", "binaryparameters", "preparethreshold",
	"rewritebatchedinserts", "tcpkeepalive", "keepalives", "keepalivesidle", "keepalivesinterval", "keepalivescount", "fallbackapplicationname",
	"connecttimeout", "sockettimeout",
}

func openPostgres(raw string) (*Store, error) {
	raw, err := escapeLogin(raw)
	if err != nil {
		return nil, err
	}
	if strings.Contains(raw, "?") {
		return openPostgresWith(strings.TrimRight(raw, "&"), "&")
	}
	return openPostgresWith(raw, "?")
}

// openPostgresWith opens either form of pgx. joint is what goes before one more option.
func openPostgresWith(raw, joint string) (*Store, error) {
	config, err := parsePostgres(raw)
	if err != nil {
		return nil, err
	}
	extra := options(config.RuntimeParams)
	mode, err := extra.takeTLS()
	if err != nil {
		return nil, err
	}
	if mode.postgres != "" && !strings.Contains(raw, "sslmode=") {
		config, err = parsePostgres(raw + joint + "sslmode=" + mode.postgres)
		if err != nil {
			return nil, err
		}
		config.RuntimeParams = extra
	}
	extra.take(notForPgx...)
	if schema := extra.take("searchpath", "currentschema", "schema"); schema != "" {
		extra["search_path"] = schema
	}
	if name := extra.take("applicationname"); name != "" {
		extra["application_name"] = name
	}
	address := fmt.Sprintln(config.Host, config.Port, config.Database, config.User, extra["search_path"], extra["options"])
	return sqlStore("postgres", address, stdlib.OpenDB(*config)), nil
}

func parsePostgres(raw string) (*pgx.ConnConfig, error) {
	config, err := pgx.ParseConfig(raw)
	if err != nil {
		// The wrapped error names the parameter without the rest of the URL.
		return nil, discreet(raw, cmp.Or(errors.Unwrap(err), errSyntax))
	}
	return config, nil
}
