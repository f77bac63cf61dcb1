// Package child starts processes that cannot outlive this one.
package child

import (
	"os/exec"
	"runtime"
	"syscall"
)

// Start starts cmd in a process group of its own, which the terminal's Ctrl-C does not
// reach. The kernel kills it if this process dies. The channel delivers the result of
// cmd.Wait.
func Start(cmd *exec.Cmd) (<-chan error, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return start(cmd)
}

// StartInForeground is Start for a program that may ask questions on the terminal, as ssh
// does. It stays in this process's group.
func StartInForeground(cmd *exec.Cmd) (<-chan error, error) {
	cmd.SysProcAttr = new(syscall.SysProcAttr)
	return start(cmd)
}

func start(cmd *exec.Cmd) (<-chan error, error) {
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
	started, exited := make(chan error), make(chan error, 1)
	go func() {
		// Pdeathsig fires when the parent thread ends, so hold on to the thread.
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := cmd.Start()
		started <- err
		if err == nil {
			exited <- cmd.Wait()
		}
	}()
	return exited, <-started
}
