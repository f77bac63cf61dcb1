// Command bench measures xensock beside Open MPI's own transports. "make bench"
// runs it, and docs/performance.md explains it.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/xensock/xensock/internal/bytesize"
	"github.com/xensock/xensock/internal/mpijob"
	"github.com/xensock/xensock/vmtest"
)

var (
	build  = flag.String("build", "build", "directory that make wrote")
	accel  = flag.String("accel", "auto", "auto, kvm or tcg")
	only   = flag.String("only", "", "run only the section \"native\" or \"guests\"")
	sizes  = flag.String("sizes", "8,1M", "message sizes, with commas")
	rounds = flag.Int("rounds", 0, "rounds in each section (default 12 without VMs, 4 between guests)")
)

const samplesPerRun = "100"

// With require_shm, a figure cannot come from a fallback.
var xensock = []string{"--mca", "btl", "xensock,self", "--mca", "btl_xensock_require_shm", "1"}

type bench struct {
	build, dir, program, flags string
	sizes                      []int
}

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) (err error) {
	var b bench
	for text := range strings.SplitSeq(*sizes, ",") {
		size, err := bytesize.Parse(text)
		if err != nil {
			return err
		}
		b.sizes = append(b.sizes, int(size))
	}
	if b.build, err = filepath.Abs(*build); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "xensock-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	// In memory, so that writeback does not disturb the flag or the rings.
	shm, err := os.MkdirTemp("/dev/shm", "xensock-bench")
	if err != nil {
		return err
	}
	defer os.RemoveAll(shm)
	b.program, b.flags = filepath.Join(b.dir, "pingpong"), filepath.Join(shm, "flags")
	region := filepath.Join(shm, "region")
	// The text keeps xensock from taking the flags' device for an empty region.
	err = errors.Join(mpijob.Compile("internal/bench/testdata/pingpong.c", b.program),
		os.WriteFile(b.flags, []byte("flags of the benchmark"), 0o600), os.Truncate(b.flags, 1<<20),
		os.WriteFile(region, nil, 0o600), os.Truncate(region, 64<<20))
	if err == nil && *only != "guests" {
		err = b.native(ctx, region)
	}
	if err == nil && *only != "native" {
		err = b.guests(ctx)
	}
	return err
}

func (b bench) pingpong(flags string) []string {
	args := []string{b.program, flags, "4096", samplesPerRun}
	for _, size := range b.sizes {
		args = append(args, strconv.Itoa(size))
	}
	return args
}

func (b bench) native(ctx context.Context, region string) error {
	return comparison{
		title:    "Two processes without VMs, over a region file",
		peerName: "vader",
		xensock:  slices.Concat(xensock, []string{"--mca", "btl_xensock_backends", "region", "--mca", "btl_xensock_region", region}),
		// No guest can read another's heap, so neither may vader.
		peer:   []string{"--mca", "btl", "vader,self", "--mca", "btl_vader_single_copy_mechanism", "none"},
		sizes:  b.sizes,
		rounds: cmp.Or(*rounds, 12),
		run: func(options []string) (string, error) {
			args := slices.Concat([]string{"-n", "2", "--bind-to", "core"}, options, b.pingpong(b.flags))
			out, err := mpijob.Local(ctx, mpijob.ComponentDir(b.build), args...).CombinedOutput()
			return string(out), err
		},
	}.print()
}

func (b bench) guests(ctx context.Context) error {
	wanted, err := vmtest.ParseAccel(*accel)
	if err != nil {
		return err
	}
	cluster, err := vmtest.Boot(ctx, vmtest.Config{
		Accel: wanted, Dir: b.dir, BinDir: filepath.Join(b.build, "bin"), ExtraDevices: []string{b.flags}, Progress: os.Stderr,
	})
	if err != nil {
		return err
	}
	defer cluster.Close()
	vm1 := cluster.Guests[0]
	flags, err := vm1.Output(ctx, "sh", "-c", `dirname "$(grep -lx 0x1110 /sys/bus/pci/devices/*/device | head -n 1)"`)
	if err != nil {
		return fmt.Errorf("finding the flags' device: %w: %s", err, flags)
	}
	title := "Two guests under KVM"
	if cluster.Accel() == vmtest.TCG {
		title = "Two EMULATED guests, which flatters shared memory"
	}
	return comparison{
		title:    title,
		peerName: "tcp",
		xensock:  xensock,
		peer:     []string{"--mca", "btl", "tcp,self"},
		sizes:    b.sizes,
		rounds:   cmp.Or(*rounds, 4),
		run: func(options []string) (string, error) {
			return vm1.Output(ctx, slices.Concat([]string{"mpirun", "--host", "vm1,vm2"}, options, b.pingpong(strings.TrimSpace(flags)+"/resource2"))...)
		},
	}.print()
}
