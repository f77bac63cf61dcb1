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

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/forkmark"
)

const (
	memfdName = "xensock-card"
	memfdLink = "/memfd:" + memfdName + " (deleted)"
)

// Own returns a card with this process's PID and command.
func Own() Card { return Card{PID: os.Getpid(), Command: commandOf("self")} }

// commandOf does not go by os.Args, as a library's copy of Go may have been given none.
func commandOf(process string) string {
	name, _ := os.ReadFile(filepath.Join("/proc", process, "comm"))
	return strings.TrimSuffix(string(name), "\n")
}

// A Holder keeps a sheet where OfThisGuest finds it, for as long as the process
// lives. Its zero value is empty.
type Holder struct {
	fd   int
	open bool
}

// Show replaces the sheet.
func (h *Holder) Show(sheet []byte) (err error) {
	if !h.open {
		if h.fd, err = unix.MemfdCreate(memfdName, unix.MFD_CLOEXEC); err != nil {
			return err
		}
		forkmark.Set(h.fd)
		h.open = true
	}
	_, err = unix.Pwrite(h.fd, sheet, 0)
	return err
}

// Clear takes the sheet away.
func (h *Holder) Clear() {
	if h.open {
		unix.Close(h.fd)
	}
	h.open = false
}

// OfThisGuest returns the cards of the processes that the caller may look into,
// which for root is all in its PID namespace, by PID.
func OfThisGuest() (cards []Card, err error) {
	err = eachProcess(func(pid int, fds map[string]string) {
		for path, target := range fds {
			if target != memfdLink {
				continue
			} else if c, err := read(path); err == nil {
				c.PID = pid
				cards = append(cards, c)
			}
		}
	})
	slices.SortFunc(cards, func(a, b Card) int { return cmp.Or(cmp.Compare(a.PID, b.PID), cmp.Compare(a.Label, b.Label)) })
	return cards, err
}

// Without names the processes that have a file open, and show no card.
func Without(file string) (names []Card, err error) {
	err = eachProcess(func(pid int, fds map[string]string) {
		if targets := slices.Collect(maps.Values(fds)); slices.Contains(targets, file) && !slices.Contains(targets, memfdLink) {
			names = append(names, Card{PID: pid, Command: commandOf(strconv.Itoa(pid))})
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
func read(path string) (c Card, err error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0)
	if err != nil {
		return c, err
	}
	defer unix.Close(fd)
	sheet := make([]byte, sheetSize)
	// Its owner may be rewriting it.
	for range 4 {
		if _, err = unix.Pread(fd, sheet, 0); err != nil {
			break
		} else if c, err = Decode(sheet); err == nil {
			break
		}
	}
	return c, err
}
