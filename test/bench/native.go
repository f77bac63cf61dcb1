package main

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/xensock/xensock/test/internal/mpijob"
)

// These sections run MPI jobs without VMs.

var (
	rate   = row{"rate", "8 B, window of 64", 8}
	stream = row{"stream", "64 KiB, window of 64", 64 << 10}
)

func (b bench) native(ctx context.Context) error {
	return b.pingpongSweep(ctx, "Open MPI 4.1", b.system(), b.hosts(2), b.program("pingpong"), "vader")
}

// five has its ranks on one host, because Open MPI 5 needs a name of its own for each host.
// The path of a message is the same.
func (b bench) five(ctx context.Context) error {
	in, program := mpijob.Five(b.build), b.program("pingpong5")
	if err := in.Compile("bench/testdata/pingpong.c", program); err != nil {
		return err
	}
	return b.pingpongSweep(ctx, "Open MPI 5", in, oneHost(2), program, "sm")
}

func (b bench) pingpongSweep(ctx context.Context, version string, in mpijob.Installation, hosts []string, program, btl string) error {
	var rows []row
	for _, size := range b.sizesOr(powersOfTwo(1, 4<<20)...) {
		rows = append(rows, sizeRow(size))
	}
	summaries := []summary{
		{"Ping-pong, geometric mean", rows, geometricMean},
		{"Ping-pong at the worst size", rows, worst},
		{"8-byte messages in a window of 64", []row{rate}, geometricMean},
	}
	rows = b.pick(append(rows, rate))
	command := b.onOwnCores(b.sampled(program, rows))
	return sweep{
		title:   "MPI ping-pong, one way, on " + version,
		turns:   b.interleave,
		xensock: local(ctx, in, hosts, b.overRegion(), command),
		peers:   b.nativePeers(ctx, in, btl, command),
		rows:    rows, summaries: summaries, rounds: cmp.Or(*rounds, 14),
	}.print()
}

func (b bench) beside(ctx context.Context, title, peerName string, own, peer []string, rows []row) error {
	program := sampleArgs(b.program("pingpong"), b.flags(), "20", rows)
	return comparison{
		title: title, peerName: peerName, rows: rows, rounds: cmp.Or(*rounds, 20),
		xensock: local(ctx, b.system(), twoRanks, own, program), peer: local(ctx, b.system(), twoRanks, peer, program),
	}.print()
}

func (b bench) threads(ctx context.Context) error {
	multiple := []string{"-x", "OMPI_MPI_THREAD_LEVEL=3"}
	return b.beside(ctx, "MPI ping-pong under MPI_THREAD_MULTIPLE, over a region file", "vader",
		slices.Concat(multiple, b.overRegion()), slices.Concat(multiple, ownSharedMemory("vader", false)), append(b.sizeRows(), rate))
}

// before compares this build with another, to show what a change costs.
func (b bench) before(ctx context.Context) error {
	if *before == "" {
		return errors.New("the section before needs -before, with the build directory of another version")
	}
	rows := append(b.sizeRows(), rate, stream)
	program := sampleArgs(b.program("pingpong"), b.flags(), "20", rows)
	other := mpijob.Installation{Components: mpijob.ComponentDir(*before)}
	over := func(path string, options []string) error {
		return comparison{
			title: "MPI ping-pong over " + path, peerName: "before", rows: rows, rounds: cmp.Or(*rounds, 40),
			xensock: local(ctx, b.system(), twoRanks, options, program), peer: local(ctx, other, twoRanks, options, program),
		}.print()
	}
	return errors.Join(over("a region file", b.overRegion()), over("TCP on loopback", ownTCP))
}

// guarded shows what the checks cost that a guest on virtio-pmem makes.
func (b bench) guarded(ctx context.Context) error {
	movable := slices.Concat([]string{"-x", "XENSOCK_MOVABLE=1"}, b.overRegion())
	return b.beside(ctx, "MPI ping-pong over guarded rings", "plain", movable, b.overRegion(), b.sizeRows())
}

func (b bench) tcp(ctx context.Context) error {
	return b.beside(ctx, "MPI ping-pong over TCP on loopback", "tcp", ownTCP, overTCP, b.sizeRows())
}

// crowded lets a job have more ranks than cores, and still spin as usual.
var crowded = append(mca("mpi_yield_when_idle", "0"), "--oversubscribe", "--bind-to", "none")

func (b bench) silent(ctx context.Context) error {
	rows := []row{sizeRow(8)}
	program := sampleArgs(b.program("pingpong"), b.flags(), "100", rows)
	with := func(title string, options, others []string) error {
		return comparison{
			title: "MPI ping-pong over a region file, with 62 silent peers " + title, peerName: "alone", rows: rows, rounds: cmp.Or(*rounds, 6),
			xensock: local(ctx, b.system(), crowded, options, []string{"-n", "2"}, program, []string{":", "-n", "62"}, others, program),
			peer:    local(ctx, b.system(), crowded, b.overRegion(), []string{"-n", "2"}, program),
		}.print()
	}
	// If the pair fell back to TCP as well, that would count against xensock.
	mixed := mca("btl", "xensock,self", "btl_xensock_backends", "region", "btl_xensock_region", b.region())
	return errors.Join(with("on the region", b.overRegion(), nil), with("on TCP", mixed, []string{"env", "OMPI_MCA_btl_xensock_backends=none"}))
}
