package job

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// clock goes on while the machine is suspended, as the store's clock does.
const clock = unix.CLOCK_BOOTTIME

// self is this very program, even if an upgrade has replaced its file.
func self() (string, error) { return "/proc/self/exe", nil }

// diesWithParent covers the command itself if the holder and the keeper are killed together.
func diesWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// adoptOrphans keeps every process that this one starts among its descendants.
func adoptOrphans() error {
	if pid, _ := os.Readlink("/proc/self"); pid != strconv.Itoa(os.Getpid()) {
		return errors.New("its processes could not be followed; mount /proc for this PID namespace")
	}
	return unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
}

func processes() (all []process) {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat") // empty for one that has gone
		p, state := process{pid: pid}, ""
		// The program's name, in brackets, may have any bytes.
		if _, err := fmt.Sscan(string(stat[bytes.LastIndexByte(stat, ')')+1:]), &state, &p.parent, &p.group); err == nil {
			all = append(all, p)
		}
	}
	return all
}

// ignored asks the kernel, as signal.Ignored knows nothing of TSTP, TTIN and TTOU.
func ignored(s syscall.Signal) bool {
	status, _ := os.ReadFile("/proc/self/status")
	_, rest, _ := bytes.Cut(status, []byte("\nSigIgn:"))
	var mask uint64
	_, _ = fmt.Sscanf(string(rest), "%x", &mask)
	return mask>>(s-1)&1 == 1
}
