package doctor

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xensock/xensock/internal/base/typed"
)

// A listing is the output of ompi_info --parsable.
type listing string

// has reports whether Open MPI has loaded the component.
func (l listing) has(framework, component string) bool {
	return strings.Contains(string(l), "mca:"+framework+":"+component+":version:")
}

// value returns the rest of the line that has this key, or "".
func (l listing) value(key string) string {
	_, rest, _ := strings.Cut(string(l), key+":")
	value, _, _ := strings.Cut(rest, "\n")
	return strings.Trim(value, `" `)
}

// choice returns the parameter that selects among a framework's components.
func (l listing) choice(framework string) choice {
	key := "mca:" + framework + ":base:param:" + framework
	return choice{framework, l.value(key + ":value"), l.value(key + ":source")}
}

// offers reports whether a job that sets no parameter may take the component.
func (l listing) offers(framework, component string) bool {
	return l.has(framework, component) && l.choice(framework).allows(component)
}

// A choice is a list of components, or ^ and a list of those to leave out.
type choice struct{ framework, value, source string }

func (c choice) allows(component string) bool {
	list, excludes := strings.CutPrefix(c.value, "^")
	names := typed.List(list)
	return len(names) == 0 || slices.Contains(names, component) != excludes
}

func (c choice) String() string {
	return fmt.Sprintf("%s = %s, from the %s,", c.framework, c.value, c.source)
}

// selection checks that Open MPI's settings let a job use the BTL. Only the PML ob1 uses BTLs.
// A job that names xensock gets ob1, unless the user has chosen another.
func (e checker) selection(l listing) {
	const (
		name       = "selection"
		nameIt     = "run jobs with --mca pml ob1 --mca btl xensock,self, or "
		systemFile = "/openmpi-mca-params.conf"
	)
	pml, btl := l.choice("pml"), l.choice("btl")
	var rivals []string
	if l.offers("pml", "ucx") {
		rivals = append(rivals, "ucx")
	}
	// Of cm's transports, only libfabric starts without special hardware.
	if l.offers("pml", "cm") && l.offers("mtl", "ofi") {
		rivals = append(rivals, "cm")
	}
	switch {
	case !pml.allows("ob1") && !strings.Contains(pml.source, systemFile):
		e.add(Broken, name, fmt.Sprint(pml, " leaves ob1 out, so MPI jobs bypass xensock"), "set pml to ob1 there")
	case !pml.allows("ob1"):
		e.add(Warning, name, fmt.Sprint(pml, " leaves ob1 out, so MPI jobs that do not name xensock bypass it"), nameIt+"set pml to ob1 there")
	case !btl.allows("xensock"):
		e.add(Warning, name, fmt.Sprint(btl, " leaves xensock out"), nameIt+"let that setting allow xensock")
	case len(rivals) > 0:
		e.add(Warning, name, fmt.Sprintf("Open MPI may prefer %s to ob1, and then jobs that do not name xensock bypass it", strings.Join(rivals, " or ")),
			nameIt+"set pml = ob1 in openmpi-mca-params.conf")
	default:
		e.ok(name, "Open MPI's settings allow xensock, and neither UCX nor libfabric can take the place of ob1")
	}
}
