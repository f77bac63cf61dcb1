//go:build mpi && guests

package e2e

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

// A cluster is guests whose jobs start in vm1.
type cluster struct {
	*vmtest.Cluster
	launcher
	dir string // the working directory, which all guests share with the test
}

// guestEnv suits a machine with fewer cores than there are ranks, which Open MPI cannot know.
// A job of "traffic until" rests, or it would starve the commands that a test runs beside it.
var guestEnv = []string{"OMPI_MCA_mpi_yield_when_idle=1", "TRAFFIC_REST=50000"}

func boot(t *testing.T, cfg vmtest.Config) cluster {
	cfg.Dir, cfg.BinDir, cfg.Env = t.TempDir(), filepath.Join(build, "bin"), guestEnv
	cfg.BootTimeout = hang
	// Guests boot sooner with less memory.
	cfg.Memory = cmp.Or(cfg.Memory, 512<<20)
	booted, err := vmtest.Boot(t.Context(), cfg)
	Check(t, err)
	t.Cleanup(booted.Close)
	return cluster{Cluster: booted, dir: cfg.Dir}.with(openMPI4)
}

// with returns the cluster with its jobs under another Open MPI.
func (c cluster) with(m openMPI) cluster {
	c.launcher = func(ctx context.Context, output io.Writer, args []string) error {
		mpirun := []string{m.Tool("mpirun")}
		return c.Guests[0].Run(ctx, vmtest.Cmd{Args: append(mpirun, args...), Stdout: output, Stderr: output})
	}
	return c
}

// napping is the option that puts testdata/nap.c into a job's ranks.
func napping(t *testing.T) string {
	compiling.Lock()
	defer compiling.Unlock()
	library := filepath.Join(programDir, "nap.so")
	if _, err := os.Stat(library); err != nil {
		if out, err := exec.Command("gcc", "-O2", "-shared", "-fPIC", "-o", library, "testdata/nap.c").CombinedOutput(); err != nil {
			t.Fatalf("gcc: %v\n%s", err, out)
		}
	}
	return "-x LD_PRELOAD=" + library
}

// underFive has all ranks swap messages under Open MPI 5. The routes are those from rank 0.
func (c cluster) underFive(t *testing.T, options string, routes ...string) {
	c.with(openMPI5).start(t, options, openMPI5.program("traffic"), "all 0 1 5000 1000000").passes().routes(0, routes...)
}

func shell(t *testing.T, g *vmtest.Guest, script string) string {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), hang)
	defer cancel()
	out, err := g.Output(ctx, "sh", "-ec", script)
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

// networkBytes is what the guests have sent over the network.
func networkBytes(t *testing.T, guests ...*vmtest.Guest) (total int64) {
	for _, g := range guests {
		var n int64
		Must(fmt.Sscan(shell(t, g, "cat /sys/class/net/eth0/statistics/tx_bytes"), &n))
		total += n
	}
	return total
}

// offNetwork sends 16 MiB between vm1 and vm2, and tells by the kernels'
// own counters whether under 1% of it went over the network.
func (c cluster) offNetwork(t *testing.T, options string) bool {
	const each = 2 << 20
	const payload = 2 * 4 * each
	before := networkBytes(t, c.Guests[:2]...)
	c.start(t, "--host vm1,vm2", options, traffic, "all", strings.Repeat(fmt.Sprint(each, " "), 4)).passes()
	onNetwork := networkBytes(t, c.Guests[:2]...) - before
	t.Logf("%d bytes of payload, %d on the network", payload, onNetwork)
	return onNetwork < payload/100
}

// netpipe has NetPIPE check every byte, at sizes up to 1 MiB.
func (c cluster) netpipe(t *testing.T, via string) {
	j := c.start(t, "--host vm1,vm2 NPopenmpi -i -n 5 -u 1048576 -o np.out").succeeds().routes(0, via).routes(1, via)
	if n := strings.Count(j.output(), "Integrity check passed"); n < 30 || strings.Contains(j.output(), "failed") {
		j.fatalf("%d sizes passed", n)
	}
}

// hpcc runs the HPC Challenge on two or four ranks, and reads its verdicts.
func (c cluster) hpcc(t *testing.T, ranks int, hosts string) *job {
	results := filepath.Join(c.dir, "hpccoutf.txt")
	input := strings.Replace(string(Must(os.ReadFile("testdata/hpccinf.txt"))), "ROWS", fmt.Sprint(ranks/2), 1)
	Check(t, os.WriteFile(filepath.Join(c.dir, "hpccinf.txt"), []byte(input), 0o644), os.RemoveAll(results))
	j := c.start(t, napping(t), fmt.Sprint("-n ", ranks), "--host", hosts, "hpcc").succeeds()
	out := string(Must(os.ReadFile(results)))
	for _, line := range []string{"Success=1", fmt.Sprint("CommWorldProcs=", ranks), "HPL_N=64", "PTRANS_residual=0", "MPIRandomAccess_Errors=0", "MPIRandomAccess_LCG_Errors=0"} {
		if !strings.Contains(out, "\n"+line+"\n") {
			j.fatalf("HPCC's results lack %s:\n%s", line, out)
		}
	}
	if regexp.MustCompile(`FAILED|[1-9]\d* tests completed and failed`).MatchString(out) {
		j.fatalf("HPCC reports a failure:\n%s", out)
	}
	return j
}

// limitMpirunsWait does what docs/mpi/README.md advises for the machine that runs mpirun.
func (c cluster) limitMpirunsWait(t *testing.T) {
	shell(t, c.Guests[0], "echo 4 > /proc/sys/net/ipv4/tcp_retries2")
}

func (c cluster) inEach(t *testing.T, script string) {
	var steps []func() error
	for _, g := range c.Guests {
		steps = append(steps, func() error {
			if out, err := g.Output(t.Context(), "sh", "-ec", script); err != nil {
				return fmt.Errorf("%w\n%s", err, out)
			}
			return nil
		})
	}
	Check(t, Together(steps...))
}

// gives runs a script, whose output must be the given lines.
func gives(t *testing.T, g *vmtest.Guest, script string, lines ...string) {
	t.Helper()
	if got, want := strings.TrimSpace(shell(t, g, script)), strings.Join(lines, "\n"); got != want {
		t.Errorf("%s gave\n%s\nand not\n%s", script, got, want)
	}
}

// install copies a program into the guests' memory, where it starts far sooner
// than from the host's files, and onto their PATH.
func (c cluster) install(t *testing.T, programs ...string) {
	c.inEach(t, "for p in "+strings.Join(programs, " ")+"; do [ -e /run/xsvm/bin/${p##*/} ] || cp $p /run/xsvm/bin; done")
}

// during calls look while a job of "traffic until stop" runs through a region.
func (c cluster) during(t *testing.T, look func(pids [2]int), words ...string) {
	stop := filepath.Join(c.dir, "stop")
	Check(t, os.RemoveAll(stop))
	j := c.start(t, words...)
	look(j.ready())
	Check(t, os.WriteFile(stop, nil, 0o644))
	j.passes().routes(0, viaRegion).routes(1, viaRegion)
}

// killedRank checks that a rank's death in vm2 ends its job.
func (c cluster) killedRank(t *testing.T) {
	j := c.start(t, "--host vm1,vm2", traffic, "until never")
	shell(t, c.Guests[1], fmt.Sprint("kill -9 ", j.ready()[1]))
	j.fails(10*time.Second, "link to rank 1 on vm2", "the peer is gone")
}

// pause stops vm2 in the middle of a job, which must lose nothing.
func (c cluster) pause(t *testing.T, length time.Duration, options, via string) {
	stop := filepath.Join(c.dir, "stop")
	defer os.Remove(stop)
	j := c.start(t, "--host vm1,vm2", options, traffic, "until stop")
	j.ready()
	Check(t, c.Guests[1].Pause())
	time.Sleep(length)
	Check(t, c.Guests[1].Resume(), os.WriteFile(stop, nil, 0o644))
	j.passes().routes(0, via)
}
