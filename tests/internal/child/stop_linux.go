package child

import "golang.org/x/sys/unix"

// awaitStop leaves the child's status for Wait to collect.
func awaitStop(pid int) {
	_ = unix.Waitid(unix.P_PID, pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
}
