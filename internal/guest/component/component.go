// Package component finds the Open MPI components that make has built beside xsvm, and the
// installation that each of them is for. It also says how to build one that is missing.
package component

import (
	"context"
	"debug/elf"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// section is where the Makefile records the directory from which a component's
// Open MPI loads its own components.
const section = ".xensock_destination"

// Built maps each Open MPI's own directory of components to xensock's files for it
// that lie beside binDir: in ../lib/openmpi, or else in ../*/lib/openmpi.
func Built(binDir string) map[string][]string {
	prefix := filepath.Dir(binDir)
	prefixes := append([]string{prefix}, glob(prefix, "*")...)
	built := make(map[string][]string)
	for _, prefix := range prefixes {
		for _, file := range glob(prefix, "lib/openmpi/*xensock*.so") {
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

// glob returns the paths below dir that match a pattern. Wildcards in dir itself are taken
// literally.
func glob(dir, pattern string) []string {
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

var (
	// launcher finds mpirun among a command's words, also within a script for "sh -c".
	launcher = regexp.MustCompile(`(?:^|[\s;&|('"])((?:[^\s;&|('"]*/)?mpi(?:run|exec)(?:\.openmpi)?)(?:[\s'"]|$)`)
	// componentDir and release match lines that ompi_info prints.
	componentDir = regexp.MustCompile(`(?m)^path:pkglibdir:(.*)$`)
	release      = regexp.MustCompile(`(?m)^ompi:version:full:(.*)$`)
)

// mpirunOf returns the path of the mpirun that a command names, or "".
func mpirunOf(args []string) string {
	var name string
	if match := launcher.FindStringSubmatch(strings.Join(args, " ")); match != nil {
		name = match[1]
	}
	// Only an argument of its own can have a space in it.
	for _, arg := range args {
		if name != "" && strings.HasSuffix(arg, name) && filepath.IsAbs(arg) {
			name = arg
			break
		}
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return ""
	}
	return path
}

// Missing returns a line of advice if the command's Open MPI will have no
// xensock in the guests. If it cannot tell, it returns "" too.
func Missing(ctx context.Context, binDir string, args []string) string {
	mpirun := mpirunOf(args)
	if mpirun == "" {
		return ""
	}
	tool := func(name string) string { return filepath.Join(filepath.Dir(mpirun), name) }
	paths, _ := exec.CommandContext(ctx, tool("ompi_info"), "--parsable", "--path", "pkglibdir").Output()
	dir := componentDir.FindSubmatch(paths)
	if dir == nil || len(Built(binDir)[string(dir[1])]) > 0 {
		return ""
	}
	parameters, err := exec.CommandContext(ctx, tool("ompi_info"), "--parsable", "--param", "btl", "xensock").Output()
	if err != nil || strings.Contains(string(parameters), "mca:btl:xensock:param") {
		return ""
	}
	about, _ := exec.CommandContext(ctx, tool("ompi_info"), "--parsable").Output()
	version := release.FindSubmatch(about)
	if version == nil {
		return ""
	}
	return fmt.Sprintf("the Open MPI of %s has no xensock: in xensock's source, run %s MPICC=%s", mpirun, makeCommand(binDir, string(version[1])), tool("mpicc"))
}

// makeCommand returns the command that builds the component in a directory of its own, where
// it replaces no other. An xsvm that runs from the source tree finds it there, so nothing need
// be installed.
func makeCommand(binDir, version string) string {
	target := "component"
	if _, err := os.Stat(filepath.Join(binDir, "../../btl/ompi")); err == nil {
		target = "library"
	}
	return fmt.Sprintf("make %s BUILD=build/openmpi-%s", target, version)
}
