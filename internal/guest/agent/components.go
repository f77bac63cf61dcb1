package agent

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/guest/wire"
)

// addComponents makes it look, in this guest alone, as if each component had been
// installed into its Open MPI. A search path would not do, because every Open MPI
// reads the same variable for it, and a component fits only one.
func addComponents(components map[string][]string) error {
	for dir, files := range components {
		// A portable guest carries only the system's Open MPI, and the first build.
		if portable() && (!exists(dir) || !exists(files[0])) {
			continue
		}
		if err := addFiles(dir, files); err != nil {
			return fmt.Errorf("adding components to %s: %w", dir, err)
		}
	}
	return nil
}

// addFiles covers dir with a directory of links to what it held, and mounts the files
// there, in place of any of the same name. An overlay would be simpler, but a Xen guest
// may have as many layers there as the kernel allows.
func addFiles(dir string, files []string) error {
	entries, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	original := filepath.Join(wire.RunDir, "covered", dir)
	if err := mount(dir, original, "", unix.MS_BIND, ""); err != nil {
		return err
	}
	if err := mount("tmpfs", dir, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	// A link would be of no use to a user who cannot enter the file's own directory.
	for _, file := range files {
		target := filepath.Join(dir, filepath.Base(file))
		if err := os.WriteFile(target, nil, 0o644); err != nil {
			return err
		}
		if err := unix.Mount(file, target, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("mounting %s: %w", file, err)
		}
	}
	for _, entry := range entries {
		err := os.Symlink(filepath.Join(original, entry.Name()), filepath.Join(dir, entry.Name()))
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}
