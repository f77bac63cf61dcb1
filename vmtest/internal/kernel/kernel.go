// Package kernel provides the guests' Linux kernel and its modules.
package kernel

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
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
	image, err := filepath.Abs(image)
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
	if modules, err = filepath.Abs(modules); err != nil {
		return Kernel{}, err
	}
	if _, err := os.Stat(filepath.Join(modules, "modules.dep")); err != nil {
		return Kernel{}, fmt.Errorf("no modules for %s: %w (set XSVM_MODULES to the directory that holds its modules.dep)", image, err)
	}
	return Kernel{Image: image, Modules: modules}, nil
}
