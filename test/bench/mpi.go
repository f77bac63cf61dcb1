package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/xensock/xensock/vmtest"
)

// With require_shm, a figure cannot come from a fallback.
var overXensock = mca("btl", "xensock,self", "btl_xensock_require_shm", "1")

var overTCP = mca("btl", "tcp,self")

// mca takes names and values in turn.
func mca(pairs ...string) (args []string) {
	for pair := range slices.Chunk(pairs, 2) {
		args = append(args, "--mca", pair[0], pair[1])
	}
	return args
}

// ownSharedMemory is vader, or sm as Open MPI 5 calls it. No guest can read
// another's heap, so the like for like comparison is without single copy.
func ownSharedMemory(btl string, singleCopy bool) []string {
	if singleCopy {
		return mca("btl", btl+",self", "btl_vader_single_copy_mechanism", "cma", "smsc", "cma")
	}
	return mca("btl", btl+",self", "btl_vader_single_copy_mechanism", "none", "smsc", "^cma,xpmem,knem")
}

func (b bench) pingpong(flags, samples string) []string {
	return sampleArgs(b.program("pingpong"), flags, samples, b.sizeRows())
}

// flagsOffset is where the page for the bare flag lies in its file.
const flagsOffset = 4096

// sampleArgs is the command line of a program that is built on testdata/sampling.h.
func sampleArgs(program, flags, samples string, rows []row) []string {
	args := []string{program, flags, strconv.Itoa(flagsOffset), samples}
	for _, r := range rows {
		args = append(args, r.key)
	}
	return args
}

// mpirun runs a job in vm1, or from it.
func mpirun(ctx context.Context, cluster *vmtest.Cluster, args ...[]string) contender {
	return func() (string, error) {
		return cluster.Guests[0].Output(ctx, append([]string{"mpirun"}, slices.Concat(args...)...)...)
	}
}

var bothGuests = []string{"--host", "vm1,vm2"}

// bootWithFlags also returns where the guests find the page for the bare flag.
func (b bench) bootWithFlags(ctx context.Context, cpus int) (cluster *vmtest.Cluster, guests, flags string, err error) {
	if cluster, guests, err = b.boot(ctx, "QEMU", vmtest.Config{CPUs: cpus, ExtraDevices: []string{b.flags()}}); err != nil {
		return nil, "", "", err
	}
	device, err := cluster.Guests[0].Output(ctx, "sh", "-c", `dirname "$(grep -lx 0x1110 /sys/bus/pci/devices/*/device | head -n 1)"`)
	if err != nil {
		cluster.Close()
		return nil, "", "", fmt.Errorf("finding the flags' device: %w: %s", err, device)
	}
	return cluster, guests, strings.TrimSpace(device) + "/resource2", nil
}

func (b bench) qemu(ctx context.Context) error {
	cluster, guests, flags, err := b.bootWithFlags(ctx, 1)
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := b.besideTCP(ctx, cluster, guests, b.pingpong(flags, "100")); err != nil {
		return err
	}
	return b.connBetween(ctx, cluster, guests)
}

// split shows what it costs a job to be split between two guests.
func (b bench) split(ctx context.Context) error {
	cluster, guests, flags, err := b.bootWithFlags(ctx, 2)
	if err != nil {
		return err
	}
	defer cluster.Close()
	program := b.pingpong(flags, "150")
	return comparison{
		title:    "MPI ping-pong between " + guests + ", beside vader within one of them",
		peerName: "vader",
		xensock:  mpirun(ctx, cluster, bothGuests, overXensock, program),
		peer:     mpirun(ctx, cluster, []string{"--host", "vm1:2"}, ownSharedMemory("vader", false), program),
		rows:     b.sizeRows(),
		rounds:   cmp.Or(*rounds, 6),
	}.print()
}

func (b bench) besideTCP(ctx context.Context, cluster *vmtest.Cluster, guests string, program []string) error {
	return comparison{
		title:    "MPI ping-pong between " + guests,
		peerName: "tcp",
		xensock:  mpirun(ctx, cluster, bothGuests, overXensock, program),
		peer:     mpirun(ctx, cluster, bothGuests, overTCP, program),
		rows:     b.sizeRows(),
		rounds:   cmp.Or(*rounds, 3),
	}.print()
}
