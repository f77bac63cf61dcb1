package procstatus

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/forkmark"
)

const (
	memfdName = "xensock-card"
	memfdLink = "/memfd:" + memfdName + " (deleted)"
)

// Self returns this process's PID and command.
var Self = sync.OnceValues(func() (int, string) { return os.Getpid(), commandOf("self") })

// commandOf does not go by os.Args, as a library's copy of Go may have been given none.
func commandOf(process string) string {
	name, _ := os.ReadFile(filepath.Join("/proc", process, "comm"))
	return strings.TrimSuffix(string(name), "\n")
}

// A File keeps an encoded status where OfThisGuest finds it, for as long as the process
// lives. Its zero value is empty.
type File struct{ memfd *os.File }

// Publish replaces the status.
func (f *File) Publish(encoded []byte) error {
	if f.memfd == nil {
		fd, err := unix.MemfdCreate(memfdName, unix.MFD_CLOEXEC)
		if err != nil {
			return err
		}
		forkmark.Set(fd)
		f.memfd = os.NewFile(uintptr(fd), memfdName)
	}
	_, err := f.memfd.WriteAt(encoded, 0)
	return err
}

// Close takes the status away, until the next Publish.
func (f *File) Close() {
	f.memfd.Close() // does nothing if it is nil
	f.memfd = nil
}

// OfThisGuest returns the statuses of the processes that the caller may look into,
// which for root is all in its PID namespace, by PID.
func OfThisGuest() (all []Status, err error) {
	err = eachProcess(func(pid int, fds map[string]string) {
		for path, target := range fds {
			if target != memfdLink {
				continue
			}
			if s, err := read(path); err == nil {
				s.PID = pid
				all = append(all, s)
			}
		}
	})
	slices.SortFunc(all, func(a, b Status) int { return cmp.Or(cmp.Compare(a.PID, b.PID), cmp.Compare(a.Label, b.Label)) })
	return all, err
}

// Without names the processes that have a file open, and show no status.
func Without(file string) (names []Status, err error) {
	err = eachProcess(func(pid int, fds map[string]string) {
		targets := slices.Collect(maps.Values(fds))
		if slices.Contains(targets, file) && !slices.Contains(targets, memfdLink) {
			names = append(names, Status{PID: pid, Command: commandOf(strconv.Itoa(pid))})
		}
	})
	return names, err
}

// eachProcess gives the targets of each one's descriptors, by their paths.
func eachProcess(do func(pid int, fds map[string]string)) error {
	processes, err := os.ReadDir("/proc")
	if err != nil {
		return fmt.Errorf("cannot list the processes: %w (mount /proc)", err)
	}
	for _, p := range processes {
		pid, err := strconv.Atoi(p.Name())
		if err != nil {
			continue
		}
		dir, fds := filepath.Join("/proc", p.Name(), "fd"), map[string]string{}
		entries, _ := os.ReadDir(dir) // it has ended, or is another user's
		for _, fd := range entries {
			path := filepath.Join(dir, fd.Name())
			fds[path], _ = os.Readlink(path)
		}
		do(pid, fds)
	}
	return nil
}

// read neither waits nor takes a terminal, as the number may be another file's by now.
func read(path string) (s Status, err error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return s, err
	}
	defer unix.Close(fd)
	encoded := make([]byte, maxSize)
	// Its owner may be rewriting it.
	for range 4 {
		if _, err := unix.Pread(fd, encoded, 0); err != nil {
			return Status{}, err
		}
		s, err = Decode(encoded)
		if err == nil {
			break
		}
	}
	return s, err
}
