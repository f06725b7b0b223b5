package job

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// Command is what to run, and how to end it.
type Command struct {
	Argv, Env []string
	// Lock is the name of the lock, for messages.
	Lock string
	// KillAfter, unless negative, replaces the default times from TERM to KILL.
	KillAfter time.Duration
	// LeaveDaemons lets go of what the command leaves behind when it exits by itself.
	LeaveDaemons bool
}

// Check refuses a program that is not on the PATH, so that a typing error takes
// no lock. A path is judged only under the lock, as its holder may be making it.
func (c Command) Check() error {
	if _, err := c.find(); err != nil && !strings.Contains(c.Argv[0], "/") {
		return c.failed(err).err()
	}
	return nil
}

// find searches as execvp does.
func (c Command) find() (string, error) {
	if _, set := os.LookupEnv("PATH"); !set {
		_ = os.Setenv("PATH", "/bin:/usr/bin") // the command gets c.Env
		defer func() { _ = os.Unsetenv("PATH") }()
	}
	path, err := exec.LookPath(c.Argv[0])
	if errors.Is(err, exec.ErrDot) {
		return "./" + strings.TrimPrefix(path, "./"), nil
	}
	return path, err
}

// start runs the command as execvp does, with every file that this process has inherited.
func (c Command) start() (pid int, err error) {
	path, err := c.find()
	if err != nil {
		return 0, err
	}
	attr := &syscall.ProcAttr{Env: c.Env, Files: []uintptr{0, 1, 2}, Sys: diesWithParent()}
	pid, err = syscall.ForkExec(path, c.Argv, attr)
	if errors.Is(err, syscall.ENOEXEC) { // a script without #!
		pid, err = syscall.ForkExec("/bin/sh", append([]string{"/bin/sh", path}, c.Argv[1:]...), attr)
	}
	if err != nil {
		return 0, &fs.PathError{Op: "exec", Path: path, Err: err}
	}
	return pid, nil
}

func (c Command) failed(err error) result {
	r := cannotRun(err)
	if r.Code == notFound && strings.ContainsAny(c.Argv[0], " \t\n;&|<>$*=") {
		r.Failure += "; a line for the shell goes after -c, as in: sqllock run NAME -c 'a && b'"
	}
	return r
}

// The codes are those of a shell.
const notRunnable, notFound = 126, 127

func cannotRun(err error) result {
	r := result{Code: notRunnable, Failure: "cannot run the command: " + err.Error()}
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		r.Code = notFound
	}
	return r
}

func exitCode(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
