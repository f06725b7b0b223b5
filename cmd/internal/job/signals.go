package job

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// passedOn are the signals that the holder gives to the command.
var passedOn = []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2}

// catch leaves out the signals that are ignored, as under nohup, so that the
// command inherits that.
func catch(c chan<- os.Signal, signals ...syscall.Signal) {
	for _, s := range signals {
		if !ignored(s) {
			signal.Notify(c, s)
		}
	}
}

// terminal reports whether this process has a controlling terminal, and whether
// its group is in the foreground there.
func terminal() (has, foreground bool) {
	tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return false, false
	}
	defer func() { _ = unix.Close(tty) }()
	group, err := unix.IoctlGetInt(tty, unix.TIOCGPGRP)
	return true, err == nil && group == syscall.Getpgrp()
}

// typed reports whether a signal is likely from the keyboard, which sends it to
// the whole foreground group. Go does not tell who sent a signal.
func typed(s syscall.Signal) bool {
	if s != syscall.SIGINT && s != syscall.SIGQUIT {
		return false
	}
	_, foreground := terminal()
	return foreground
}
