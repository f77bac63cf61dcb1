package main

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"

	"github.com/xensock/xensock/internal/base/bytesize"
)

// The keys of these sections are CASE/NAME, as testdata/waiting.c explains.

func (b bench) waitingCommand(rows []row) []string {
	command := []string{b.program("waiting")}
	for _, r := range rows {
		command = append(command, path.Dir(r.key))
	}
	return slices.Compact(command)
}

// oneCore has two guests share a core, which Open MPI cannot know.
func (b bench) oneCore(ctx context.Context) error {
	rows := b.pick([]row{
		{key: "repeat/barrier/0/time", label: "Barrier, µs"},
		{key: "repeat/allreduce/8/time", label: "Allreduce of 8 B, µs"},
		{key: "repeat/pingpong/8/time", label: "A round trip of 8 B, µs"},
		{key: "repeat/pingpong/1048576/time", label: "A round trip of 1 MiB, µs"},
	})
	command := b.pinned(b.waitingCommand(rows), b.cores[0], b.cores[0])
	stock, vader := b.stock(b.system()), ownSharedMemory("vader", true)
	return tally{
		title: "Two ranks on one core",
		own:   []entrant{{"xensock", local(ctx, b.system(), b.hosts(2), b.overRegion(), command)}},
		peers: []entrant{
			{"`vader`, told to yield", local(ctx, stock, oneHost(2), vader, yielding, command)},
			{"`vader`", local(ctx, stock, oneHost(2), vader, command)},
		},
		rows: rows, rounds: cmp.Or(*rounds, 3),
	}.print()
}

// waiting shows how much of its core a rank takes while it waits, and how soon it sees what it waits for.
func (b bench) waiting(ctx context.Context) error {
	rows := b.pick([]row{
		{key: "await/receive/1/late", label: "Delay after 1 ms in `MPI_Recv`, µs"},
		{key: "await/receive/10/late", label: "Delay after 10 ms in `MPI_Recv`, µs"},
		{key: "await/receive/100/late", label: "Delay after 100 ms in `MPI_Recv`, µs"},
		{key: "await/receive/2000/late", label: "Delay after 2 s in `MPI_Recv`, µs"},
		{key: "await/receive/2000/share", label: "Share of a core during 2 s in `MPI_Recv`, %"},
		{key: "await/barrier/2000/late", label: "Delay after 2 s in `MPI_Barrier`, µs"},
		{key: "await/barrier/2000/share", label: "Share of a core during 2 s in `MPI_Barrier`, %"},
	})
	command := b.onOwnCores(b.waitingCommand(rows))
	return tally{
		title: "A rank that waits",
		own:   []entrant{{"xensock", local(ctx, b.system(), b.hosts(2), b.overRegion(), command)}},
		peers: []entrant{{"`vader`", local(ctx, b.stock(b.system()), oneHost(2), ownSharedMemory("vader", false), command)}},
		rows:  rows, rounds: cmp.Or(*rounds, 3),
	}.print()
}

// overlap shows whether a message has to wait for its sender's next call of MPI.
func (b bench) overlap(ctx context.Context) error {
	var rows []row
	for _, activity := range []string{"compute", "sleep"} {
		for _, size := range b.sizesOr(64<<10, 1<<20, 4<<20) {
			rows = append(rows, row{
				key:   fmt.Sprintf("overlap/%s/%d/arrival", activity, size),
				label: fmt.Sprintf("%s, while the sender %ss", bytesize.Format(size), activity),
			})
		}
	}
	rows = b.pick(rows)
	command := b.onOwnCores(b.waitingCommand(rows))
	stock := b.stock(b.system())
	return tally{
		title: "Time in ms from `MPI_Isend` to arrival, if the sender then stays outside MPI for 100 ms",
		own:   []entrant{{"xensock", local(ctx, b.system(), b.hosts(2), b.overRegion(), command)}},
		peers: []entrant{
			{"Single copy", local(ctx, stock, oneHost(2), ownSharedMemory("vader", true), command)},
			{"`vader`", local(ctx, stock, oneHost(2), ownSharedMemory("vader", false), command)},
		},
		rows: rows, rounds: cmp.Or(*rounds, 5),
	}.print()
}
