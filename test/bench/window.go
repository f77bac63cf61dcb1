package main

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/xensock/xensock/test/internal/mpijob"
)

// testdata/window.c explains the keys.
var contiguous = slices.Concat(
	operationRows("put/flush", 8, 4<<10, 64<<10, 1<<20),
	operationRows("get/flush", 8, 4<<10, 64<<10, 1<<20),
	operationRows("acc/flush", 8, 4<<10, 1<<20),
	operationRows("getacc/flush", 4<<10, 1<<20),
	operationRows("fetch/flush", 8),
	operationRows("swap/flush", 4),
	operationRows("put/burst", 8, 4<<10),
	operationRows("get/burst", 8),
	operationRows("acc/burst", 8),
	operationRows("rput/burst", 8),
	operationRows("rget/burst", 8),
	operationRows("nothing/lock", 0),
	operationRows("put/lock", 8),
	operationRows("get/lock", 8),
	operationRows("put/lockall", 8),
	operationRows("put/fence", 8),
	operationRows("put/post", 8),
)

// A build that sends each block by itself takes seconds over some of these on TCP.
var oneSided = slices.Concat(contiguous,
	operationRows("stridedput/flush", 8, 256<<10),
	operationRows("stridedget/flush", 256<<10),
	operationRows("stridedacc/flush", 256<<10),
	operationRows("rowsget/flush", 1<<20),
)

// windows compares a window from MPI_Win_allocate on two hosts with the best of Open MPI's components within one host.
func (b bench) windows(ctx context.Context) error {
	short := slices.Concat(operationRows("put/flush", 8), operationRows("get/flush", 8), operationRows("fetch/flush", 8))
	long := slices.Concat(operationRows("put/flush", 1<<20), operationRows("get/flush", 1<<20))
	rows := slices.Concat(short, long,
		operationRows("put/flush", 4<<10, 64<<10), operationRows("get/flush", 4<<10, 64<<10),
		operationRows("acc/flush", 8, 1<<20), operationRows("swap/flush", 4),
		operationRows("put/burst", 8), operationRows("put/lock", 8), operationRows("put/fence", 8), operationRows("put/post", 8))
	rows = b.pick(rows)
	command := b.onOwnCores(b.windowCommand("allocated", rows))
	peer := func(osc string, options []string) contender {
		return local(ctx, b.stock(b.system()), oneHost(2), mca("osc", osc), options, command)
	}
	return sweep{
		title:   "One-sided MPI on an allocated window",
		turns:   b.interleave,
		xensock: local(ctx, b.system(), b.hosts(2), b.overRegion(), command),
		peers: []entrant{
			{"`osc/sm`", peer("sm", ownSharedMemory("vader", false))},
			{"`osc/rdma`", peer("rdma", ownSharedMemory("vader", true))},
			{"`osc/ucx`", peer("ucx", overUCX)},
		},
		rows: rows,
		summaries: []summary{
			{"Put, get and fetch-and-add of 8 B with a flush, the worst", short, worst},
			{"Put and get of 1 MiB, the worst", long, worst},
		},
		rounds: cmp.Or(*rounds, 10),
	}.print()
}

// windowsCreated times windows from MPI_Win_create, whose operations are messages.
func (b bench) windowsCreated(ctx context.Context) error {
	rows := b.pick(oneSided)
	command := b.onOwnCores(b.windowCommand("created", rows))
	absent := b.pick(operationRows("fetch/absent", 8))
	absentCommand := b.onOwnCores(b.windowCommand("created", absent))
	return errors.Join(
		b.compareWindows("on a created window, beside osc/pt2pt over vader", "`pt2pt`", rows,
			local(ctx, b.system(), b.hosts(2), b.overRegion(), command),
			local(ctx, b.stock(b.system()), oneHost(2), ownSharedMemory("vader", false), mca("osc", "pt2pt"), command)),
		comparison{
			title:    "One-sided MPI with the target outside MPI, over a region file and over TCP",
			peerName: "TCP", rows: absent, rounds: cmp.Or(*rounds, 3), turns: b.interleave,
			xensock: local(ctx, b.system(), b.hosts(2), b.overRegion(), absentCommand),
			peer:    local(ctx, b.system(), b.hosts(2), ownTCP, absentCommand),
		}.print())
}

// windowsLocal times an allocated window whose ranks are in one guest.
func (b bench) windowsLocal(ctx context.Context) error {
	rows := b.pick(oneSided)
	command := b.windowCommand("allocated", rows)
	return b.compareWindows("on an allocated window in one guest", "`osc/sm`", rows,
		local(ctx, b.system(), twoRanks, overXensock, command),
		local(ctx, b.stock(b.system()), twoRanks, ownSharedMemory("vader", false), mca("osc", "sm"), command))
}

// windowsBefore compares this build with another, to show what a change costs.
func (b bench) windowsBefore(ctx context.Context) error {
	if *before == "" {
		return errors.New("the section windows-before needs -before, with the build directory of another version")
	}
	other := mpijob.Installation{Components: mpijob.ComponentDir(*before)}
	compare := func(title, flavour string, all []row, hosts, options []string) error {
		rows := b.pick(all)
		command := b.windowCommand(flavour, rows)
		return b.compareWindows(title, "before", rows, local(ctx, b.system(), hosts, options, command), local(ctx, other, hosts, options, command))
	}
	return errors.Join(
		compare("on an allocated window, over a region file", "allocated", oneSided, b.hosts(2), b.overRegion()),
		compare("on a created window, over a region file", "created", oneSided, b.hosts(2), b.overRegion()),
		compare("on a created window, over TCP on loopback", "created", contiguous, b.hosts(2), ownTCP),
		compare("on an allocated window in one guest", "allocated", oneSided, twoRanks, overXensock))
}

func (b bench) windowCommand(flavour string, rows []row) []string {
	return slices.Insert(b.sampled(b.program("window"), rows), 1, flavour)
}

func (b bench) compareWindows(title, peerName string, rows []row, own, peer contender) error {
	return comparison{
		title: "One-sided MPI " + title, peerName: peerName, rows: rows, rounds: cmp.Or(*rounds, 8), turns: b.interleave,
		xensock: own, peer: peer,
	}.print()
}
