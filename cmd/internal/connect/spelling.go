package connect

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

// errSyntax stands in for the errors of parsers, which quote their input.
var errSyntax = errors.New("it cannot be parsed; check the port, and percent-encode any of / ? # % @ or space in the password")

// unquote removes the quotes that an env file or a manifest has left in place.
func unquote(typed string) string {
	typed = strings.TrimSpace(typed)
	for _, pair := range [][2]string{{`"`, `"`}, {"'", "'"}, {"`", "`"}, {"“", "”"}, {"‘", "’"}} {
		inner, opened := strings.CutPrefix(typed, pair[0])
		inner, closed := strings.CutSuffix(inner, pair[1])
		if opened && closed {
			return strings.TrimSpace(inner)
		}
	}
	return typed
}

// otherClient matches the names that other clients give Postgres and MySQL. It
// leaves SQLite out, where SQLAlchemy reads the same path as another file.
var otherClient = regexp.MustCompile(`^(?:jdbc:)?(?:(postgres|postgresql|postgis|pgsql|pgx|pgx5)|mysql|mysql2|mariadb)(?:\+\w+)?$`)

func usualScheme(typed string) string {
	scheme := strings.ToLower(typed)
	switch match := otherClient.FindStringSubmatch(scheme); {
	case match == nil:
		return scheme
	case match[1] != "":
		return "postgres"
	}
	return "mysql"
}

// takesAt matches the options whose value may have an @: names, passwords and paths.
var takesAt = regexp.MustCompile(`(?i)^(user(name)?|(ssl)?password|application_?name|options|host|(unix_?)?socket|passfile|servicefile|ssl(root)?cert|sslkey)=`)

// endsLogin reports whether an option has an @ that is likely the end of a password.
func endsLogin(option string) bool {
	return strings.Contains(option, "@") && !takesAt.MatchString(option)
}

// escapeLogin percent-encodes the user and password of a URL, so that every
// parser finds the same host. It refuses a URL in which / or ? may have cut the
// password short: the rest would show in errors, as a host or a database.
func escapeLogin(raw string) (string, error) {
	scheme, rest, _ := strings.Cut(raw, "://")
	end := strings.IndexAny(rest+"/", "/?")
	at := strings.LastIndexByte(rest[:end], '@')
	path, query, _ := strings.Cut(rest[end:], "?")
	cutShort := strings.Contains(path, "@") || slices.ContainsFunc(strings.Split(query, "&"), endsLogin)
	if end > 0 && cutShort || strings.Contains(rest[at+1:], "#") {
		return "", errSyntax
	}
	if at < 0 {
		return raw, nil
	}
	user, password, given := strings.Cut(rest[:at], ":")
	login := url.User(unescape(user))
	if given {
		login = url.UserPassword(unescape(user), unescape(password))
	}
	return scheme + "://" + login.String() + rest[at:], nil
}

// unescape takes text with a stray % as it is.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// parse is url.Parse for a URL with one host.
func parse(raw string) (*url.URL, error) {
	raw, err := escapeLogin(raw)
	if err != nil {
		return nil, err
	}
	u, err := url.Parse(raw)
	if err != nil {
		return nil, errSyntax
	}
	return u, nil
}

var (
	passwordOption   = regexp.MustCompile(`(?i)password\s*=`)
	loginPassword    = regexp.MustCompile(`:[^/:]*@`)
	errStrayPassword = errors.New("its password has run into another part; look for a wrong separator or an empty value before it")
)

// hasStrayPassword reports whether a URL or DSN has "password=" inside a host, user,
// database or value, which a failure to connect would quote.
func hasStrayPassword(raw string) bool {
	place, query, _ := strings.Cut(raw, "?")
	return passwordOption.MatchString(loginPassword.ReplaceAllString(place, "@")) ||
		slices.ContainsFunc(strings.Split(query, "&"), func(option string) bool {
			key, value, _ := strings.Cut(unescape(option), "=")
			return passwordOption.MatchString(value) && !passwordOption.MatchString(key+"=")
		})
}

// discreet replaces a parser's error if it may quote the end of a password that
// was given as an option.
func discreet(raw string, err error) error {
	if strings.Contains(strings.ToLower(raw), "password") {
		return errors.New("one of its options is wrong; check them, and percent-encode or quote any & or space in the password")
	}
	return err
}

// options are those of a URL that its driver does not know, and would send to
// the server as settings.
type options map[string]string

var separators = strings.NewReplacer("-", "", "_", "")

// take removes the named options, in any case and with any separators, and
// returns the value of the first of them that is there.
func (o options) take(names ...string) (value string) {
	for _, name := range names {
		for key, given := range o {
			if separators.Replace(strings.ToLower(key)) != name {
				continue
			}
			delete(o, key)
			if value == "" {
				value = given
			}
		}
	}
	return value
}

// tlsMode is how much a connection asks of TLS, in each driver's words.
type tlsMode struct{ postgres, mysql string }

// Where the drivers have no equal of a mode, it becomes the next stricter one.
var tlsModes = map[string]tlsMode{
	"disable": {"disable", "false"}, "disabled": {"disable", "false"}, "false": {"disable", "false"},
	"allow": {"allow", "preferred"}, "prefer": {"prefer", "preferred"}, "preferred": {"prefer", "preferred"},
	"require": {"require", "skip-verify"}, "required": {"require", "skip-verify"},
	"verifyca": {"verify-ca", "true"}, "verifyfull": {"verify-full", "true"}, "verifyidentity": {"verify-full", "true"}, "true": {"verify-full", "true"},
}

// takeTLS returns the zero mode if no option asks for one.
func (o options) takeTLS() (tlsMode, error) {
	typed := o.take("sslmode", "tls", "requiressl", "usessl", "ssl")
	mode, known := tlsModes[separators.Replace(strings.ToLower(typed))]
	if !known && typed != "" {
		return mode, errors.New("its TLS mode is unknown; write sslmode=disable, require or verify-full")
	}
	return mode, nil
}
