package main

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/test/internal/mpijob"
)

// This file builds the command lines of MPI jobs without VMs.

var (
	twoRanks = []string{"-n", "2", "--bind-to", "core"}
	ownTCP   = mca("btl", "xensock,self", "btl_xensock_backends", "none")
	// This is what Open MPI does if it knows that ranks share a core.
	yielding = mca("mpi_yield_when_idle", "1")
	// Without the two parameters, Open MPI takes UCX only for a network adapter.
	overUCX = append(mca("pml", "ucx", "pml_ucx_tls", "any", "pml_ucx_devices", "any", "btl", "self"), "-x", "UCX_TLS=sm,self")
)

func (b bench) system() mpijob.Installation {
	return mpijob.Installation{Components: mpijob.ComponentDir(b.build)}
}

// stock is an installation without xensock's components.
func (b bench) stock(in mpijob.Installation) mpijob.Installation {
	in.Components = b.dir
	return in
}

func local(ctx context.Context, in mpijob.Installation, args ...[]string) contender {
	return func() (string, error) {
		out, err := in.Local(ctx, slices.Concat(args...)...).CombinedOutput()
		return string(out), err
	}
}

// overRegion is the code that guests run under KVM.
func (b bench) overRegion() []string {
	return slices.Concat(overXensock, mca("btl_xensock_backends", "region", "btl_xensock_region", b.region()))
}

// hosts gives a job so many hosts with one slot each, as guests would.
// Open MPI takes each address of the loopback network for another host.
func (b bench) hosts(count int) []string {
	var addresses []string
	for i := range count {
		addresses = append(addresses, fmt.Sprintf("127.0.0.%d", 2+i))
	}
	agent := "env TMPDIR=" + b.dir + " " + b.e2eFile("rsh-here")
	return append(mca("rtc", "^hwloc", "plm_rsh_no_tree_spawn", "1", "plm_rsh_agent", agent),
		"--bind-to", "none", "--host", strings.Join(addresses, ","))
}

// oneHost gives a job so many ranks. Open MPI knows if they outnumber the cores.
func oneHost(ranks int) []string {
	return []string{"--oversubscribe", "--bind-to", "none", "-n", strconv.Itoa(ranks)}
}

func firstCores() (cores [2]int, err error) {
	var allowed unix.CPUSet
	if err := unix.SchedGetaffinity(0, &allowed); err != nil {
		return cores, err
	}
	if allowed.Count() < len(cores) {
		return cores, fmt.Errorf("the benchmark needs %d cores, and may use only %d", len(cores), allowed.Count())
	}
	for core, found := 0, 0; found < len(cores); core++ {
		if allowed.IsSet(core) {
			cores[found] = core
			found++
		}
	}
	return cores, nil
}

// pinned confines each rank, with all its threads, to the core that has its index.
func (b bench) pinned(command []string, cores ...int) []string {
	var list []string
	for _, core := range cores {
		list = append(list, strconv.Itoa(core))
	}
	return append([]string{filepath.Join(b.testdata, "pin"), strings.Join(list, ",")}, command...)
}

func (b bench) onOwnCores(command []string) []string { return b.pinned(command, b.cores[:]...) }

// sampled is the command for a job of a sweep. With fewer rows, each gets more samples.
func (b bench) sampled(program string, rows []row) []string {
	samples := min(max(300/max(len(rows), 1), 10), 40)
	return sampleArgs(program, b.flags(), strconv.Itoa(samples), rows)
}

// nativePeers are the ways in which two ranks on one host can talk without xensock.
// The name of Open MPI's BTL for shared memory depends on its version.
func (b bench) nativePeers(ctx context.Context, in mpijob.Installation, btl string, command []string) []entrant {
	job := func(options []string) contender { return local(ctx, b.stock(in), oneHost(2), options, command) }
	return []entrant{
		{"`" + btl + "`", job(ownSharedMemory(btl, false))},
		{"Single copy", job(ownSharedMemory(btl, true))},
		{"UCX", job(overUCX)},
	}
}
