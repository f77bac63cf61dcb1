package card

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/forkmark"
)

const (
	memfdName = "xensock-card"
	memfdLink = "/memfd:" + memfdName + " (deleted)"
)

// Own returns a card with this process's PID and command.
func Own() Card {
	c := Card{PID: os.Getpid()}
	// A library's copy of Go may have been given no arguments.
	if name, err := os.ReadFile("/proc/self/comm"); err == nil && len(name) > 0 {
		c.Command = string(name[:len(name)-1])
	}
	return c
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
func OfThisGuest() ([]Card, error) {
	processes, err := os.ReadDir("/proc")
	if err != nil {
		return nil, fmt.Errorf("cannot list the processes: %w (mount /proc)", err)
	}
	var cards []Card
	for _, p := range processes {
		pid, err := strconv.Atoi(p.Name())
		if err != nil {
			continue
		}
		dir := filepath.Join("/proc", p.Name(), "fd")
		fds, _ := os.ReadDir(dir) // it has ended, or is another user's
		for _, fd := range fds {
			path := filepath.Join(dir, fd.Name())
			if target, _ := os.Readlink(path); target != memfdLink {
				continue
			}
			if c, err := read(path); err == nil {
				c.PID = pid
				cards = append(cards, c)
			}
		}
	}
	slices.SortStableFunc(cards, func(a, b Card) int { return cmp.Compare(a.PID, b.PID) })
	return cards, nil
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
