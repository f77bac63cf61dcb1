package main

import (
	"cmp"
	"context"
	"slices"
)

// collectives compares two ranks on different hosts with the best that Open MPI does within one host.
func (b bench) collectives(ctx context.Context) error {
	sizes := b.sizesOr(powersOfTwo(8, 4<<20)...)
	barrier := []row{{"Barrier/0", "Barrier", 0}}
	unrooted := slices.Concat(barrier, operationRows("Allreduce", sizes...))
	rooted := slices.Concat(operationRows("Bcast", sizes...), operationRows("Reduce", sizes...))
	exchanges := slices.Concat(operationRows("Allgather", sizes...), operationRows("Alltoall", sizes...))
	fresh := operationRows("FreshAlltoall", b.sizesOr(64<<10, 256<<10, 1<<20, 4<<20)...)
	rows := b.pick(slices.Concat(unrooted, rooted, exchanges, fresh))
	command := b.onOwnCores(b.sampled(b.program("collective"), rows))
	return sweep{
		title:   "Collectives on two ranks",
		turns:   b.interleave,
		xensock: local(ctx, b.system(), b.hosts(2), b.overRegion(), command),
		peers:   b.nativePeers(ctx, b.system(), "vader", command),
		rows:    rows,
		summaries: []summary{
			{"Barrier and Allreduce, geometric mean", unrooted, geometricMean},
			{"Bcast and Reduce with an alternating root, geometric mean", rooted, geometricMean},
			{"Allgather and Alltoall, geometric mean", exchanges, geometricMean},
			{"Alltoall of data just written, at the worst size", fresh, worst},
			{"The worst collective and size", rows, worst},
		},
		rounds: cmp.Or(*rounds, 14),
	}.print()
}
