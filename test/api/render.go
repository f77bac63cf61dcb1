package main

import (
	"fmt"
	"go/format"
	"go/types"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// A listing is a package's exported declarations, as Go without bodies or comments.
type listing string

type renderer struct {
	pkg     *types.Package
	aliases aliases
	imports map[string]bool
	text    strings.Builder
}

// aliases has the public name of each internal type that has one, by the type's
// package path and name.
type aliases map[string]*types.TypeName

func (a aliases) add(public *types.Package) {
	for _, name := range public.Scope().Names() {
		alias, ok := public.Scope().Lookup(name).(*types.TypeName)
		if !ok || !alias.Exported() || !alias.IsAlias() {
			continue
		}
		if target := types.Unalias(alias.Type()).String(); strings.Contains(target, "/internal/") {
			a[target] = alias
		}
	}
}

func render(pkg *types.Package, aliases aliases) (listing, error) {
	r := &renderer{pkg: pkg, aliases: aliases, imports: map[string]bool{}}
	for _, name := range pkg.Scope().Names() {
		if object := pkg.Scope().Lookup(name); object.Exported() {
			r.declare(object)
		}
	}
	head := fmt.Sprintf("// Written by make api.\n\npackage %s\n\n", pkg.Name())
	for _, path := range slices.Sorted(maps.Keys(r.imports)) {
		head += fmt.Sprintf("import %q\n", path)
	}
	text, err := format.Source([]byte(head + r.text.String()))
	return listing(text), err
}

var qualifiedName = regexp.MustCompile(`<([^<>]+) (\w+)>\.(\w+)`)

// name writes a type as users do, so an internal one goes by its public alias.
func (r *renderer) name(t types.Type) string {
	marked := types.TypeString(t, func(p *types.Package) string { return "<" + p.Path() + " " + p.Name() + ">" })
	return qualifiedName.ReplaceAllStringFunc(marked, func(match string) string {
		parts := qualifiedName.FindStringSubmatch(match)
		path, pkg, name := parts[1], parts[2], parts[3]
		if alias := r.aliases[path+"."+name]; alias != nil {
			path, pkg, name = alias.Pkg().Path(), alias.Pkg().Name(), alias.Name()
		}
		if path == r.pkg.Path() {
			return name
		}
		r.imports[path] = true
		return pkg + "." + name
	})
}

func (r *renderer) line(format string, args ...any) { fmt.Fprintf(&r.text, format+"\n", args...) }

func (r *renderer) declare(object types.Object) {
	switch o := object.(type) {
	case *types.Const:
		typed := r.name(o.Type())
		if strings.HasPrefix(typed, "untyped ") {
			typed = ""
		}
		r.line("const %s %s = %s", o.Name(), typed, o.Val().ExactString())
	case *types.TypeName:
		r.declareType(o)
	case *types.Func:
		r.line("func %s%s", o.Name(), r.signature(o.Type()))
	default:
		r.line("var %s %s", o.Name(), r.name(o.Type()))
	}
}

func (r *renderer) signature(t types.Type) string { return strings.TrimPrefix(r.name(t), "func") }

// declareType writes even an alias out in full, so that a change behind it shows.
func (r *renderer) declareType(o *types.TypeName) {
	t := o.Type()
	switch shape := t.Underlying().(type) {
	case *types.Struct:
		r.line("\ntype %s struct {", o.Name())
		if hidden := r.fields(shape); hidden && types.Comparable(t) {
			r.line("_ int // unexported fields")
		} else if hidden {
			r.line("_ []int // unexported fields, which cannot be compared")
		}
		r.line("}")
	case *types.Interface:
		r.line("\ntype %s interface {", o.Name())
		for m := range shape.Methods() {
			if m.Exported() {
				r.line("%s%s", m.Name(), r.signature(m.Type()))
			} else {
				r.line("%s()", m.Name())
			}
		}
		r.line("}")
	default:
		r.line("\ntype %s %s", o.Name(), r.name(shape))
	}
	byValue := types.NewMethodSet(t)
	for m := range types.NewMethodSet(types.NewPointer(t)).Methods() {
		receiver := o.Name()
		if byValue.Lookup(m.Obj().Pkg(), m.Obj().Name()) == nil {
			receiver = "*" + receiver
		}
		if m.Obj().Exported() {
			r.line("func (%s) %s%s", receiver, m.Obj().Name(), r.signature(m.Type()))
		}
	}
	r.line("")
}

// fields lists those of an embedded, unexported struct as the outer one's. It
// reports whether it has left any out.
func (r *renderer) fields(s *types.Struct) (hidden bool) {
	for f := range s.Fields() {
		switch inner, isStruct := f.Type().Underlying().(*types.Struct); {
		case f.Exported() && f.Embedded():
			r.line("%s", r.name(f.Type()))
		case f.Exported():
			r.line("%s %s", f.Name(), r.name(f.Type()))
		case f.Embedded() && isStruct:
			r.fields(inner)
			fallthrough
		default:
			hidden = true
		}
	}
	return hidden
}
