// Command bench measures xensock beside Open MPI's own transports, Go's sockets
// and Xen's libvchan. "make bench" runs it, and docs/contributing/benchmarks.md explains it.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/bytesize"
	"github.com/xensock/xensock/vmtest"
)

var (
	build        = flag.String("build", "../build", "directory that make wrote")
	accel        = flag.String("accel", "auto", "auto, kvm or tcg")
	sectionNames = flag.String("sections", "", "sections to run, with commas (default all that need no further flag)")
	sizes        = flag.String("sizes", "", "sizes of MPI messages, with commas (default depends on the section)")
	rounds       = flag.Int("rounds", 0, "rounds of each comparison (default depends on the section)")
	before       = flag.String("before", "", "for the sections before and windows-before: the directory that make wrote for another version")
	rival        = flag.String("rival", "", "for the section rival: another library's program under package conntime")

	beforeConn = flag.String("before-conn", "", "for the section conn-before: connpeer as built from another version")
	rowPattern = flag.String("rows", "", "a regular expression that picks rows, such as ^Bcast, in the sections that docs/contributing/benchmarks.md names (default all)")
	turnLength = flag.Duration("turn", 400*time.Millisecond, "for the section services: the timed part of each turn")
	profiles   = flag.String("profiles", "", "for the section services: a directory for CPU profiles of both processes")
)

type bench struct {
	build    string
	dir, shm string // scratch directories: the guests' working one, and one in memory
	accel    vmtest.Accel
	sizes    []int64        // from -sizes
	picked   *regexp.Regexp // from -rows
	testdata string
	cores    [2]int // the first two that this process may use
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
	chosen, err := chooseSections(*sectionNames)
	if err != nil {
		return err
	}
	var b bench
	for text := range strings.FieldsFuncSeq(*sizes, func(r rune) bool { return r == ',' }) {
		size, err := bytesize.Parse(text)
		if err != nil {
			return err
		}
		b.sizes = append(b.sizes, size)
	}
	if b.picked, err = regexp.Compile(*rowPattern); err != nil {
		return fmt.Errorf("-rows: %w", err)
	}
	if b.cores, err = firstCores(); err != nil {
		return err
	}
	if b.testdata, err = filepath.Abs("bench/testdata"); err != nil {
		return err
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
	if err := os.WriteFile(b.flags(), []byte("flags of the benchmark"), 0o600); err != nil {
		return err
	}
	if err := os.Truncate(b.flags(), 1<<20); err != nil {
		return err
	}
	for _, s := range chosen {
		if err := b.buildPrograms(s); err != nil {
			return err
		}
		if err := s.run(b, ctx); err != nil {
			return err
		}
	}
	return nil
}

func (b bench) program(name string) string { return filepath.Join(b.dir, name) }

func (b bench) e2eFile(name string) string {
	return filepath.Join(b.testdata, "../../e2e/testdata", name)
}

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
