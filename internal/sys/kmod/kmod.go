// Package kmod tells which modules a kernel has, so that nobody is told to load one that
// does not exist.
package kmod

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A Tree is the directory of one kernel's modules.
type Tree string

// Running returns the tree of the running kernel.
func Running() Tree {
	var name unix.Utsname
	_ = unix.Uname(&name) // fails only for a bad pointer
	return Tree("/lib/modules/" + unix.ByteSliceToString(name.Release[:]))
}

// Release is the kernel's release, as uname -r prints it.
func (t Tree) Release() string { return filepath.Base(string(t)) }

// Missing returns those of names that are known to be neither installed nor built in. It
// returns none if the tree cannot be read, as in a container.
func (t Tree) Missing(names ...string) []string {
	missing := slices.Clone(names)
	for _, index := range []string{"modules.dep", "modules.builtin"} {
		text, err := os.ReadFile(string(t) + "/" + index)
		if err != nil {
			return nil
		}
		for line := range strings.Lines(string(text)) {
			file, _, _ := strings.Cut(line, ".ko")
			present := canonical(filepath.Base(file))
			missing = slices.DeleteFunc(missing, func(name string) bool { return canonical(name) == present })
		}
	}
	return missing
}

// canonical spells a module's name as the kernel does.
func canonical(name string) string { return strings.ReplaceAll(name, "-", "_") }
