// Package component finds the Open MPI components that make has built beside xsvm,
// and the installation that each of them is for.
package component

import (
	"debug/elf"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// section is where the Makefile records the directory from which a component's
// Open MPI loads its own components.
const section = ".xensock_destination"

// Built maps each Open MPI's own directory of components to xensock's files for it
// that lie beside binDir: in ../lib/openmpi, or else in ../*/lib/openmpi.
func Built(binDir string) map[string][]string {
	prefix := filepath.Dir(binDir)
	prefixes := append([]string{prefix}, within(prefix, "*")...)
	built := make(map[string][]string)
	for _, prefix := range prefixes {
		for _, file := range within(prefix, "lib/openmpi/*xensock*.so") {
			dir := destination(file)
			sameName := func(other string) bool { return filepath.Base(other) == filepath.Base(file) }
			if dir != "" && !slices.ContainsFunc(built[dir], sameName) && !sameFile(dir, filepath.Dir(file)) {
				built[dir] = append(built[dir], file)
			}
		}
	}
	return built
}

// destination returns the directory into which a component would be installed. It
// is empty if the file is not one of xensock's, or its Open MPI is gone.
func destination(component string) string {
	file, err := elf.Open(component)
	if err != nil {
		return ""
	}
	defer file.Close()
	record := file.Section(section)
	if record == nil {
		return ""
	}
	dir, err := record.Data()
	if err != nil {
		return ""
	}
	if _, err := os.Stat(string(dir)); err != nil {
		return ""
	}
	return string(dir)
}

// within returns the paths below dir that match a pattern. dir itself is no pattern.
func within(dir, pattern string) []string {
	paths, _ := fs.Glob(os.DirFS(dir), pattern) // fails only for a malformed pattern
	for i, path := range paths {
		paths[i] = filepath.Join(dir, path)
	}
	return paths
}

func sameFile(a, b string) bool {
	first, err := os.Stat(a)
	if err != nil {
		return false
	}
	second, err := os.Stat(b)
	return err == nil && os.SameFile(first, second)
}
