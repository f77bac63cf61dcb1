package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
)

var startRows = slices.Concat([]row{
	{key: "init", label: "`MPI_Init`, ms"},
	{key: "first", label: "A first message to every other rank, ms"},
	{key: "ready", label: "Both together, ms"},
	{key: "finalize", label: "`MPI_Finalize` in rank 0, ms"},
}, costRows)

// start prints what a job pays to begin and to end.
func (b bench) start(ctx context.Context) error {
	for _, size := range []struct{ ranks, rounds int }{{2, 5}, {16, 7}, {64, 3}} {
		t := b.manyRanks(ctx, size.ranks, "time")
		t.rows, t.rounds = startRows, cmp.Or(*rounds, size.rounds)
		if err := t.print(); err != nil {
			return err
		}
	}
	return nil
}

// memory prints how much memory a rank holds.
func (b bench) memory(ctx context.Context) error {
	rows := []row{
		{key: "little", label: "MiB a rank after a first message to every other"},
		{key: "much", label: "MiB a rank after 20 × 64 KiB to every other"},
	}
	for _, ranks := range []int{2, 16, 64} {
		t := b.manyRanks(ctx, ranks, "memory")
		t.rows, t.rounds = rows, cmp.Or(*rounds, 3)
		if err := t.print(); err != nil {
			return err
		}
	}
	return nil
}

// manyRanks has xensock's ranks on one host, where they are launched as vader's are, and on two.
// All ranks are told to yield, which Open MPI would do by itself only on one host.
func (b bench) manyRanks(ctx context.Context, ranks int, mode string) tally {
	command := slices.Concat(yielding, []string{b.program("start"), mode})
	twoHosts := append(b.hosts(2), "--oversubscribe", "-n", strconv.Itoa(ranks))
	title := fmt.Sprintf("%d ranks", ranks)
	own := []entrant{
		{"One host", withCost(local(ctx, b.system(), oneHost(ranks), b.overRegion(), command))},
		{"Two hosts", withCost(local(ctx, b.system(), twoHosts, b.overRegion(), command))},
	}
	vader := withCost(local(ctx, b.stock(b.system()), oneHost(ranks), ownSharedMemory("vader", false), command))
	return tally{
		title: title + " over a region file",
		own:   slices.DeleteFunc(own, func(e entrant) bool { return !b.picked.MatchString(title + ", " + e.name) }),
		peers: []entrant{{"`vader`", vader}},
	}
}

// unused prints what it costs a job that xensock is installed, if xensock stands aside.
func (b bench) unused(ctx context.Context) error {
	command := []string{b.program("start"), "memory"}
	return tally{
		title:  "2 ranks that use vader, with xensock installed and absent",
		own:    []entrant{{"Installed", local(ctx, b.system(), twoRanks, command)}},
		peers:  []entrant{{"Absent", local(ctx, b.stock(b.system()), twoRanks, command)}},
		rows:   []row{startRows[0], {key: "little", label: "MiB a rank"}},
		rounds: cmp.Or(*rounds, 201),
	}.print()
}
