package servers

import "syscall"

// ChildAttributes makes a child process die with this one, even if a test
// panics or times out.
func ChildAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
