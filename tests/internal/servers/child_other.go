//go:build !linux

package servers

import "syscall"

// ChildAttributes returns the defaults: only Linux can make a child die with
// its parent.
func ChildAttributes() *syscall.SysProcAttr { return new(syscall.SysProcAttr) }
