package main

import (
	"errors"
	"go/doc"
	"go/types"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"

	. "github.com/xensock/xensock/internal/testkit"
)

const root = "../.."

func TestThePublicAPIIsTheBaseline(t *testing.T) {
	t.Parallel()
	m := Must(load(root, public...))
	Check(t, m.check(filepath.Join(root, baselineDir)))
	for _, p := range Must(packages.Load(&packages.Config{Dir: root, Mode: packages.NeedName}, "./...")) {
		private := p.Name == "main" || strings.Contains(p.PkgPath, "/internal/")
		if !private && !slices.Contains(slices.Collect(maps.Values(m.paths)), p.PkgPath) {
			t.Errorf("other modules can import %s: list it as public, or make it internal", p.PkgPath)
		}
	}
}

// go doc does not look behind an alias, so its comment must list what is there.
func TestGrantDocumentsTheMembersOfItsAliases(t *testing.T) {
	t.Parallel()
	p := Must(packages.Load(&packages.Config{Dir: root, Mode: packages.NeedName | packages.NeedTypes | packages.NeedSyntax}, "./grant"))[0]
	for _, documented := range Must(doc.NewFromFiles(p.Fset, p.Syntax, p.PkgPath)).Types {
		typ := p.Types.Scope().Lookup(documented.Name).Type()
		var members []types.Object
		for m := range types.NewMethodSet(typ).Methods() {
			members = append(members, m.Obj())
		}
		if s, ok := typ.Underlying().(*types.Struct); ok {
			for f := range s.Fields() {
				members = append(members, f)
			}
		}
		for _, m := range members {
			if m.Exported() && !regexp.MustCompile(`\b`+m.Name()+`\b`).MatchString(documented.Doc) {
				t.Errorf("the comment of grant.%s lacks %s", documented.Name, m.Name())
			}
		}
	}
}

func TestAChangeBehindAnAliasIsCaught(t *testing.T) {
	t.Parallel()
	loadWith := func(field string) *module {
		dir := t.TempDir()
		Check(t, os.MkdirAll(filepath.Join(dir, "internal/part"), 0o700))
		for name, text := range map[string]string{
			"go.mod":                "module sample\ngo 1.26\n",
			"sample.go":             "package sample\nimport \"sample/internal/part\"\ntype Box = part.Crate\n",
			"internal/part/part.go": "package part\ntype Crate struct{ " + field + " }\n",
		} {
			Check(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
		}
		return Must(load(dir, "."))
	}
	baseline, original := t.TempDir(), loadWith("Next *Crate")
	Check(t, original.record(baseline, false), original.check(baseline))
	if err := loadWith("Next **Crate").check(baseline); !errors.Is(err, errIncompatible) || !strings.Contains(err.Error(), "Box.Next: changed from *Box") {
		t.Error(err)
	}
}

const sample = `package sample

const Limit = 3

type Door interface{ Open() error }

type inner struct{ Depth int }

func (inner) Dig() {}

type Box struct {
	Size int
	inner
	secret int
}

func (*Box) Close() error { return nil }
func Dial(address string) {}
`

func loadSample(t *testing.T, source string) *module {
	dir := t.TempDir()
	Check(t, os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module sample\ngo 1.26\n"), 0o600), os.WriteFile(filepath.Join(dir, "sample.go"), []byte(source), 0o600))
	return Must(load(dir, "."))
}

func TestChangesAreCaught(t *testing.T) {
	t.Parallel()
	original := loadSample(t, sample)
	for _, c := range []struct {
		from, to string
		want     error
		words    string
	}{
		{"func Dial(address string) {}", "", errIncompatible, "sample.Dial: removed"},
		{"address string", "address string, port int", errIncompatible, "sample.Dial: changed from func(string) to func(string, int)"},
		{"Size int", "Size int64", errIncompatible, "Box.Size: changed"},
		{"Limit = 3", "Limit = 4", errIncompatible, "Limit: value changed"},
		{"Open() error", "Open() error; Shut()", errIncompatible, "Door.Shut: added"},
		{"func (inner) Dig() {}", "", errIncompatible, "Dig: removed"},
		{"Depth int", "", errIncompatible, "Box.Depth: removed"},
		{"secret int", "secret []int", errIncompatible, "comparable"},
		{"func Dial", "func Listen() {}\nfunc Dial", errUnrecorded, "sample.Listen: added"},
		{"secret int", "secret, other string", nil, ""},
	} {
		baseline, changed := t.TempDir(), loadSample(t, strings.Replace(sample, c.from, c.to, 1))
		Check(t, original.record(baseline, false))
		if err := changed.check(baseline); !errors.Is(err, c.want) || err != nil && !strings.Contains(err.Error(), c.words) {
			t.Errorf("%q to %q: %v", c.from, c.to, err)
		}
		if errors.Is(c.want, errIncompatible) {
			if err := changed.record(baseline, false); !errors.Is(err, errIncompatible) || original.check(baseline) != nil {
				t.Errorf("%q to %q was recorded without force: %v", c.from, c.to, err)
			}
		}
		Check(t, changed.record(baseline, errors.Is(c.want, errIncompatible)), changed.check(baseline))
	}
}
