package job

import (
	"os"
	"slices"
	"syscall"
	"time"
)

// killLimit ends the attempts on processes that KILL does not remove, such as
// another user's, once there is no lock left to hold for them.
const killLimit = 5 * time.Second

type process struct{ pid, parent, group int }

// descendants returns this process's descendants, parents first, without the
// given ones and theirs.
func descendants(except ...process) []process {
	children := map[int][]process{}
	for _, p := range processes() {
		if !slices.ContainsFunc(except, func(e process) bool { return e.pid == p.pid }) {
			children[p.parent] = append(children[p.parent], p)
		}
	}
	found := []process{{pid: os.Getpid()}}
	for i := 0; i < len(found); i++ {
		found = append(found, children[found[i].pid]...)
		delete(children, found[i].pid) // the list is no snapshot, so it could have a cycle
	}
	return found[1:]
}

// send gives each process a signal once. A group that one of them leads gets it
// as a whole, which includes a child that was born after the list was made.
func send(s syscall.Signal, to []process) {
	whole := map[int]bool{}
	for _, p := range to {
		// The keeper's own group too, for the signals that the keeper outlives.
		if !whole[p.group] && (p.group == p.pid || p.group == os.Getpid() && s != syscall.SIGKILL) {
			whole[p.group] = true
			_ = syscall.Kill(-p.group, s)
		}
	}
	for _, p := range to {
		if !whole[p.group] {
			_ = syscall.Kill(p.pid, s)
		}
	}
}

// killAll kills and reaps this process's descendants, but for the given ones.
func killAll(except []process) {
	for start := time.Now(); time.Since(start) < killLimit; time.Sleep(time.Millisecond) {
		childless := reap(func(int, syscall.WaitStatus) {})
		left := descendants(except...)
		// A list can miss a process that forks and exits, and the kernel cannot.
		if len(left) == 0 && (childless || len(except) > 0) {
			return
		}
		send(syscall.SIGKILL, left)
	}
}

// reap collects the children that have ended, and reports whether none is left.
func reap(ended func(pid int, status syscall.WaitStatus)) (childless bool) {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return pid < 0
		}
		ended(pid, status)
	}
}
