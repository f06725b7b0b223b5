package servers

import (
	"bytes"
	"context"
	"database/sql"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	mysqldriver "github.com/go-sql-driver/mysql"
	"github.com/jackc/pgx/v5"

	"github.com/locks/locks/tests/internal/proxy"
)

// Find returns the path of a program: on PATH, or else in the last folder that
// matches one of the patterns.
func Find(program string, patterns ...string) (string, error) {
	if path, err := exec.LookPath(program); err == nil {
		return path, nil
	}
	for _, pattern := range append(patterns, "/usr/sbin") {
		if paths, _ := filepath.Glob(filepath.Join(pattern, program)); len(paths) > 0 {
			return paths[len(paths)-1], nil
		}
	}
	return "", fmt.Errorf("%s is %w", program, ErrMissing)
}

// postgresWith is a Postgres server whose data folder the given program makes.
func postgresWith(initialize []string, flags []string) Recipe {
	return func(s *Server) error {
		initdb, err := Find("initdb", "/usr/lib/postgresql/*/bin")
		if err != nil {
			return err
		}
		if initdb, err = filepath.EvalSymlinks(initdb); err != nil { // the other programs are beside the real one
			return err
		}
		bin, data := filepath.Dir(initdb), filepath.Join(s.Dir, "data")
		s.Command = append([]string{
			filepath.Join(bin, "postgres"), "-D", data, "-p", s.Port, "-h", "127.0.0.1", "-k", "", "-N", "700",
		}, flags...)
		s.URL, s.StopSignal = "postgres://postgres@"+s.Addr+"/postgres?sslmode=disable", syscall.SIGINT
		s.Ready = s.pingPostgres
		return s.Run(append([]string{filepath.Join(bin, initialize[0]), "-D", data}, initialize[1:]...)...)
	}
}

func postgres(flags ...string) Recipe {
	return postgresWith([]string{"initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"}, flags)
}

// Standby is a Postgres server that streams from primary.
func Standby(primary *Server) Recipe {
	return postgresWith([]string{"pg_basebackup", "-d", primary.URL, "--write-recovery-conf", "--checkpoint=fast", "--no-sync"}, nil)
}

func (s *Server) pingPostgres(ctx context.Context) error {
	conn, err := pgx.Connect(ctx, s.URL)
	if err != nil {
		return err
	}
	return conn.Close(ctx)
}

func pgbouncer(lines ...string) Recipe {
	return func(s *Server) error {
		behind, err := Get(Postgres)
		if err != nil {
			return err
		}
		return Bouncer(behind, lines...)(s)
	}
}

// cancelRequest is how a Postgres client starts to cancel a statement.
var cancelRequest = []byte{0, 0, 0, 16, 0x04, 0xd2, 0x16, 0x2e}

// Bouncer is a PgBouncer in transaction mode before the given Postgres. A proxy
// keeps cancel requests from it, since they can crash versions 1.18 to 1.20.
func Bouncer(behind *Server, lines ...string) Recipe {
	return func(s *Server) error {
		program, err := Find("pgbouncer")
		if err != nil {
			return err
		}
		u, err := url.Parse(behind.URL)
		if err != nil {
			return err
		}
		password, _ := u.User.Password()
		users, err := s.Write("users", fmt.Sprintf("%q %q\n", u.User.Username(), password))
		if err != nil {
			return err
		}
		config, err := s.Write("pgbouncer.ini", strings.Join(append([]string{
			"[databases]", "* = host=" + u.Hostname() + " port=" + u.Port(),
			"[pgbouncer]", "listen_addr = 127.0.0.1", "listen_port = " + s.Port, "unix_socket_dir =",
			"auth_type = trust", "auth_file = " + users, "pool_mode = transaction", "max_client_conn = 2000",
			"server_idle_timeout = 5", "server_login_retry = 1",
		}, lines...), "\n")+"\n")
		if err != nil {
			return err
		}
		front, err := proxy.New(s.Addr)
		if err != nil {
			return err
		}
		front.Ban(cancelRequest)
		removeDir := s.remove
		s.remove = func() { front.Close(); removeDir() }
		s.Addr, u.Host = front.Addr(), front.Addr()
		s.Command, s.URL, s.Ready = []string{program, config}, u.String(), s.pingPostgres
		return nil
	}
}

func findMySQL() (string, error) {
	cache, _ := os.UserCacheDir()
	for _, candidate := range []string{"mysqld", filepath.Join(cache, "sqllock-tests/mysql-8.4/bin/mysqld")} {
		program, err := Find(candidate)
		if err != nil {
			continue
		}
		// MariaDB installs itself under this name too.
		if version, err := exec.Command(program, "--version").Output(); err == nil && !bytes.Contains(version, []byte("MariaDB")) {
			return program, nil
		}
	}
	return "", fmt.Errorf("mysqld is %w", ErrMissing)
}

func mysql(flags ...string) Recipe {
	return func(s *Server) error {
		program, err := findMySQL()
		if err != nil {
			return err
		}
		command := []string{program, "--no-defaults", "--datadir=" + filepath.Join(s.Dir, "data"), "--tmpdir=" + s.Dir}
		if os.Geteuid() == 0 {
			command = append(command, "--user=root")
		}
		s.serveMySQL(slices.Concat(command, []string{"--mysqlx=OFF"}, flags))
		return s.Run(append(command, "--initialize-insecure")...)
	}
}

func mariadb(flags ...string) Recipe {
	return func(s *Server) error {
		program, err := Find("mariadbd")
		if err != nil {
			return err
		}
		// A server that starts deletes every temporary table in its tmpdir.
		data, tmp := "--datadir="+filepath.Join(s.Dir, "data"), "--tmpdir="+s.Dir
		s.serveMySQL(append([]string{program, "--no-defaults", data, tmp}, flags...))
		return s.Run("mariadb-install-db", "--no-defaults", data, tmp, "--auth-root-authentication-method=normal", "--skip-test-db")
	}
}

func (s *Server) serveMySQL(command []string) {
	s.Command = slices.Concat(command, []string{
		"--bind-address=127.0.0.1", "--port=" + s.Port, "--socket=" + filepath.Join(s.Dir, "socket"),
		"--pid-file=" + filepath.Join(s.Dir, "pid"), "--max-connections=700",
	})
	s.URL = "mysql://root@" + s.Addr + "/mysql"
	s.Ready = func(ctx context.Context) error {
		config := mysqldriver.NewConfig()
		config.User, config.Addr, config.Logger = "root", s.Addr, new(mysqldriver.NopLogger)
		connector, err := mysqldriver.NewConnector(config)
		if err != nil {
			return err
		}
		db := sql.OpenDB(connector)
		defer func() { _ = db.Close() }()
		return db.PingContext(ctx)
	}
}

// durableRedis spares a new server the wait that follows a restart, and lets it run Once.
var durableRedis = []string{"--appendonly", "yes", "--appendfsync", "always"}

// StockRedis is the flags that undo durableRedis.
var StockRedis = []string{"--appendonly", "no", "--appendfsync", "everysec"}

func redis(flags ...string) Recipe {
	return func(s *Server) error {
		program, err := Find("redis-server")
		s.Command = slices.Concat([]string{program, "--bind", "127.0.0.1", "--port", s.Port, "--dir", s.Dir}, durableRedis, flags)
		s.URL = "redis://" + s.Addr + "/0"
		s.Ready = func(ctx context.Context) error { return s.Ask(ctx, "PING\r\nQUIT\r\n", "+PONG", "-NOAUTH") }
		return err
	}
}

// ZooKeeperRecipe is a ZooKeeper server with extra lines of configuration. It
// grants sessions from 1 s to 2 min.
func ZooKeeperRecipe(lines ...string) Recipe {
	return func(s *Server) error {
		const jar = "/usr/share/java/zookeeper.jar"
		java, err := Find("java")
		if _, statErr := os.Stat(jar); err != nil || statErr != nil {
			return fmt.Errorf("zookeeper is %w", ErrMissing)
		}
		config, err := s.Write("zoo.cfg", strings.Join(append([]string{
			"tickTime=250", "minSessionTimeout=1000", "maxSessionTimeout=120000", "maxClientCnxns=0", "admin.enableServer=false",
			"dataDir=" + s.Dir, "clientPortAddress=127.0.0.1", "clientPort=" + s.Port,
		}, lines...), "\n")+"\n")
		s.Command = []string{
			java, "-Xmx256m", "-XX:+UseSerialGC", "-XX:+DisableAttachMechanism", "-XX:-UsePerfData", "-Dzookeeper.jmx.log4j.disable=true",
			"-cp", jar, "org.apache.zookeeper.server.quorum.QuorumPeerMain", config,
		}
		s.URL = "zk://" + s.Addr + "/sqllock"
		s.Ready = func(ctx context.Context) error { return s.Ask(ctx, "srvr", "Mode: ") }
		return err
	}
}

// Ask sends text to the server, reads until it hangs up, and fails unless the
// answer contains one of the wanted strings.
func (s *Server) Ask(ctx context.Context, text string, wanted ...string) error {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", s.Addr)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := io.WriteString(conn, text); err != nil {
		return err
	}
	answer, _ := io.ReadAll(conn) // what arrived before an error counts
	if !slices.ContainsFunc(wanted, func(w string) bool { return bytes.Contains(answer, []byte(w)) }) {
		return fmt.Errorf("the server answered %q", answer)
	}
	return nil
}
