package main

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"strconv"

	"github.com/xensock/xensock/vmtest"
)

// xenRing is the ring of both libvchan and the link.
const xenRing = "262144"

func (b bench) xen(ctx context.Context) error {
	if out, err := exec.Command("cc", "-O2", "-o", b.program("vchan"), "bench/testdata/vchan.c", "-lxenvchan").CombinedOutput(); err != nil {
		return fmt.Errorf("building the libvchan program: %w (run scripts/install-deps)\n%s", err, out)
	}
	cluster, guests, err := b.boot(ctx, "Xen", vmtest.Config{Hypervisor: vmtest.Xen})
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := b.besideTCP(ctx, cluster, guests, b.pingpong("-", "30")); err != nil {
		return err
	}
	if err := b.connBetween(ctx, cluster, guests); err != nil {
		return err
	}

	runs := 0
	// pair runs a command in both guests, given each one's rank and a name for the run.
	pair := func(command func(rank int, name string) []string) contender {
		return func() (string, error) {
			runs++
			end := func(rank int) func(context.Context) (string, error) {
				args := command(rank, fmt.Sprint("run", runs))
				return func(ctx context.Context) (string, error) { return cluster.Guests[rank].Output(ctx, args...) }
			}
			return both(ctx, end(0), end(1))
		}
	}
	return comparison{
		title:    "Links without MPI, with rings of 256 KiB, between " + guests,
		peerName: "libvchan",
		xensock: pair(func(rank int, name string) []string {
			return []string{b.program("linkpeer"), "time", strconv.Itoa(rank), name, xenRing}
		}),
		peer: pair(func(rank int, name string) []string {
			path := fmt.Sprintf("/local/domain/%d/data/%s", cluster.Guests[0].Domain, name)
			return []string{b.program("vchan"), strconv.Itoa(rank), fmt.Sprint(cluster.Guests[1-rank].Domain), path, xenRing}
		}),
		rows: []row{
			{"latency-polling", "8 B, polling", 8}, {"latency-sleeping", "8 B, sleeping", 8},
			{"stream-polling", "stream, polling", 64 << 10}, {"stream-sleeping", "stream, sleeping", 64 << 10},
		},
		rounds: cmp.Or(*rounds, 3),
	}.print()
}
