package job

import "syscall"

// ownGroup also has the kernel kill the command with this process, in case the
// watcher is killed too.
func ownGroup() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
