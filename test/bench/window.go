package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/test/internal/mpijob"
)

// windowRows has a row for each size. testdata/window.c explains the keys.
func windowRows(key string, sizes ...int) (rows []row) {
	for _, size := range sizes {
		rows = append(rows, row{fmt.Sprintf("%s/%d", key, size), key + " " + bytesize.Format(int64(size)), size})
	}
	return rows
}

var contiguous = slices.Concat(
	windowRows("put/flush", 8, 4<<10, 64<<10, 1<<20),
	windowRows("get/flush", 8, 4<<10, 64<<10, 1<<20),
	windowRows("acc/flush", 8, 4<<10, 1<<20),
	windowRows("getacc/flush", 4<<10, 1<<20),
	windowRows("fetch/flush", 8),
	windowRows("swap/flush", 4),
	windowRows("put/burst", 8, 4<<10),
	windowRows("get/burst", 8),
	windowRows("acc/burst", 8),
	windowRows("rput/burst", 8),
	windowRows("rget/burst", 8),
	windowRows("nothing/lock", 0),
	windowRows("put/lock", 8),
	windowRows("get/lock", 8),
	windowRows("put/lockall", 8),
	windowRows("put/fence", 8),
	windowRows("put/post", 8),
)

// A build that sends each block by itself takes seconds over some of these on TCP.
var oneSided = slices.Concat(contiguous,
	windowRows("stridedput/flush", 8, 256<<10),
	windowRows("stridedget/flush", 256<<10),
	windowRows("stridedacc/flush", 256<<10),
	windowRows("rowsget/flush", 1<<20),
)

// windows compares one-sided operations with Open MPI's osc/pt2pt and osc/sm, or with the build that -before names.
func (b bench) windows(ctx context.Context) error {
	program := b.program("window")
	if err := mpijob.Compile("bench/testdata/window.c", program); err != nil {
		return err
	}
	rsh, err := filepath.Abs("e2e/testdata/rsh-here")
	if err != nil {
		return err
	}
	// Open MPI takes each address of the loopback network for another host.
	twoHosts := append(mca("rtc", "^hwloc", "plm_rsh_no_tree_spawn", "1", "plm_rsh_agent", "env TMPDIR="+b.dir+" "+rsh),
		"--bind-to", "none", "--host", "127.0.0.2,127.0.0.3")
	job := func(in mpijob.Installation, flavour string, rows []row, options ...[]string) contender {
		args := []string{program, b.flags(), "4096", "8", flavour}
		for _, r := range rows {
			args = append(args, r.key)
		}
		return local(ctx, in, slices.Concat(options...), args)
	}
	compare := func(title, peerName string, rows []row, own, peer contender) error {
		return comparison{title: "One-sided MPI " + title, peerName: peerName, rows: rows, rounds: cmp.Or(*rounds, 10), xensock: own, peer: peer}.print()
	}
	acrossHosts := job(b.system(), "created", oneSided, twoHosts, b.overRegion())
	inOneGuest := job(b.system(), "allocated", oneSided, twoRanks, overXensock)
	if *before != "" {
		other := mpijob.Installation{Components: mpijob.ComponentDir(*before)}
		return errors.Join(
			compare("over a region file", "before", oneSided, acrossHosts, job(other, "created", oneSided, twoHosts, b.overRegion())),
			compare("over TCP on loopback", "before", contiguous,
				job(b.system(), "created", contiguous, twoHosts, ownTCP), job(other, "created", contiguous, twoHosts, ownTCP)),
			compare("on an allocated window in one guest", "before", oneSided, inOneGuest, job(other, "allocated", oneSided, twoRanks, overXensock)))
	}
	vader := ownSharedMemory("vader", false)
	absent := windowRows("fetch/absent", 8)
	return errors.Join(
		compare("over a region file, beside osc/pt2pt over vader", "pt2pt", oneSided, acrossHosts,
			job(b.system(), "created", oneSided, twoRanks, vader, mca("osc", "pt2pt"))),
		compare("on an allocated window in one guest", "osc/sm", oneSided, inOneGuest,
			job(b.system(), "allocated", oneSided, twoRanks, vader, mca("osc", "sm"))),
		compare("with the target outside MPI, over a region file and over TCP", "TCP", absent,
			job(b.system(), "created", absent, twoHosts, b.overRegion()), job(b.system(), "created", absent, twoHosts, ownTCP)))
}
