package inventory

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"unicode/utf8"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/shm/procstatus"
	"github.com/xensock/xensock/internal/sys/machine"
)

// A Process is one user of xensock. If it publishes no status, its PID is zero.
type Process struct {
	Guest string
	procstatus.Status
	// Held is the bytes that it has offered or mapped, by the region's path.
	Held map[string]int64
}

// A processKey is the same for every copy of one process's status.
type processKey struct {
	kernel         string
	pid            int // in its own namespace
	command, label string
}

// findProcesses lists each process once, although it may publish its status both in its kernel
// and in several regions.
func (s *Snapshot) findProcesses() {
	index := map[processKey]int{}
	local, err := procstatus.OfThisGuest()
	s.addError(err)
	hostname, _ := os.Hostname() // only ever shown to people
	const thisKernel = "self"
	for _, c := range local {
		index[processKey{thisKernel, innerPID(c.PID), c.Command, c.Label}] = len(s.Processes)
		s.Processes = append(s.Processes, Process{Printable(hostname), printableStatus(c), map[string]int64{}})
	}
	for _, r := range s.Regions {
		for _, p := range r.Processes {
			at := slices.IndexFunc(r.Guests, func(g grant.GuestStatus) bool { return g.Domain == p.Domain })
			if at < 0 {
				continue // its guest has just been reclaimed
			}
			g := r.Guests[at]
			c, err := procstatus.Decode(p.Card)
			key := processKey{machine.FormatUUID(g.BootID), c.PID, c.Command, c.Label}
			if err != nil {
				key.kernel = fmt.Sprint(r.Path, " slot ", p.Slot)
			} else if g.Self {
				key.kernel = thisKernel
			}
			if _, seen := index[key]; !seen {
				index[key] = len(s.Processes)
				s.Processes = append(s.Processes, Process{s.NameOf(g), printableStatus(c), map[string]int64{}})
			}
			s.Processes[index[key]].Held[r.Path] += p.Held
		}
	}
	slices.SortStableFunc(s.Processes, func(a, b Process) int {
		return cmp.Or(cmp.Compare(a.Guest, b.Guest), cmp.Compare(a.PID, b.PID), cmp.Compare(a.Label, b.Label))
	})
}

var innermost = regexp.MustCompile(`(?m)^NSpid:.*\s(\d+)$`)

// innerPID returns the number by which a process in a container knows itself.
func innerPID(pid int) int {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)) // it may have ended
	if m := innermost.FindSubmatch(status); m != nil {
		pid, _ = strconv.Atoi(string(m[1]))
	}
	return pid
}

func printableStatus(c procstatus.Status) procstatus.Status {
	texts := []*string{&c.Command, &c.Label, &c.Obstacle}
	for i := range c.Holds {
		texts = append(texts, &c.Holds[i])
	}
	for i := range c.Links {
		texts = append(texts, &c.Links[i].Peer, &c.Links[i].Backend, &c.Links[i].Why)
	}
	for _, text := range texts {
		*text = Printable(*text)
	}
	// A process lists its busiest links first, which would make a live table jump about.
	slices.SortStableFunc(c.Links, func(a, b procstatus.Row) int {
		return cmp.Or(cmp.Compare(len(a.Peer), len(b.Peer)), cmp.Compare(a.Peer, b.Peer))
	})
	return c
}

// Printable writes what a terminal would not show as such, or is not UTF-8, in
// the escapes of a Go string. It leaves its own results alone.
func Printable(text string) string {
	var out []byte
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if piece := text[:size]; r != utf8.RuneError && strconv.IsPrint(r) {
			out = append(out, piece...)
		} else {
			quoted := strconv.QuoteToASCII(piece)
			out = append(out, quoted[1:len(quoted)-1]...)
		}
		text = text[size:]
	}
	return string(out)
}
