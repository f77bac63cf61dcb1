// Package cheader writes C declarations for Go constants and structs, so that a
// layout that both languages use is defined once. A test keeps each header
// current; "make generate" rewrites them.
package cheader

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"strings"
	"testing"
)

// A Header collects declarations.
type Header struct {
	body strings.Builder
}

// Include adds an #include.
func (h *Header) Include(path string) { fmt.Fprintf(&h.body, "#include %q\n", path) }

// Const adds XS_NAME.
func (h *Header) Const(name string, value uint64) {
	fmt.Fprintf(&h.body, "#define XS_%s UINT64_C(%#x)\n", name, value)
}

// List adds XS_NAME, which stands for items with commas between them.
func (h *Header) List(name string, items []string) {
	fmt.Fprintf(&h.body, "#define XS_%s \\\n    %s\n", name, strings.Join(items, ", \\\n    "))
}

// Struct adds struct xs_name, with assertions that C lays it out as Go does.
// The structs that it contains must have been added before.
func (h *Header) Struct(t reflect.Type) {
	name := cType(t)
	var checks strings.Builder
	fmt.Fprintf(&h.body, "\n%s {\n", name)
	for field := range t.Fields() {
		fmt.Fprintf(&h.body, "    %s %s;\n", cType(field.Type), snake(field.Name))
		fmt.Fprintf(&checks, "_Static_assert(offsetof(%s, %s) == %d, \"as in Go\");\n", name, snake(field.Name), field.Offset)
	}
	fmt.Fprintf(&h.body, "};\n%s_Static_assert(sizeof(%s) == %d, \"as in Go\");\n", &checks, name, t.Size())
}

// Check fails the test unless the file at path holds the header.
func (h *Header) Check(t testing.TB, path string) {
	t.Helper()
	want := "/* Code generated from Go by \"make generate\". DO NOT EDIT. */\n#pragma once\n\n" +
		"#include <stddef.h>\n#include <stdint.h>\n\n" + h.body.String()
	if os.Getenv("XENSOCK_GENERATE") != "" {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Fatalf("%s does not match the Go definitions (%v): run \"make generate\"", path, err)
	}
}

func cType(t reflect.Type) string {
	switch t.Kind() {
	case reflect.UnsafePointer:
		return "void *"
	case reflect.Pointer:
		return cType(t.Elem()) + " *"
	case reflect.Int:
		return "int64_t"
	case reflect.Uint32, reflect.Uint64:
		return t.Kind().String() + "_t"
	case reflect.Struct:
		if t.PkgPath() == "sync/atomic" {
			return strings.ToLower(t.Name()) + "_t"
		}
		return "struct xs_" + snake(t.Name())
	}
	panic("cheader: no C type for " + t.String())
}

var wordStart = regexp.MustCompile(`([a-z])([A-Z])`)

func snake(name string) string { return strings.ToLower(wordStart.ReplaceAllString(name, "${1}_$2")) }
