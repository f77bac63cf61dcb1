// Command bench measures xensock beside Open MPI's own transports, Go's sockets
// and Xen's libvchan. "make bench" runs it, and docs/contributing/benchmarks.md explains it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/test/internal/mpijob"
	"github.com/xensock/xensock/vmtest"
)

var (
	build    = flag.String("build", "../build", "directory that make wrote")
	accel    = flag.String("accel", "auto", "auto, kvm or tcg")
	sections = flag.String("sections", "native,five,threads,windows,tcp,guarded,silent,start,conn,services,idle,split,qemu,relay,xen", "sections to run, with commas")
	sizes    = flag.String("sizes", "8,1M", "sizes of MPI messages, with commas; native and five always take all from 1 to 4M")
	rounds   = flag.Int("rounds", 0, "rounds of each comparison (default up to 40 without VMs, 6 between guests)")
	before   = flag.String("before", "", "for the sections before and windows: the directory that make wrote for another version")
	rival    = flag.String("rival", "", "for the section rival: another library's program under package conntime")

	beforeConn = flag.String("before-conn", "", "for the section conn-before: connpeer as built from another version")
	rowPattern = flag.String("rows", "", "for the section services: a regular expression that picks rows, such as ^http/64 (default all)")
	turnLength = flag.Duration("turn", 400*time.Millisecond, "for the section services: the timed part of each turn")
	profiles   = flag.String("profiles", "", "for the section services: a directory for CPU profiles of both processes")
)

type bench struct {
	build    string
	dir, shm string // scratch directories: the guests' working one, and one in memory
	accel    vmtest.Accel
	sizes    []row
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
		b.sizes = append(b.sizes, sizeRow(size))
	}
	if b.accel, err = vmtest.ParseAccel(*accel); err != nil {
		return err
	}
	if b.build, err = filepath.Abs(*build); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp("", "xensock-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.dir)
	if b.shm, err = os.MkdirTemp("/dev/shm", "xensock-bench"); err != nil {
		return err
	}
	defer os.RemoveAll(b.shm)
	if _, err := grant.CreateRegion(b.region(), 256<<20, 0o600); err != nil {
		return err
	}
	// The text keeps xensock from taking the flags' device for an empty region.
	err = errors.Join(mpijob.Compile("bench/testdata/pingpong.c", b.program("pingpong")),
		mpijob.BuildGo("test/bench/connpeer", b.program("connpeer")),
		os.WriteFile(b.flags(), []byte("flags of the benchmark"), 0o600), os.Truncate(b.flags(), 1<<20))
	if err != nil {
		return err
	}
	known := map[string]func(context.Context) error{
		"native": b.native, "five": b.five, "threads": b.threads, "windows": b.windows, "tcp": b.tcp, "guarded": b.guarded, "silent": b.silent, "start": b.start,
		"conn": b.conn, "idle": b.idle, "rival": b.rival, "before": b.before, "split": b.split, "qemu": b.qemu, "relay": b.relay, "xen": b.xen,
		"conn-before": b.connBefore, "services": b.services,
	}
	for name := range strings.SplitSeq(*sections, ",") {
		if known[name] == nil {
			return fmt.Errorf("no section %q: there are %s", name, strings.Join(slices.Sorted(maps.Keys(known)), ", "))
		} else if err := known[name](ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b bench) program(name string) string { return filepath.Join(b.dir, name) }

func (b bench) flags() string { return filepath.Join(b.shm, "flags") }

func (b bench) region() string { return filepath.Join(b.shm, "ranks") }

// boot also returns what to call the guests.
func (b bench) boot(ctx context.Context, kind string, cfg vmtest.Config) (*vmtest.Cluster, string, error) {
	cfg.Accel, cfg.Dir, cfg.BinDir, cfg.Progress = b.accel, b.dir, filepath.Join(b.build, "bin"), os.Stderr
	cluster, err := vmtest.Boot(ctx, cfg)
	if err == nil && cluster.Accel() != vmtest.KVM {
		return cluster, "two EMULATED " + kind + " guests", nil
	}
	return cluster, "two " + kind + " guests on KVM", err
}
