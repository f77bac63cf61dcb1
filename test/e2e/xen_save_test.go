//go:build mpi && guests && long && full

package e2e

import (
	"context"
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/shm/procstatus"
	"github.com/xensock/xensock/internal/sys/xen"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

func TestXenSaveAndRestore(t *testing.T) {
	cfg := portableConfig(t)
	cfg.Hypervisor, cfg.Guests, cfg.Memory = vmtest.Xen, 3, 352<<20
	nap := napping(t)
	cfg.Carry = append(cfg.Carry, "/usr/bin/nice", filepath.Join(programDir, "nap.so"))
	booted, err := vmtest.Boot(t.Context(), cfg)
	Check(t, err)
	t.Cleanup(booted.Close)
	c := cluster{Cluster: booted, dir: cfg.Dir}.with(openMPI4)
	vm1, mover, vm3 := c.Guests[0], c.Guests[1], c.Guests[2]
	const onGrants = "shm xen"

	ctx, cancel := context.WithTimeout(t.Context(), 2*hang)
	defer cancel()
	file := filepath.Join(c.dir, "saved")
	restore := func(t *testing.T) {
		before := mover.Domain
		Check(t, mover.Restore(ctx, file))
		if mover.Domain == before {
			t.Fatalf("the guest is domain %d again", before)
		}
	}

	drained := t.Run("refused until drained, and nothing is lost", func(t *testing.T) {
		j := c.start(t, nap, "--host vm1,vm2 peer_timeout=600 nice -n 19", traffic, "until stop")
		rank := j.ready()[1]
		s := startStream(t, vm1, mover, 5001)
		s.hasTaken(onGrants)
		awaitTraffic(t, mover, rank, viaXen)
		checkGrantsApart(t, mover, rank)

		const refusal = "failed to bind suspend event channel"
		err := mover.Save(ctx, file)
		if err == nil || !strings.Contains(err.Error(), refusal) {
			t.Fatalf("saving a guest with grants in use gave %v", err)
		}
		for _, move := range []string{`xl save -c vm2 /dev/null`, `xl migrate -s "" vm2 "xl migrate-receive"`} {
			said := shell(t, c.Dom0(0), "! "+move+" 2>&1")
			if !strings.Contains(said, refusal) {
				t.Fatalf("%s said:\n%s", move, said)
			}
		}
		// The receiving xl crashes on the empty stream, and leaves this behind.
		shell(t, c.Dom0(0), "if xl domid vm2--incoming; then xl destroy vm2--incoming; fi")
		awaitTraffic(t, mover, rank, viaXen)

		shell(t, mover, "xsctl drain --timeout 3m")
		s.hasTaken(onGrants, "tcp")
		awaitTraffic(t, mover, rank, viaTCP)
		Check(t, mover.Save(ctx, file))
		restore(t)
		s.hasTaken(onGrants, "tcp", onGrants)
		awaitTraffic(t, mover, rank, viaXen)

		shell(t, vm1, "touch stop")
		j.passes()
		s.passes()
		s.ends[0].prints(fmt.Sprintf("peer_domain=%d(", mover.Domain))
		if log := shell(t, mover, "dmesg"); strings.Contains(log, "Call Trace") {
			t.Errorf("the guest's kernel has complained:\n%s", log)
		}
	})
	if !drained {
		return
	}

	// This comes last, because it damages the guest's kernel: see docs/hosts/xen.md.
	t.Run("without the interlock, the link fails", func(t *testing.T) {
		// This is how a toolstack looks that gives its guests no suspend port.
		node := fmt.Sprintf("/local/domain/%d/%s", mover.Domain, xen.SuspendPortKey)
		shell(t, c.Dom0(0), fmt.Sprintf("xenstore-chmod %s n0; xenstore-write %[1]s ''", node))
		s, bystander := startStream(t, vm1, mover, 5002), startStream(t, vm1, vm3, 5003)
		bystander.hasTaken(onGrants)
		s.hasTaken(onGrants)
		Check(t, mover.Save(ctx, file))
		s.ends[0].fails(15*time.Second, fmt.Sprintf("domain %d, was destroyed or has left this host", mover.Domain))
		restore(t)
		moved, ended := s.ends[1], regexp.MustCompile(`SIGBUS|failed: .*link to`)
		Eventually(t, "the process that moved fails too", func() bool { return ended.MatchString(moved.output()) })
		if strings.Contains(moved.output(), "wrong bytes") {
			moved.fatalf("it was given wrong bytes")
		}
		Eventually(t, "the old domain is gone", func() bool { return !strings.Contains(shell(t, c.Dom0(0), "xl list"), "(null)") })
		bystander.passes()
		bystander.hasTaken(onGrants)
	})
}

// awaitTraffic waits until a process with one link has sent and received more by a route.
func awaitTraffic(t *testing.T, g *vmtest.Guest, pid int, via string) {
	t.Helper()
	// Starting xsctl status again and again would take a busy guest too long.
	dir := fmt.Sprintf("/proc/%d/fd/", pid)
	sheet := dir + regexp.MustCompile(`(\d+) -> /memfd:xensock-card`).FindStringSubmatch(shell(t, g, "ls -l "+dir))[1]
	var first *procstatus.Row
	Eventually(t, "the job runs on "+via, func() bool {
		time.Sleep(500 * time.Millisecond)
		c, err := procstatus.Decode([]byte(shell(t, g, "exec cat "+sheet)))
		if err != nil || len(c.Links) != 1 {
			return false // it may be being rewritten
		}
		now := c.Links[0]
		if first == nil {
			first = &now
		}
		if via == viaTCP {
			return now.TCP == 1 && now.TCPSent > first.TCPSent && now.TCPReceived > first.TCPReceived
		}
		return now.Backend == via && now.SharedSent > first.SharedSent && now.SharedReceived > first.SharedReceived
	})
}

// checkGrantsApart checks that no other memory of a process shares a page table
// with a peer's pages, since an undrained save loses that table.
func checkGrantsApart(t *testing.T, g *vmtest.Guest, pid int) {
	const tableSpan = 2 << 20
	maps := shell(t, g, fmt.Sprintf("cat /proc/%d/maps", pid))
	granted, other := map[uint64]bool{}, map[uint64]bool{}
	for _, m := range regexp.MustCompile(`(?m)^(\w+)-(\w+) (.*)`).FindAllStringSubmatch(maps, -1) {
		tables := other
		if strings.Contains(m[3], "/dev/xen/gnt") {
			tables = granted
		}
		tables[Must(strconv.ParseUint(m[1], 16, 64))/tableSpan] = true
		tables[(Must(strconv.ParseUint(m[2], 16, 64))-1)/tableSpan] = true
	}
	shared := len(granted) == 0
	for table := range granted {
		shared = shared || other[table]
	}
	if shared {
		t.Errorf("want grants, in page tables of their own:\n%s", maps)
	}
}
