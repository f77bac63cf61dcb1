package link

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// waitInGo has the channels wait in Go's own poller. Otherwise p waits in a system
// call, which with GOMAXPROCS=1 stops all goroutines for up to 10 ms.
func (p *poller) waitInGo() (stop func(), err error) {
	fd, err := unix.FcntlInt(uintptr(p.epoll), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("dup: %w", err)
	}
	err = unix.SetNonblock(fd, true)
	file := os.NewFile(uintptr(fd), "epoll")
	raw, rawErr := file.SyscallConn()
	if err := errors.Join(err, rawErr); err != nil {
		file.Close()
		return nil, err
	}
	_, _ = unix.Write(p.stop, []byte{1, 0, 0, 0, 0, 0, 0, 0})
	<-p.done
	go func() {
		// Go's poller tells only of changes, so all that is ready must be served.
		_ = raw.Read(func(uintptr) bool {
			for ready := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}; ; {
				p.serve()
				if n, err := unix.Poll(ready, 0); n == 0 && err == nil {
					return false
				}
			}
		})
	}()
	return func() { file.Close() }, nil
}
