// Package apt gets the files of Debian packages without installing them, and so
// without root.
package apt

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xensock/xensock/vmtest/internal/tool"
)

var (
	aptCache = tool.Tool{Name: "apt-cache", Package: "apt"}
	aptGet   = tool.Tool{Name: "apt-get", Package: "apt"}
	dpkg     = tool.Tool{Name: "dpkg", Package: "dpkg"}
)

// Dependencies returns the packages that pkg depends on directly, and whose
// names begin with one of the prefixes. There is at least one.
func Dependencies(ctx context.Context, pkg string, prefixes ...string) ([]string, error) {
	out, err := aptCache.Output(ctx, "", nil, "depends", pkg)
	if err != nil {
		return nil, err
	}
	var names []string
	for line := range strings.Lines(string(out)) {
		name, ok := strings.CutPrefix(strings.TrimSpace(line), "Depends: ")
		if ok && slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(name, p) }) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("apt knows of no %s* behind %s", strings.Join(prefixes, "* or "), pkg)
	}
	return names, nil
}

// Unpack downloads packages into scratch, and extracts them all into root.
func Unpack(ctx context.Context, scratch, root string, packages ...string) error {
	if _, err := aptGet.Output(ctx, scratch, nil, append([]string{"download"}, packages...)...); err != nil {
		return err
	}
	entries, err := os.ReadDir(scratch)
	if err != nil {
		return err
	}
	for _, e := range entries {
		if filepath.Ext(e.Name()) != ".deb" {
			continue
		}
		if _, err := dpkg.Output(ctx, scratch, nil, "-x", e.Name(), root); err != nil {
			return err
		}
	}
	return nil
}

// Find returns the first entry of dir that matches pattern. Packages put their
// version into the names of their files.
func Find(dir, pattern string) (string, error) {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return "", err
	}
	for _, e := range entries {
		if ok, _ := filepath.Match(pattern, e.Name()); ok {
			return filepath.Join(dir, e.Name()), nil
		}
	}
	return "", fmt.Errorf("no %s in %s", pattern, dir)
}
