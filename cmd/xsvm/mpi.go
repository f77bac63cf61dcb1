package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/xensock/xensock/internal/guest/component"
)

var (
	// launcher finds mpirun among a command's words, also within a script for "sh -c".
	launcher = regexp.MustCompile(`(?:^|[\s;&|('"])((?:[^\s;&|('"]*/)?mpi(?:run|exec)(?:\.openmpi)?)(?:[\s'"]|$)`)
	// componentDir and release are lines of ompi_info's.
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

// missingComponent returns a line of advice if the command's Open MPI will have no
// xensock in the guests. If it cannot tell, it returns "" too.
func missingComponent(ctx context.Context, binDir string, args []string) string {
	mpirun := mpirunOf(args)
	if mpirun == "" {
		return ""
	}
	tool := func(name string) string { return filepath.Join(filepath.Dir(mpirun), name) }
	paths, _ := exec.CommandContext(ctx, tool("ompi_info"), "--parsable", "--path", "pkglibdir").Output()
	dir := componentDir.FindSubmatch(paths)
	if dir == nil || len(component.Built(binDir)[string(dir[1])]) > 0 {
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

// makeCommand gives the component a build directory of its own, where it replaces no
// other. An xsvm that runs from the source finds it there, so nothing need be installed.
func makeCommand(binDir, version string) string {
	target := "component"
	if _, err := os.Stat(filepath.Join(binDir, "../../btl/ompi")); err == nil {
		target = "library"
	}
	return fmt.Sprintf("make %s BUILD=build/openmpi-%s", target, version)
}
