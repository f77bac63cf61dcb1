// Package xen provides Debian's Xen: the hypervisor, and the programs of dom0.
package xen

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/xensock/xensock/vmtest/internal/apt"
	"github.com/xensock/xensock/vmtest/internal/cache"
	"github.com/xensock/xensock/vmtest/internal/tool"
)

const (
	// metaPackage depends on the current hypervisor and its tools.
	metaPackage = "xen-system-amd64"
	// backendPackage serves files and extra consoles to guests.
	backendPackage = "qemu-system-xen"
)

var gzip = tool.Tool{Name: "gzip", Package: "gzip"}

// Xen is an unpacked Xen. All paths are absolute.
type Xen struct {
	Hypervisor string // a multiboot image
	Tools      string // the directory of xl, the daemons and xenstore-*
	Libraries  string // the directory of the libraries that those need
	Backend    string // the QEMU that xl starts for each guest
}

func at(dir string) Xen {
	return Xen{
		Hypervisor: filepath.Join(dir, "hypervisor"),
		Tools:      filepath.Join(dir, "bin"),
		Libraries:  filepath.Join(dir, "lib"),
		Backend:    filepath.Join(dir, "qemu"),
	}
}

// Find returns the Xen in cacheDir, which it downloads the first time.
func Find(ctx context.Context, cacheDir string, progress func(format string, args ...any)) (Xen, error) {
	dir := filepath.Join(cacheDir, "xen")
	return at(dir), cache.Fill(ctx, dir, func(scratch, ready string) error {
		progress("downloading Debian's Xen into %s (first run only)", dir)
		root := filepath.Join(scratch, "root")
		if err := download(ctx, scratch, root); err != nil {
			return fmt.Errorf("getting Xen: %w", apt.Explain(err, "use --hypervisor qemu"))
		}
		if err := arrange(ctx, root, at(ready)); err != nil {
			return fmt.Errorf("unpacking Xen: %w", err)
		}
		return nil
	})
}

func download(ctx context.Context, scratch, root string) error {
	packages, err := apt.Dependencies(ctx, metaPackage, "xen-hypervisor-", "xen-utils-")
	if err != nil {
		return err
	}
	// The back end's other libraries come with the host's own QEMU.
	libraries, err := apt.Dependencies(ctx, "libxen-dev", "libxen")
	if err != nil {
		return err
	}
	return apt.Unpack(ctx, scratch, root, slices.Concat(packages, libraries, []string{"libyajl2", "xenstore-utils", backendPackage})...)
}

// arrange moves what is needed out of root, to paths that name no version.
func arrange(ctx context.Context, root string, x Xen) error {
	compressed, err := apt.Find(filepath.Join(root, "boot"), "xen-*.gz")
	if err != nil {
		return err
	}
	hypervisor, err := gzip.Output(ctx, "", nil, "-dc", compressed)
	if err != nil {
		return err
	}
	if err := os.WriteFile(x.Hypervisor, hypervisor, 0o644); err != nil {
		return err
	}
	private, err := apt.Find(filepath.Join(root, "usr/lib"), "xen-[0-9]*")
	if err != nil {
		return err
	}
	moves := [][2]string{
		{filepath.Join(private, "bin"), x.Tools},
		{filepath.Join(root, "usr/lib/x86_64-linux-gnu"), x.Libraries},
		{filepath.Join(root, "usr/libexec/xen-qemu-system-i386"), x.Backend},
	}
	for _, verb := range []string{"chmod", "exists", "list", "ls", "read", "rm", "watch", "write"} {
		name := "xenstore-" + verb
		moves = append(moves, [2]string{filepath.Join(root, "usr/bin", name), filepath.Join(x.Tools, name)})
	}
	for _, move := range moves {
		if err := os.Rename(move[0], move[1]); err != nil {
			return err
		}
	}
	return nil
}
