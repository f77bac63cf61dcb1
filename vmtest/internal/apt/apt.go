// Package apt gets the files of Debian packages without installing them, and so
// without root.
package apt

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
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

// Explain adds the cure to a failure to get packages. withoutApt is the one for a
// machine that has no apt.
func Explain(err error, withoutApt string) error {
	switch {
	case errors.Is(err, tool.ErrMissing):
		return fmt.Errorf("%w\nWhere there is no apt, %s", err, withoutApt)
	case errors.Is(err, errUnavailable):
		return fmt.Errorf("%w\nOn Debian, run apt-get update. Elsewhere, %s", err, withoutApt)
	}
	return err
}

// errUnavailable marks what apt has refused, as opposed to what failed on this machine.
var errUnavailable = errors.New("a package is not available")

// refused marks err if it is the exit status of one of apt's programs.
func refused(err error) error {
	if exit := new(exec.ExitError); errors.As(err, &exit) {
		return fmt.Errorf("%w: %w", errUnavailable, err)
	}
	return err
}

// Dependencies returns the packages that pkg depends on directly, and whose
// names begin with one of the prefixes. There is at least one.
func Dependencies(ctx context.Context, pkg string, prefixes ...string) ([]string, error) {
	out, err := aptCache.Output(ctx, "", nil, "depends", pkg)
	if err != nil {
		return nil, refused(err)
	}
	var names []string
	for line := range strings.Lines(string(out)) {
		name, ok := strings.CutPrefix(strings.TrimSpace(line), "Depends: ")
		if ok && slices.ContainsFunc(prefixes, func(p string) bool { return strings.HasPrefix(name, p) }) {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, fmt.Errorf("%w: apt knows of no %s* behind %s", errUnavailable, strings.Join(prefixes, "* or "), pkg)
	}
	return names, nil
}

// Unpack downloads packages into scratch, and extracts them all into root.
func Unpack(ctx context.Context, scratch, root string, packages ...string) error {
	if _, err := aptGet.Output(ctx, scratch, nil, append([]string{"download"}, packages...)...); err != nil {
		return refused(err)
	}
	files, _ := fs.Glob(os.DirFS(scratch), "*.deb") // fails only for a malformed pattern
	for _, file := range files {
		if _, err := dpkg.Output(ctx, scratch, nil, "-x", file, root); err != nil {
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
