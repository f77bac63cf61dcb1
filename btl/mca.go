package btl

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// MCA holds settings by their full names: btl, and those that start with Prefix.
// A *MCA is a flag.Value that takes name=value.
type MCA map[string]string

// Set adds one name=value.
func (m *MCA) Set(pair string) error {
	name, value, ok := strings.Cut(pair, "=")
	if !ok {
		return fmt.Errorf("%q has no value: write name=value, as in btl=xensock,self", pair)
	}
	if *m == nil {
		*m = MCA{}
	}
	(*m)[name] = value
	return nil
}

// String lists the settings, without the key.
func (m MCA) String() string {
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(m)) {
		if name != Prefix+keyName {
			pairs = append(pairs, name+"="+m[name])
		}
	}
	return strings.Join(pairs, " ")
}

// Cut adds each "--mca name value" of a command line, which flag packages cannot
// parse, and returns the other arguments. It also takes -mca, and "--mca
// name=value", and stops at "--".
func (m *MCA) Cut(args []string) (rest []string, err error) {
	for len(args) > 0 && args[0] != "--" {
		switch {
		case args[0] != "--mca" && args[0] != "-mca":
			rest, args = append(rest, args[0]), args[1:]
		case len(args) > 1 && strings.Contains(args[1], "="):
			_, args = m.Set(args[1]), args[2:]
		case len(args) > 2:
			_, args = m.Set(args[1]+"="+args[2]), args[3:]
		default:
			return nil, fmt.Errorf("%s takes a name and a value, as in --mca btl xensock,self", args[0])
		}
	}
	return append(rest, args...), nil
}

// The parameters that only Join has.
const (
	rendezvousName = "rendezvous"
	keyName        = "key"
)

// options are all that Join is told.
type options struct {
	Settings
	selection       selection
	rendezvous, key string
}

// options reads cfg, over the environment.
func (cfg Config) options(environ []string) (o options, err error) {
	all := map[string]string{}
	ours := func(name string) bool {
		return name == "btl" || strings.HasPrefix(name, Prefix) || slices.Contains(tcpNames, name)
	}
	for _, pair := range environ {
		variable, value, _ := strings.Cut(pair, "=")
		if name, ok := strings.CutPrefix(variable, "OMPI_MCA_"); ok && ours(name) {
			all[name] = value
		}
	}
	for name, value := range cfg.MCA {
		if !ours(name) {
			return o, fmt.Errorf("%s: no such parameter; there are btl, and those that start with %s", name, Prefix)
		}
		all[name] = value
	}
	values := map[string]string{}
	for name, value := range all {
		if name != "btl" {
			values[strings.TrimPrefix(name, Prefix)] = value
		}
	}
	o.rendezvous, o.key = cmp.Or(cfg.Rendezvous, strings.TrimSpace(values[rendezvousName])), cmp.Or(cfg.Key, values[keyName])
	if o.Settings, err = parseSettings(values, rendezvousName, keyName); err != nil {
		return o, err
	}
	if o.selection, err = parseSelection(all["btl"]); err != nil {
		return o, err
	}
	if !slices.Contains(o.selection, ModuleXensock) {
		o.backends = nil
		if o.requireShm {
			return o, fmt.Errorf("%srequire_shm is set, but btl leaves out xensock: change one", Prefix)
		}
	}
	return o, nil
}
