//go:build mpi && guests

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/internal/mpijob"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

const grantLimit = "/sys/module/xen_gntalloc/parameters/limit"

func TestXenGuests(t *testing.T) {
	c := boot(t, vmtest.Config{Hypervisor: vmtest.Xen})
	vm2, dom0 := c.Guests[1], c.Dom0(0)

	t.Run("payload stays off the network", func(t *testing.T) {
		if !c.offNetwork(t, "") {
			t.Error("1% or more went over the network")
		}
	})
	t.Run("NetPIPE", func(t *testing.T) { c.netpipe(t, viaXen) })
	t.Run("HPCC", func(t *testing.T) { c.hpcc(t, "vm1:2,vm2:2").routes(0, viaLocal, viaXen, viaXen) })
	t.Run("Open MPI 5", func(t *testing.T) { c.underFive(t, "--host vm1,vm2", viaXen) })
	t.Run("windows", func(t *testing.T) { c.windows(t, openMPI4, "vm1,vm2", viaXen) })
	t.Run("a forked child", func(t *testing.T) { c.forkedChild(t, openMPI4) })
	t.Run("xsbench", func(t *testing.T) { c.xsbench(t, "xen", viaXen) })
	t.Run("eight ranks in each guest", func(t *testing.T) {
		j := c.start(t, "--host vm1:8,vm2:8", traffic, "all 100000").passes()
		for rank := range 8 {
			for peer := 8; peer < 16; peer++ {
				if there, back := j.route(rank, peer), j.route(peer, rank); there != viaXen || back != viaXen {
					j.fatalf("between %d and %d: %s, %s", rank, peer, there, back)
				}
			}
		}
	})
	t.Run("grants run out", func(t *testing.T) {
		// Enough for the index and one small ring.
		shell(t, vm2, "echo 4 > "+grantLimit)
		defer shell(t, vm2, "echo 1024 > "+grantLimit)
		j := c.start(t, "--host vm1:2,vm2", traffic, "all 100000").passes().warnsOnce("rank 2 on vm2", "of its 4", "xen_gntalloc")
		if routes := j.route(2, 0) + " " + j.route(2, 1); routes != "xen tcp" && routes != "tcp xen" {
			j.fatalf("want one link on grants and one on TCP, got %s", routes)
		}
	})
	t.Run("a host ID outbids tcp", func(t *testing.T) {
		const both = "--host vm1,vm2 --mca btl xensock,tcp,self"
		gives(t, dom0, "xsctl xen host-id --set rack4 --dry-run --json vm1 vm2 | tr -d ' \\n'", `{"host_id":"rack4","domains":[1,2],"dry_run":true}`)
		c.start(t, both, traffic, "all 1").passes().routes(0, viaOther)
		shell(t, dom0, "xsctl xen host-id --set rack4")
		// One rank reads it from xenstore, and the other from the parameter.
		c.start(t, "--mca btl xensock,tcp,self -n 1 --host vm1", traffic, "all 1 : -n 1 --host vm2 env OMPI_MCA_btl_xensock_host_id=rack4", traffic, "all 1").
			passes().routes(0, viaXen)
	})
	t.Run("a missing module", func(t *testing.T) {
		shell(t, vm2, "rmmod xen_gntdev")
		defer shell(t, vm2, "modprobe xen-gntdev")
		c.start(t, "--host vm1,vm2", traffic, "all 1").passes().routes(0, viaTCP).warnsOnce("rank 1 on vm2", "modprobe")
	})
	t.Run("1000 links", func(t *testing.T) { c.churn(t, 1000) })
	t.Run("a pause loses nothing", func(t *testing.T) {
		j := c.start(t, "--host vm1,vm2", traffic, "until stop")
		j.ready()
		Check(t, vm2.Pause())
		time.Sleep(15 * time.Second)
		Check(t, vm2.Resume(), os.WriteFile(filepath.Join(c.dir, "stop"), nil, 0o644))
		j.passes().routes(0, viaXen)
	})
	t.Run("a killed rank", func(t *testing.T) {
		j := c.start(t, "--host vm1,vm2", traffic, "until never")
		shell(t, vm2, fmt.Sprint("kill -9 ", j.ready()[1]))
		j.fails(10*time.Second, "link to rank 1 on vm2", "the peer is gone")
	})
	t.Run("the udev rule spares dom0", c.udevSparesDom0)
	t.Run("a destroyed guest", func(t *testing.T) {
		c.limitMpirunsWait(t)
		j := c.start(t, "--host vm1,vm2 peer_timeout=0", traffic, "until never")
		j.ready()
		vm2.Kill()
		j.printsWithin(10*time.Second, "link to rank 1 on vm2: the peer is gone: the peer's guest, domain 2, was destroyed")
		if j.fails(hang); strings.Count(shell(t, dom0, "xl list"), "\n") != 3 {
			t.Errorf("want only dom0 and vm1:\n%s", shell(t, dom0, "xl list"))
		}
	})
}

// churn checks, while both processes still run, that their closed links hold
// no event channel, no mapping, and no page of the guests' grant budgets.
func (c cluster) churn(t *testing.T, links int) {
	program := filepath.Join(c.dir, "linkpeer")
	Check(t, mpijob.BuildGo("internal/bench/linkpeer", program))
	ports := func() string {
		return shell(t, c.Dom0(0), "lsevtchn 1 | wc -l; lsevtchn 2 | wc -l")
	}
	before := ports()
	// A leak of one page a link would end the run early, with shared memory required.
	for _, g := range c.Guests {
		shell(t, g, "echo 32 > "+grantLimit)
		defer shell(t, g, "echo 1024 > "+grantLimit)
	}
	var outputs []*bufio.Reader
	for rank, g := range c.Guests {
		input, endInput := io.Pipe()
		output, toOutput := io.Pipe()
		defer endInput.Close()
		go func() {
			args := []string{program, "churn", fmt.Sprint(rank), "record", fmt.Sprint(links)}
			toOutput.CloseWithError(g.Run(t.Context(), vmtest.Cmd{Args: args, Stdin: input, Stdout: toOutput, Stderr: toOutput}))
		}()
		defer time.AfterFunc(2*hang, func() { output.Close() }).Stop()
		outputs = append(outputs, bufio.NewReader(output))
	}
	for _, output := range outputs {
		if line, err := output.ReadString('\n'); line != "closed\n" {
			t.Fatalf("linkpeer: %s %v", line, err)
		}
	}
	if after := ports(); after != before {
		t.Errorf("event channels: %q before, %q after", before, after)
	}
	for _, g := range c.Guests {
		if maps := shell(t, g, "cat /proc/[0-9]*/maps 2>/dev/null | grep /dev/xen/gnt || true"); maps != "" {
			t.Errorf("%s still maps grants:\n%s", g.Name, maps)
		}
	}
}

func TestTwoXenHosts(t *testing.T) {
	c := boot(t, vmtest.Config{Hypervisor: vmtest.Xen, Guests: 3, Hosts: 2})
	// To vm1, vm3 has its own domain ID; to vm2, that of a real neighbour. A false
	// host ID changes nothing.
	j := c.start(t, "--host vm1,vm2,vm3 host_id=same", traffic, "all 1 100000").passes().
		routes(0, viaXen, viaTCP).routes(1, viaXen, viaTCP).routes(2, viaTCP, viaTCP)
	if r := j.reports()[[2]int{0, 2}]; r.domains != "1,1" || !strings.Contains(r.why, "another host") || strings.Contains(j.output(), "using TCP") {
		j.fatalf("want equal domain IDs, the reason, and no warning")
	}
	checkMessages(t, c.launcher, c.dir, "--mca btl default --host vm1,vm3,vm2", viaTCP, viaXen)
}
