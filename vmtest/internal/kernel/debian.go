package kernel

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/xensock/xensock/vmtest/internal/cache"
	"github.com/xensock/xensock/vmtest/internal/tool"
)

// metaPackage depends on the current full kernel. The cloud one has no 9p.
const metaPackage = "linux-image-amd64"

var (
	aptCache = tool.Tool{Name: "apt-cache", Package: "apt"}
	aptGet   = tool.Tool{Name: "apt-get", Package: "apt"}
	dpkg     = tool.Tool{Name: "dpkg", Package: "dpkg"}
	depmod   = tool.Tool{Name: "depmod", Package: "kmod"}

	dependsOnImage = regexp.MustCompile(`Depends: (linux-image-\S+)`)
)

func debian(ctx context.Context, cacheDir string, progress func(string, ...any)) (Kernel, error) {
	dir := filepath.Join(cacheDir, "kernel")
	k := Kernel{Image: filepath.Join(dir, "image"), Modules: filepath.Join(dir, "modules")}
	if _, err := os.Stat(k.Image); err == nil {
		return k, nil
	}
	unlock, err := cache.Lock(ctx, dir)
	if err != nil {
		return Kernel{}, err
	}
	defer unlock()
	if _, err := os.Stat(k.Image); err == nil {
		return k, nil
	}

	// The name is fixed, so that this clears up after a run that was killed.
	scratch := dir + ".partial"
	for _, stale := range []string{scratch, dir} {
		if err := os.RemoveAll(stale); err != nil {
			return Kernel{}, err
		}
	}
	ready := filepath.Join(scratch, "ready")
	if err := os.MkdirAll(ready, 0o755); err != nil {
		return Kernel{}, err
	}
	defer os.RemoveAll(scratch)

	progress("downloading Debian's kernel into %s (first run only)", dir)
	deb, err := download(ctx, scratch)
	if err != nil {
		return Kernel{}, fmt.Errorf("getting the guests' kernel: %w\n"+
			"On Debian, run apt-get update. Elsewhere, set XSVM_KERNEL to a kernel image, such as /boot/vmlinuz-$(uname -r)", err)
	}
	progress("unpacking %s", filepath.Base(deb))
	if err := unpack(ctx, deb, filepath.Join(scratch, "root"), ready); err != nil {
		return Kernel{}, fmt.Errorf("unpacking the guests' kernel: %w", err)
	}
	return k, os.Rename(ready, dir)
}

func download(ctx context.Context, dir string) (deb string, err error) {
	out, err := aptCache.Output(ctx, dir, nil, "depends", metaPackage)
	if err != nil {
		return "", err
	}
	match := dependsOnImage.FindSubmatch(out)
	if match == nil {
		return "", fmt.Errorf("apt knows of no kernel behind %s", metaPackage)
	}
	if _, err := aptGet.Output(ctx, dir, nil, "download", string(match[1])); err != nil {
		return "", err
	}
	return findEntry(dir, "linux-image-")
}

// unpack extracts deb into root, and moves the image and modules to dst.
func unpack(ctx context.Context, deb, root, dst string) error {
	if _, err := dpkg.Output(ctx, "", nil, "-x", deb, root); err != nil {
		return err
	}
	vmlinuz, err := findEntry(filepath.Join(root, "boot"), "vmlinuz-")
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

func findEntry(dir, prefix string) (string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	for _, e := range entries {
		if strings.HasPrefix(e.Name(), prefix) {
			return filepath.Join(dir, e.Name()), nil
		}
	}
	return "", fmt.Errorf("no %s* in %s", prefix, dir)
}
