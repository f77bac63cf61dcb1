package repository

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

const (
	module = "github.com/xensock/xensock"
	root   = "../.."
)

// A listed is one of this module's packages, as go list describes it.
type listed struct {
	ImportPath, Name, Dir                              string
	GoFiles, CgoFiles, TestGoFiles, XTestGoFiles, Deps []string
}

// shortPath leaves out this module's path. Its root package is "xensock".
func shortPath(path string) string {
	if path == module {
		return "xensock"
	}
	return strings.TrimPrefix(path, module+"/")
}

func (p listed) String() string { return shortPath(p.ImportPath) }

func (p listed) internal() bool { return strings.Contains(p.ImportPath, "/internal/") }

// allPackages leaves out the tests' own programs, which are below testdata.
var allPackages = sync.OnceValue(func() (all []listed) {
	cmd := exec.Command("go", "list", "-tags=libxensock,mpi,guests,spin,long,full", "-json=ImportPath,Name,Dir,GoFiles,CgoFiles,TestGoFiles,XTestGoFiles,Deps", "./...")
	cmd.Dir = root
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=1"), os.Stderr
	for list := json.NewDecoder(bytes.NewReader(Must(cmd.Output()))); list.More(); {
		var p listed
		if err := list.Decode(&p); err != nil {
			panic(err)
		}
		all = append(all, p)
	}
	return all
})

// A package that is not named here is held to the layer of each one that imports it.
var layers = [][]string{
	{"ringbuf", "grant", "modex", "vmtest"},
	{"internal/link"},
	{"btl", "xensock"},
	{"xensock/bridge"},
}

func TestImportsPointDown(t *testing.T) {
	t.Parallel()
	layerOf := func(name string) int {
		return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, name) })
	}
	unseen := slices.Concat(layers...)
	for _, p := range allPackages() {
		own := layerOf(p.String())
		if own < 0 {
			continue
		}
		unseen = slices.DeleteFunc(unseen, func(name string) bool { return name == p.String() })
		for _, dep := range p.Deps {
			if name := shortPath(dep); layerOf(name) >= own || name == "vmtest" {
				t.Errorf("%v depends on %s, which is not below it", p, name)
			}
		}
	}
	if len(unseen) > 0 {
		t.Error("the layers name packages that are gone:", unseen)
	}
}

func TestOnlyTheBridgeUsesCgo(t *testing.T) {
	t.Parallel()
	var users []string
	for _, p := range allPackages() {
		if len(p.CgoFiles) > 0 {
			users = append(users, p.String())
		}
	}
	if !slices.Equal(users, []string{"xensock/bridge"}) {
		t.Error("these use cgo:", users)
	}
}

func TestOnlyXsctlReachesLibvirtAndEBPF(t *testing.T) {
	t.Parallel()
	for _, library := range []string{"github.com/digitalocean/go-libvirt", "libvirt.org/go/libvirtxml", "github.com/cilium/ebpf"} {
		var users []string
		for _, p := range allPackages() {
			reaches := slices.ContainsFunc(p.Deps, func(dep string) bool { return strings.HasPrefix(dep, library) })
			if reaches && (p.Name == "main" || !p.internal()) {
				users = append(users, p.String())
			}
		}
		if !slices.Equal(users, []string{"cmd/xsctl"}) {
			t.Errorf("these reach %s: %v", library, users)
		}
	}
}

// Files that use cgo are exempt, as they cannot do without it.
func TestUnsafeStaysInFilesThatSaySo(t *testing.T) {
	t.Parallel()
	for _, p := range allPackages() {
		for _, name := range p.GoFiles {
			file := Must(parser.ParseFile(token.NewFileSet(), filepath.Join(p.Dir, name), nil, parser.ImportsOnly))
			uses := slices.ContainsFunc(file.Imports, func(i *ast.ImportSpec) bool { return i.Path.Value == `"unsafe"` })
			if uses && !strings.Contains(name, "_unsafe") {
				t.Errorf("%s of %v imports unsafe: move that part to a file named *_unsafe.go", name, p)
			}
		}
	}
}
