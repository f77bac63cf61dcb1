package kernel

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xensock/xensock/vmtest/internal/tool"
)

var (
	xz = tool.Tool{Name: "xz", Package: "xz-utils"}

	decompressors = map[string]tool.Tool{
		".xz":  xz,
		".gz":  {Name: "gzip", Package: "gzip"},
		".zst": {Name: "zstd", Package: "zstd"},
	}
)

// Module is a loadable module, decompressed.
type Module struct {
	Name string
	Data []byte
}

// Load reads the named modules and those that they need, in an order in which
// they can be inserted. It leaves out any that are built in.
func (k Kernel) Load(ctx context.Context, names ...string) ([]Module, error) {
	files, err := k.resolve(names)
	if err != nil {
		return nil, err
	}
	modules := make([]Module, len(files))
	for i, file := range files {
		path := filepath.Join(k.Modules, file)
		var data []byte
		if t, compressed := decompressors[filepath.Ext(file)]; compressed {
			data, err = t.Output(ctx, "", nil, "-dc", path)
		} else {
			data, err = os.ReadFile(path)
		}
		if err != nil {
			return nil, err
		}
		modules[i] = Module{Name: moduleName(file), Data: data}
	}
	return modules, nil
}

func (k Kernel) resolve(names []string) ([]string, error) {
	deps, err := os.ReadFile(filepath.Join(k.Modules, "modules.dep"))
	if err != nil {
		return nil, err
	}
	builtin, err := os.ReadFile(filepath.Join(k.Modules, "modules.builtin"))
	if err != nil {
		return nil, err
	}
	needs := make(map[string][]string)
	for file := range strings.FieldsSeq(string(builtin)) {
		needs[moduleName(file)] = nil
	}
	// A line is a module and then all that it needs, to be loaded last to first.
	for line := range strings.Lines(string(deps)) {
		if file, rest, ok := strings.Cut(line, ":"); ok {
			needs[moduleName(file)] = append([]string{file}, strings.Fields(rest)...)
		}
	}

	var order []string
	for _, name := range names {
		files, known := needs[name]
		if !known {
			return nil, fmt.Errorf("guests need the kernel module %s, which %s lacks (set XSVM_KERNEL to a kernel that has it)", name, k.Modules)
		}
		for _, file := range slices.Backward(files) {
			if !slices.Contains(order, file) {
				order = append(order, file)
			}
		}
	}
	return order, nil
}

func moduleName(file string) string {
	name, _, _ := strings.Cut(filepath.Base(file), ".")
	return strings.ReplaceAll(name, "-", "_")
}
