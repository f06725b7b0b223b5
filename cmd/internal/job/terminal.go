package job

import (
	"os"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// terminal is this process's controlling terminal, if it has one. The command
// gets it only when it asks, so that other stages of a pipeline can keep it.
type terminal struct{ file *os.File }

func openTerminal() terminal {
	file, _ := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	return terminal{file}
}

func (t terminal) foreground() group {
	g, _ := unix.IoctlGetInt(int(t.file.Fd()), unix.TIOCGPGRP) // zero without a terminal
	return group(g)
}

func (t terminal) giveTo(g group) {
	signal.Ignore(syscall.SIGTTOU) // or a call from the background would stop this process
	_ = unix.IoctlSetPointerInt(int(t.file.Fd()), unix.TIOCSPGRP, int(g))
}

// lend answers a command that may have been stopped, for using the terminal or
// by Ctrl-Z: it gets the terminal, and goes on.
func (t terminal) lend(g group) {
	if t.foreground() == group(syscall.Getpgrp()) {
		t.giveTo(g)
	}
	if t.foreground() == g {
		g.signal(syscall.SIGCONT)
	}
}

func (t terminal) reclaim(from group) {
	if t.foreground() == from {
		t.giveTo(group(syscall.Getpgrp()))
	}
	_ = t.file.Close()
}
