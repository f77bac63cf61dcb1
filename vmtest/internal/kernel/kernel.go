// Package kernel provides the guests' Linux kernel and its modules.
package kernel

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/xensock/xensock/internal/base/typed"
	"github.com/xensock/xensock/vmtest/internal/apt"
	"github.com/xensock/xensock/vmtest/internal/cache"
	"github.com/xensock/xensock/vmtest/internal/tool"
)

// Kernel is a kernel that QEMU can boot. Both paths are absolute.
type Kernel struct {
	Image   string
	Modules string // the directory that holds modules.dep
}

// Find returns the kernel that the environment names, or else Debian's, which
// it downloads into cacheDir the first time.
func Find(ctx context.Context, cacheDir string, progress func(format string, args ...any)) (Kernel, error) {
	if image := os.Getenv("XSVM_KERNEL"); image != "" {
		return custom(image, os.Getenv("XSVM_MODULES"))
	}
	return debian(ctx, cacheDir, progress)
}

func custom(image, modules string) (Kernel, error) {
	image, err := absolute(image)
	if err != nil {
		return Kernel{}, err
	}
	f, err := os.Open(image)
	if err != nil {
		return Kernel{}, fmt.Errorf("XSVM_KERNEL must name a kernel image that you can read: %w", err)
	}
	f.Close()
	if modules == "" {
		_, release, _ := strings.Cut(filepath.Base(image), "-")
		modules = filepath.Join("/lib/modules", release)
	}
	if modules, err = absolute(modules); err != nil {
		return Kernel{}, err
	}
	if _, err := os.Stat(filepath.Join(modules, "modules.dep")); err != nil {
		return Kernel{}, fmt.Errorf("no modules for %s: %w (set XSVM_MODULES to the directory that holds its modules.dep)", image, err)
	}
	return Kernel{Image: image, Modules: modules}, nil
}

func absolute(path string) (string, error) {
	path, err := typed.Path(path)
	if err != nil {
		return "", err
	}
	return filepath.Abs(path)
}

// metaPackage depends on the current full kernel. The cloud one has no 9p.
const metaPackage = "linux-image-amd64"

var depmod = tool.Tool{Name: "depmod", Package: "kmod"}

func debian(ctx context.Context, cacheDir string, progress func(string, ...any)) (Kernel, error) {
	dir := filepath.Join(cacheDir, "kernel")
	k := Kernel{Image: filepath.Join(dir, "image"), Modules: filepath.Join(dir, "modules")}
	return k, cache.Fill(ctx, dir, func(scratch, ready string) error {
		progress("downloading Debian's kernel into %s (first run only)", dir)
		root := filepath.Join(scratch, "root")
		packages, err := apt.Dependencies(ctx, metaPackage, "linux-image-")
		if err == nil {
			err = apt.Unpack(ctx, scratch, root, packages[0])
		}
		if err != nil {
			err = apt.Explain(err, "set XSVM_KERNEL to a kernel image, such as /boot/vmlinuz-$(uname -r)")
			return fmt.Errorf("getting the guests' kernel: %w", err)
		}
		if err := arrange(ctx, root, ready); err != nil {
			return fmt.Errorf("unpacking the guests' kernel: %w", err)
		}
		return nil
	})
}

// arrange moves the image and modules from root to dst.
func arrange(ctx context.Context, root, dst string) error {
	vmlinuz, err := apt.Find(filepath.Join(root, "boot"), "vmlinuz-*")
	if err != nil {
		return err
	}
	release := strings.TrimPrefix(filepath.Base(vmlinuz), "vmlinuz-")
	// Debian 13 moved the modules under /usr.
	if _, err := os.Stat(filepath.Join(root, "lib")); err != nil {
		if err := os.Symlink("usr/lib", filepath.Join(root, "lib")); err != nil {
			return err
		}
	}
	if _, err := depmod.Output(ctx, "", nil, "-b", root, release); err != nil {
		return err
	}
	if err := os.Rename(filepath.Join(root, "lib/modules", release), filepath.Join(dst, "modules")); err != nil {
		return err
	}

	image, err := os.ReadFile(vmlinuz)
	if err != nil {
		return err
	}
	// An emulated CPU takes longer to decompress the kernel than to boot it.
	if payload := xzPayload(image); payload != nil {
		if image, err = xz.Output(ctx, "", bytes.NewReader(payload), "-dc", "--single-stream"); err != nil {
			return err
		}
	}
	return os.WriteFile(filepath.Join(dst, "image"), image, 0o644)
}

// xzPayload returns the compressed ELF kernel inside a bzImage, or nil if there
// is none in xz format. The offsets are those of the x86 boot protocol.
func xzPayload(image []byte) []byte {
	const setupSectors, magic, payloadOffset, sector = 0x1f1, 0x202, 0x248, 512
	if len(image) < payloadOffset+4 || string(image[magic:magic+4]) != "HdrS" {
		return nil
	}
	start := (int(image[setupSectors])+1)*sector + int(binary.LittleEndian.Uint32(image[payloadOffset:]))
	if start > len(image) || !bytes.HasPrefix(image[start:], []byte("\xfd7zXZ\x00")) {
		return nil
	}
	return image[start:]
}
