package main

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/mpijob"
	"github.com/xensock/xensock/vmtest"
)

// With require_shm, a figure cannot come from a fallback.
var overXensock = []string{"--mca", "btl", "xensock,self", "--mca", "btl_xensock_require_shm", "1"}

func (b bench) pingpong(flags, samples string) []string {
	args := []string{b.program("pingpong"), flags, "4096", samples}
	for _, size := range b.sizes {
		args = append(args, size.key)
	}
	return args
}

func (b bench) native(ctx context.Context) error {
	region := filepath.Join(b.shm, "region")
	if _, err := grant.CreateRegion(region, 64<<20, 0o600); err != nil {
		return err
	}
	with := func(options ...string) contender {
		return func() (string, error) {
			args := slices.Concat([]string{"-n", "2", "--bind-to", "core"}, options, b.pingpong(b.flags(), "100"))
			out, err := mpijob.Local(ctx, mpijob.ComponentDir(b.build), args...).CombinedOutput()
			return string(out), err
		}
	}
	return comparison{
		title:    "MPI ping-pong between two processes without VMs, over a region file",
		peerName: "vader",
		xensock:  with(slices.Concat(overXensock, []string{"--mca", "btl_xensock_backends", "region", "--mca", "btl_xensock_region", region})...),
		// No guest can read another's heap, so neither may vader.
		peer:   with("--mca", "btl", "vader,self", "--mca", "btl_vader_single_copy_mechanism", "none"),
		rows:   b.sizes,
		rounds: cmp.Or(*rounds, 12),
	}.print()
}

func (b bench) qemu(ctx context.Context) error {
	cluster, guests, err := b.boot(ctx, "QEMU", vmtest.Config{ExtraDevices: []string{b.flags()}})
	if err != nil {
		return err
	}
	defer cluster.Close()
	device, err := cluster.Guests[0].Output(ctx, "sh", "-c", `dirname "$(grep -lx 0x1110 /sys/bus/pci/devices/*/device | head -n 1)"`)
	if err != nil {
		return fmt.Errorf("finding the flags' device: %w: %s", err, device)
	}
	if err := b.besideTCP(ctx, cluster, guests, b.pingpong(strings.TrimSpace(device)+"/resource2", "100")); err != nil {
		return err
	}
	return b.connBetween(ctx, cluster, guests)
}

func (b bench) besideTCP(ctx context.Context, cluster *vmtest.Cluster, guests string, program []string) error {
	with := func(options ...string) contender {
		return func() (string, error) {
			return cluster.Guests[0].Output(ctx, slices.Concat([]string{"mpirun", "--host", "vm1,vm2"}, options, program)...)
		}
	}
	return comparison{
		title:    "MPI ping-pong between " + guests,
		peerName: "tcp",
		xensock:  with(overXensock...),
		peer:     with("--mca", "btl", "tcp,self"),
		rows:     b.sizes,
		rounds:   cmp.Or(*rounds, 3),
	}.print()
}
