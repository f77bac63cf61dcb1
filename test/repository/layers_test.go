package repository

import (
	"bytes"
	"encoding/json"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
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

// shortPath leaves out this module's path. Its root package is ".".
func shortPath(path string) string {
	if path == module {
		return "."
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

var (
	packageCell = regexp.MustCompile("(?m)^\\| (`[^|]*)")
	packageName = regexp.MustCompile("`([^`]*[^`/])`")
)

// layers returns the Go packages that the tables in the manual name, from the top down.
func layers() (names []string) {
	page := string(Must(os.ReadFile(filepath.Join(root, "docs/architecture.md"))))
	_, page, _ = strings.Cut(page, "\n## Packages\n")
	page, _, _ = strings.Cut(page, "\n## ")
	for _, cell := range packageCell.FindAllStringSubmatch(page, -1) {
		for span := range strings.SplitSeq(cell[1], ",") {
			if name := packageName.FindStringSubmatch(span); name != nil {
				names = append(names, name[1])
			}
		}
	}
	return names
}

func TestImportsPointDown(t *testing.T) {
	t.Parallel()
	order := layers()
	unseen := slices.Clone(order)
	for _, p := range allPackages() {
		if strings.HasPrefix(p.String(), "internal/testkit") {
			continue
		}
		own := slices.Index(order, p.String())
		if own < 0 {
			t.Errorf("docs/architecture.md does not say what %v is for", p)
		}
		unseen = slices.DeleteFunc(unseen, func(name string) bool { return name == p.String() })
		for _, dep := range p.Deps {
			if strings.HasPrefix(dep, module) && slices.Index(order, shortPath(dep)) <= own {
				t.Errorf("%v depends on %s, which is not below it in docs/architecture.md", p, shortPath(dep))
			}
		}
	}
	if len(unseen) > 0 {
		t.Error("docs/architecture.md names packages that are gone:", unseen)
	}
}

func TestImportersCanInstallTheModule(t *testing.T) {
	t.Parallel()
	goMod := string(Must(os.ReadFile(filepath.Join(root, "go.mod"))))
	for _, unwanted := range []string{"replace", "golang.org/x/tools", "golang.org/x/exp"} {
		if strings.Contains(goMod, unwanted) {
			t.Errorf("go.mod has %q, which belongs in test/go.mod", unwanted)
		}
	}
}

// The header of an if may declare a variable or set the error that it tests. Any other
// step is easily missed there.
func TestNoStepHidesInAnIf(t *testing.T) {
	t.Parallel()
	for _, p := range allPackages() {
		for _, name := range slices.Concat(p.GoFiles, p.CgoFiles) {
			positions := token.NewFileSet()
			for node := range ast.Preorder(Must(parser.ParseFile(positions, filepath.Join(p.Dir, name), nil, 0))) {
				if s, ok := node.(*ast.IfStmt); ok && s.Init != nil && !declaresOrSetsErr(s.Init) {
					t.Errorf("%v: give the step before the semicolon a line of its own", positions.Position(s.Pos()))
				}
			}
		}
	}
}

func declaresOrSetsErr(s ast.Stmt) bool {
	assign, ok := s.(*ast.AssignStmt)
	return ok && (assign.Tok == token.DEFINE || types.ExprString(assign.Lhs[len(assign.Lhs)-1]) == "err")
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
