package btl

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/xensock/xensock/internal/base/typed"
	"github.com/xensock/xensock/internal/rank/keyfile"
	"github.com/xensock/xensock/internal/rank/params"
	"github.com/xensock/xensock/internal/rank/rendezvous"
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
		if name != Prefix+params.Key {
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
			rest = append(rest, args[0])
			args = args[1:]
		case len(args) > 1 && strings.Contains(args[1], "="):
			_ = m.Set(args[1])
			args = args[2:]
		case len(args) > 2:
			_ = m.Set(args[1] + "=" + args[2])
			args = args[3:]
		default:
			return nil, fmt.Errorf("%s takes a name and a value, as in --mca btl xensock,self", args[0])
		}
	}
	return append(rest, args...), nil
}

// options are all that Join is told.
type options struct {
	rendezvous.Config
	selection selection
}

// options reads cfg, over the environment. It leaves Job for the caller to fill in.
func (cfg Config) options(environ []string) (o options, err error) {
	values := map[string]string{}
	var modules string
	add := func(name, value string) (known bool) {
		switch {
		case name == "btl":
			modules = value
		case strings.HasPrefix(name, Prefix) || slices.Contains(params.TCPNames, name):
			values[strings.TrimPrefix(name, Prefix)] = value
		default:
			return false
		}
		return true
	}
	for _, pair := range environ {
		variable, value, _ := strings.Cut(pair, "=")
		if name, ok := strings.CutPrefix(variable, "OMPI_MCA_"); ok {
			add(name, value)
		}
	}
	for name, value := range cfg.MCA {
		if !add(name, value) {
			return o, fmt.Errorf("%s: no such parameter; there are btl, and those that start with %s", name, Prefix)
		}
	}
	o.Address = cmp.Or(cfg.Rendezvous, typed.Unquote(values[params.Rendezvous]))
	o.Key = cmp.Or(cfg.Key, string(keyfile.Secret([]byte(values[params.Key]))))
	o.Listener = cfg.Listener
	o.Settings, err = params.Parse(values, params.Rendezvous, params.Key)
	if err != nil {
		return o, err
	}
	o.selection, err = parseSelection(modules)
	if err != nil {
		return o, err
	}
	if !slices.Contains(o.selection, ModuleXensock) {
		o.Backends = nil
		if o.RequireShm {
			return o, fmt.Errorf("%srequire_shm is set, but btl leaves out xensock: change one", Prefix)
		}
	}
	return o, nil
}
