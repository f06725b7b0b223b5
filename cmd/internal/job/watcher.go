package job

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
)

// WatchCommand is the hidden subcommand that must call [Watch].
const WatchCommand = "__watch"

// watcher is a second process that kills the command's whole group if this one
// is killed, which it learns from the end of a pipe.
type watcher struct {
	cmd  *exec.Cmd
	pipe io.Writer
}

func startWatcher() (*watcher, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	w := &watcher{cmd: exec.Command(self, WatchCommand)}
	w.cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of signals to our group
	if w.pipe, err = w.cmd.StdinPipe(); err != nil {
		return nil, err
	}
	return w, w.cmd.Start()
}

func (w *watcher) watch(leader int) { _, _ = fmt.Fprintln(w.pipe, leader) }

func (w *watcher) dismiss() {
	_ = w.cmd.Process.Kill()
	_ = w.cmd.Wait()
}

// Watch is the watcher's side.
func Watch() {
	var g group
	if _, err := fmt.Scanln(&g); err == nil && g > 1 {
		_, _ = io.Copy(io.Discard, os.Stdin)
		g.signal(syscall.SIGKILL)
	}
}
