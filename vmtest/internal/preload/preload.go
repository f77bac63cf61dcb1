// Package preload finds the host's files that almost every job reads as it
// starts, so that a guest with slow file access can be given them in memory.
//
// Whatever it misses, a guest reads from the host, unless it is portable.
package preload

import (
	"bytes"
	"debug/elf"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// libraryDir is where Debian keeps shared libraries.
const libraryDir = "/usr/lib/x86_64-linux-gnu"

// Startup is what the agent and an Open MPI job load, as patterns for Collect.
var Startup = []string{
	"/bin/sh", "/bin/ip", "/usr/bin/env", "/usr/bin/mpirun", "/usr/bin/orted",
	libraryDir + "/libmpi.so.*",
	libraryDir + "/openmpi/lib/openmpi*/*.so",
	libraryDir + "/pmix*/lib/pmix/*.so",
}

// Standalone is what they also need in a guest that cannot read the host's files.
var Standalone = []string{
	"/lib64/ld-linux-x86-64.so.2", "/etc/passwd", "/etc/group", "/etc/openmpi/*", "/usr/share/openmpi/help-*",
	libraryDir + "/pmix*/share/pmix/help-*", libraryDir + "/libgcc_s.so.1",
}

// File is a regular file, a directory or a symbolic link.
type File struct {
	Path string // absolute, and through no symbolic link
	Mode fs.FileMode
	Data []byte // the content, or the link's target
}

// Collect returns the files that match the patterns, the libraries that they
// need, and the directories and links on the way to them, parents first.
func Collect(patterns []string) []File {
	c := collector{seen: make(map[string]bool)}
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern)
		for _, path := range paths {
			c.add(path)
		}
	}
	return c.files
}

type collector struct {
	files []File
	seen  map[string]bool
}

func (c *collector) add(path string) {
	if path == "/" {
		return
	}
	// This also turns away loops of links.
	if _, err := os.Stat(path); err != nil {
		return
	}
	c.add(filepath.Dir(path))
	dir, err := filepath.EvalSymlinks(filepath.Dir(path))
	path = filepath.Join(dir, filepath.Base(path))
	if err != nil || c.seen[path] {
		return
	}
	c.seen[path] = true
	info, err := os.Lstat(path)
	if err != nil {
		return
	}

	file := File{Path: path, Mode: info.Mode()}
	var needs []string
	switch info.Mode().Type() {
	case fs.ModeDir:
	case fs.ModeSymlink:
		target, err := os.Readlink(path)
		if err != nil {
			return
		}
		file.Data = []byte(target)
		if !filepath.IsAbs(target) {
			target = filepath.Join(dir, target)
		}
		needs = []string{target}
	case 0:
		if file.Data, err = os.ReadFile(path); err != nil {
			return
		}
		needs = libraries(file.Data)
	default:
		return
	}
	c.files = append(c.files, file)
	for _, need := range needs {
		c.add(need)
	}
}

// libraries returns the paths at which a program's libraries may be.
func libraries(program []byte) []string {
	f, err := elf.NewFile(bytes.NewReader(program))
	if err != nil {
		return nil
	}
	names, _ := f.ImportedLibraries()
	runPath, _ := f.DynString(elf.DT_RUNPATH)
	var paths []string
	for _, dir := range append(filepath.SplitList(strings.Join(runPath, ":")), libraryDir) {
		for _, name := range names {
			if filepath.IsAbs(dir) {
				paths = append(paths, filepath.Join(dir, name))
			}
		}
	}
	return paths
}
