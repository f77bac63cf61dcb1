//go:build faults

package main

import (
	"fmt"
	"maps"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/shm/procstatus"
)

// cardPages are what a process holds for as long as it has a region open.
const cardPages = 1

// settle waits for check to pass. If the test gives up first, it shows the complaints.
func settle(check func() error) {
	var said string
	for pause := 5 * time.Millisecond; ; pause = min(4*pause, time.Second) {
		err := check()
		if err == nil {
			return
		} else if pause == time.Second && err.Error() != said {
			said = err.Error()
			fmt.Fprintln(os.Stderr, said)
		}
		time.Sleep(pause)
	}
}

// descriptors says what each open one is.
func descriptors() map[int]string {
	entries, err := os.ReadDir("/proc/self/fd")
	must(err)
	open := map[int]string{}
	for _, entry := range entries {
		fd, _ := strconv.Atoi(entry.Name())
		if what, err := os.Readlink("/proc/self/fd/" + entry.Name()); err == nil {
			open[fd] = what
		}
	}
	return open
}

func checkDescriptors(before map[int]string) error {
	now := descriptors()
	maps.DeleteFunc(now, func(fd int, what string) bool { return before[fd] == what })
	if len(now) > 0 {
		return fmt.Errorf("descriptors are still open: %v", now)
	}
	return nil
}

type tcpSocket struct {
	fd      int
	listens bool
}

func tcpSockets() (all []tcpSocket) {
	for fd := range descriptors() {
		if protocol, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PROTOCOL); protocol == unix.IPPROTO_TCP {
			listens, _ := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_ACCEPTCONN)
			all = append(all, tcpSocket{fd, listens == 1})
		}
	}
	return all
}

// checkLinkIsGone allows the process so many pages of the region.
func (p *peer) checkLinkIsGone(pages int64) error {
	for _, s := range tcpSockets() {
		if !s.listens {
			return fmt.Errorf("descriptor %d is still a connection", s.fd)
		}
	}
	switch p.Backend {
	case grant.Local:
		mappings, err := os.ReadFile("/proc/self/maps")
		must(err)
		if n := strings.Count(string(mappings)+fmt.Sprint(descriptors()), "memfd:xensock (deleted)"); n > 0 {
			return fmt.Errorf("%d memfds are still open or mapped", n)
		}
	case grant.Region:
		status, err := grant.ObserveRegion(p.Region)
		must(err)
		for _, process := range status.Processes {
			if c, _ := procstatus.Decode(process.Card); c.PID == os.Getpid() && process.Held > pages*grant.PageSize {
				return fmt.Errorf("%d pages of the region are still held, where %d are due", process.Held/grant.PageSize, pages)
			}
		}
	}
	return nil
}
