package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

var (
	errIncompatible = errors.New("the public API has changed incompatibly (undo that, or run make api BREAK=1 if users are to be broken)")
	errUnrecorded   = errors.New("the baseline of the public API is out of date (run make api)")
)

// listings go by package name.
type listings map[string]listing

const suffix = ".txt"

// A module is the public API as it is now.
type module struct {
	dir      string
	listings listings
	paths    map[string]string         // of the public packages, by name
	known    map[string]*types.Package // by path
}

func load(dir string, patterns ...string) (*module, error) {
	m := &module{dir, listings{}, map[string]string{}, map[string]*types.Package{}}
	loaded, err := m.load(patterns...)
	publicNames := aliases{}
	for _, p := range loaded {
		publicNames.add(p.Types)
	}
	for _, p := range loaded {
		var errRender error
		m.listings[p.Name], errRender = render(p.Types, publicNames)
		m.paths[p.Name], err = p.PkgPath, errors.Join(err, errRender)
	}
	return m, err
}

func (m *module) load(patterns ...string) ([]*packages.Package, error) {
	loaded, err := packages.Load(&packages.Config{Dir: m.dir, Mode: packages.NeedName | packages.NeedTypes}, patterns...)
	for _, p := range loaded {
		if len(p.Errors) > 0 {
			return nil, p.Errors[0]
		}
		m.known[p.PkgPath] = p.Types
	}
	return loaded, err
}

// A reader turns one set of listings back into packages.
type reader struct {
	*module
	from listings
	done map[string]*types.Package
}

// Import takes a public package from the same set, as it may have changed since.
func (r reader) Import(path string) (*types.Package, error) {
	for name := range r.from {
		if r.paths[name] == path {
			return r.read(name)
		}
	}
	if r.known[path] == nil {
		if _, err := r.load(path); err != nil {
			return nil, err
		}
	}
	return r.known[path], nil
}

func (r reader) read(name string) (*types.Package, error) {
	if p := r.done[name]; p != nil {
		return p, nil
	}
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, name+suffix, string(r.from[name]), 0)
	if err != nil {
		return nil, err
	}
	config := types.Config{Importer: r, IgnoreFuncBodies: true}
	r.done[name], err = config.Check(r.paths[name], files, []*ast.File{file}, nil)
	return r.done[name], err
}

// compare returns nil only if the baseline is the present API.
func (m *module) compare(baseline listings) error {
	before, now := reader{m, baseline, map[string]*types.Package{}}, reader{m, m.listings, map[string]*types.Package{}}
	for name := range m.listings {
		if _, err := now.read(name); err != nil {
			return fmt.Errorf("the API cannot be listed (export the type that it uses, or extend test/api): %w", err)
		}
	}
	var breaks, others []string
	for _, name := range slices.Sorted(maps.Keys(baseline)) {
		if m.listings[name] == "" {
			breaks = append(breaks, name+": package removed")
		} else if old, err := before.read(name); err != nil {
			breaks = append(breaks, err.Error()) // a type that it used is gone
		} else {
			for _, c := range apidiff.Changes(old, now.done[name]).Changes {
				if line := name + "." + c.Message; c.Compatible {
					others = append(others, line)
				} else {
					breaks = append(breaks, line)
				}
			}
		}
	}
	switch {
	case len(breaks) > 0:
		return listed(errIncompatible, breaks)
	case !maps.Equal(baseline, m.listings):
		return listed(errUnrecorded, others)
	}
	return nil
}

func listed(cause error, lines []string) error {
	slices.Sort(lines)
	return fmt.Errorf("%w\n\t%s", cause, strings.Join(lines, "\n\t"))
}

// check compares the API with the baseline in a directory.
func (m *module) check(dir string) error {
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	baseline := listings{}
	for _, f := range files {
		text, err := os.ReadFile(filepath.Join(dir, f.Name()))
		if err != nil {
			return err
		}
		baseline[strings.TrimSuffix(f.Name(), suffix)] = listing(text)
	}
	return m.compare(baseline)
}

// record makes the API the baseline.
func (m *module) record(dir string, force bool) error {
	err := m.check(dir)
	if !errors.Is(err, errUnrecorded) && (!force || !errors.Is(err, errIncompatible)) {
		return err
	}
	err = errors.Join(os.RemoveAll(dir), os.Mkdir(dir, 0o777))
	for name, text := range m.listings {
		err = errors.Join(err, os.WriteFile(filepath.Join(dir, name+suffix), []byte(text), 0o666))
	}
	return err
}
