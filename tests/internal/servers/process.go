package servers

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"syscall"
	"time"
)

// Server is a running server. Only one that came from New or Launch has a Dir,
// and can be stopped and started.
type Server struct {
	URL  string // as the sqllock command takes it, with every privilege
	Addr string // host and port
	Dir  string
	Port string

	// Command is the server's command line, and Ready asks whether it serves.
	// A Recipe sets them, with URL.
	Command []string
	Ready   func(context.Context) error
	// StopSignal asks for a clean stop. The default is TERM.
	StopSignal syscall.Signal

	process *exec.Cmd
	exited  chan struct{}
	remove  func()
}

// Recipe prepares a server whose Dir, Port and Addr are set.
type Recipe func(*Server) error

// Launch prepares and starts a server. If this process is root, the server
// runs as nobody, since Postgres and PgBouncer insist.
func Launch(recipe Recipe) (*Server, error) {
	s, err := Prepare(recipe)
	if err != nil {
		return nil, err
	}
	if err := s.Start(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Prepare is Launch without the start, for servers that need each other.
func Prepare(recipe Recipe) (*Server, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(os.Getenv("SQLLOCK_TEST_DATA"), "sqllock-test-")
	if err != nil {
		return nil, err
	}
	s := &Server{Dir: dir, Port: port, Addr: "127.0.0.1:" + port, StopSignal: syscall.SIGTERM}
	s.remove = func() { _ = os.RemoveAll(dir) }
	if os.Geteuid() == 0 {
		err = os.Chown(dir, nobody, nobody)
	}
	if err == nil {
		err = recipe(s)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	track(s)
	return s, nil
}

const nobody = 65534

var ports struct {
	sync.Mutex
	next int
}

// FreePort returns a loopback port that is free now. It is below the range
// from which the system gives ports to clients, so that no connection takes it
// while its server starts or restarts.
func FreePort() (string, error) {
	const first, count, stride = 10000, 22000, 211
	ports.Lock()
	defer ports.Unlock()
	for range count {
		ports.next++
		port := strconv.Itoa(first + (os.Getpid()*stride+ports.next)%count)
		if l, err := net.Listen("tcp", "127.0.0.1:"+port); err == nil {
			return port, l.Close()
		}
	}
	return "", fmt.Errorf("no free port from %d to %d", first, first+count)
}

// command makes a command that runs as the server does, and writes to its log.
func (s *Server) command(args []string) (*exec.Cmd, *os.File, error) {
	log, err := os.OpenFile(filepath.Join(s.Dir, "log"), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = s.Dir, log, log, ChildAttributes()
	// MySQL changes user by itself, as nobody may be unable to read its program.
	if os.Geteuid() == 0 && filepath.Base(args[0]) != "mysqld" {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd, log, err
}

// Run runs a set-up program as the server's user, in its folder.
func (s *Server) Run(args ...string) error {
	cmd, log, err := s.command(args)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	return s.explain(cmd.Run())
}

// Write creates a file that the server's user owns, and returns its path.
func (s *Server) Write(name, content string) (string, error) {
	path := filepath.Join(s.Dir, name)
	err := os.WriteFile(path, []byte(content), 0o600)
	if err == nil && os.Geteuid() == 0 {
		err = os.Chown(path, nobody, nobody)
	}
	return path, err
}

func (s *Server) explain(err error) error {
	if err == nil {
		return nil
	}
	log, _ := os.ReadFile(filepath.Join(s.Dir, "log"))
	return fmt.Errorf("server on %s: %w; its log ends:\n%s", s.Addr, err, log[max(0, len(log)-2000):])
}

// Start starts a server that is not running, and waits until it serves.
func (s *Server) Start() error {
	cmd, log, err := s.command(s.Command)
	if err != nil {
		return err
	}
	defer func() { _ = log.Close() }()
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	return s.explain(s.await())
}

func (s *Server) await() error {
	giveUp := time.After(2 * time.Minute)
	for {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		err := s.Ready(ctx)
		cancel()
		if err == nil {
			return nil
		}
		select {
		case <-s.exited:
			return fmt.Errorf("it exited: %w", err)
		case <-giveUp:
			return err
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// Stop shuts the server down cleanly, and keeps its data.
func (s *Server) Stop() { s.end(s.StopSignal) }

// Crash ends the server without a chance to save anything, and keeps its data.
func (s *Server) Crash() {
	if s.StopSignal == syscall.SIGINT {
		// Postgres: KILL would orphan its backends. QUIT is its own crash
		// switch, which writes nothing and recovers from the log.
		s.end(syscall.SIGQUIT)
	}
	s.end(syscall.SIGKILL)
}

func (s *Server) end(signal syscall.Signal) {
	if s.process != nil {
		select {
		case <-s.exited:
			fmt.Fprintln(os.Stderr, s.explain(fmt.Errorf("it ended by itself, with %v", s.process.ProcessState)))
		default:
		}
		_ = s.process.Process.Signal(signal)
		<-s.exited
		s.process = nil
	}
}

// Close ends the server and removes its data. It is safe to call again.
func (s *Server) Close() {
	s.Crash()
	if s.remove != nil {
		s.remove()
		s.remove = nil
	}
}
