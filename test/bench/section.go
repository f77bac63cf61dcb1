package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xensock/xensock/test/internal/mpijob"
)

// A section is a part of the benchmark that -sections can name.
type section struct {
	name      string
	run       func(bench, context.Context) error
	programs  []string // MPI programs in testdata, with ".c", and Go commands below this directory
	needsFlag bool     // it runs only when it is named
}

var sections = []section{
	{name: "native", run: bench.native, programs: []string{"pingpong.c"}},
	{name: "five", run: bench.five},
	{name: "threads", run: bench.threads, programs: []string{"pingpong.c"}},
	{name: "collectives", run: bench.collectives, programs: []string{"collective.c"}},
	{name: "windows", run: bench.windows, programs: []string{"window.c"}},
	{name: "windows-created", run: bench.windowsCreated, programs: []string{"window.c"}},
	{name: "windows-local", run: bench.windowsLocal, programs: []string{"window.c"}},
	{name: "tcp", run: bench.tcp, programs: []string{"pingpong.c"}},
	{name: "guarded", run: bench.guarded, programs: []string{"pingpong.c"}},
	{name: "silent", run: bench.silent, programs: []string{"pingpong.c"}},
	{name: "start", run: bench.start, programs: []string{"start.c"}},
	{name: "memory", run: bench.memory, programs: []string{"start.c"}},
	{name: "unused", run: bench.unused, programs: []string{"start.c"}},
	{name: "one-core", run: bench.oneCore, programs: []string{"waiting.c"}},
	{name: "waiting", run: bench.waiting, programs: []string{"waiting.c"}},
	{name: "overlap", run: bench.overlap, programs: []string{"waiting.c"}},
	{name: "programs", run: bench.programs},
	{name: "conn", run: bench.conn, programs: []string{"connpeer"}},
	{name: "services", run: bench.services, programs: []string{"servicepeer"}},
	{name: "idle", run: bench.idle},
	{name: "split", run: bench.split, programs: []string{"pingpong.c"}},
	{name: "qemu", run: bench.qemu, programs: []string{"pingpong.c", "connpeer"}},
	{name: "relay", run: bench.relay},
	{name: "xen", run: bench.xen, programs: []string{"pingpong.c", "connpeer", "linkpeer"}},
	{name: "before", run: bench.before, programs: []string{"pingpong.c"}, needsFlag: true},
	{name: "windows-before", run: bench.windowsBefore, programs: []string{"window.c"}, needsFlag: true},
	{name: "conn-before", run: bench.connBefore, programs: []string{"connpeer"}, needsFlag: true},
	{name: "rival", run: bench.rival, programs: []string{"connpeer"}, needsFlag: true},
}

// chooseSections takes names with commas, or none for the sections of "make bench".
func chooseSections(list string) (chosen []section, err error) {
	if list == "" {
		return slices.DeleteFunc(slices.Clone(sections), func(s section) bool { return s.needsFlag }), nil
	}
	var names []string
	for _, s := range sections {
		names = append(names, s.name)
	}
	for name := range strings.SplitSeq(list, ",") {
		i := slices.Index(names, name)
		if i < 0 {
			return nil, fmt.Errorf("no section %q: there are %s", name, strings.Join(names, ", "))
		}
		chosen = append(chosen, sections[i])
	}
	return chosen, nil
}

// buildPrograms builds those of a section's programs that no earlier section needed.
func (b bench) buildPrograms(s section) error {
	for _, source := range s.programs {
		name, isC := strings.CutSuffix(source, ".c")
		_, err := os.Stat(b.program(name))
		switch {
		case err == nil:
		case isC:
			err = mpijob.Compile(filepath.Join(b.testdata, source), b.program(name))
		default:
			err = mpijob.BuildGo("test/bench/"+name, b.program(name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
