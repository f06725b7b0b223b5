//go:build !linux

package job

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

const clock = unix.CLOCK_MONOTONIC

func self() (string, error) { return os.Executable() }

func diesWithParent() *syscall.SysProcAttr { return nil }

// adoptOrphans cannot, so here an orphan is followed only while it is in the keeper's group.
func adoptOrphans() error { return nil }

func processes() (all []process) {
	ps := exec.Command("/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=")
	table, _ := ps.Output()
	for line := range strings.Lines(string(table)) {
		var p process
		if _, err := fmt.Sscan(line, &p.pid, &p.parent, &p.group); err == nil && p.pid != ps.Process.Pid {
			if p.parent == 1 && p.group == os.Getpid() {
				p.parent = p.group
			}
			all = append(all, p)
		}
	}
	return all
}

func ignored(s syscall.Signal) bool { return signal.Ignored(s) }
