// Package virt gives libvirt's QEMU domains a region, takes it away again, moves
// them between hosts, and frees the pages of those that have stopped. Only xsctl
// imports it.
//
// It trusts libvirt and its own state directory. It does not trust what guests
// write into a region, nor other users' files in /dev/shm.
package virt

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/digitalocean/go-libvirt"
	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/internal/machine"
)

const greetingTimeout = 30 * time.Second

// An Address says where a libvirt daemon on this machine listens.
type Address struct {
	uri     libvirt.ConnectURI
	sockets []string // to try in order
}

// ParseURI accepts the URIs of QEMU daemons on this machine.
func ParseURI(text string) (Address, error) {
	u, err := url.Parse(text)
	switch {
	case err == nil && u.Host != "":
		return Address{}, fmt.Errorf("%s names another machine, but a region is a file on the guests' host (run xsctl there)", text)
	case err != nil, u.Scheme != "qemu" && u.Scheme != "qemu+unix", u.Path != "/system" && u.Path != "/session":
		return Address{}, fmt.Errorf("%q is not a URI of libvirt's QEMU driver (use qemu:///system or qemu:///session, with ?socket=PATH if need be)", text)
	}
	a := Address{uri: libvirt.ConnectURI("qemu://" + u.Path)}
	dir := "/run"
	if !a.System() {
		cache, _ := os.UserCacheDir()
		dir = cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), cache)
	}
	a.sockets = []string{filepath.Join(dir, "libvirt/virtqemud-sock"), filepath.Join(dir, "libvirt/libvirt-sock")}
	if socket := u.Query().Get("socket"); socket != "" {
		a.sockets = []string{socket}
	}
	return a, nil
}

// System reports whether the daemon is the machine's, and not one user's.
func (a Address) System() bool { return a.uri == libvirt.QEMUSystem }

// A Host is a connection to libvirt.
type Host struct {
	rpc    *libvirt.Libvirt
	conn   net.Conn
	system bool
}

type dialed struct{ net.Conn }

func (d dialed) Dial() (net.Conn, error) { return d.Conn, nil }

// Connect never starts a daemon.
func (a Address) Connect() (*Host, error) {
	h, err := a.dial()
	if err != nil {
		return nil, err
	}
	return h, h.greet(a.uri)
}

func (a Address) dial() (_ *Host, err error) {
	for _, socket := range a.sockets {
		var conn net.Conn
		if conn, err = net.Dial("unix", socket); err == nil {
			return &Host{rpc: libvirt.NewWithDialer(dialed{conn}), conn: conn, system: a.System()}, nil
		}
	}
	return nil, fmt.Errorf("cannot reach libvirt: %w (start libvirtd or virtqemud, or name its socket with --connect '%s?socket=PATH')", err, a.uri)
}

func (h *Host) greet(uri libvirt.ConnectURI) error {
	defer time.AfterFunc(greetingTimeout, h.Close).Stop()
	if err := h.rpc.ConnectToURI(uri); err != nil {
		h.Close()
		return fmt.Errorf("libvirt did not open %s: %w (see its log)", uri, err)
	}
	return nil
}

// Close makes calls that are under way fail.
func (h *Host) Close() { h.conn.Close() }

// A domain has a live definition while it runs, and a saved one unless it is transient.
type domain struct {
	ref         libvirt.Domain
	live, saved *libvirtxml.Domain
	image       *libvirtxml.Domain // of a managed save, from which it will start
	savedXML    string             // as libvirt gave it, since parsing drops what is unknown
	paused      bool               // or otherwise active with its CPUs stopped
}

func (d *domain) uuid() string { return machine.FormatUUID(d.ref.UUID) }

func (d *domain) definitions() []*libvirtxml.Domain {
	return slices.DeleteFunc([]*libvirtxml.Domain{d.live, d.saved}, func(def *libvirtxml.Domain) bool { return def == nil })
}

var errNoDomain = errors.New("libvirt has no domain")

// lookUp takes names or UUIDs, and drops repeats.
func (h *Host) lookUp(names []string) ([]*domain, error) {
	var domains []*domain
	for _, name := range names {
		ref, err := h.rpc.DomainLookupByName(name)
		if uuid, bad := machine.ParseUUID(name); bad == nil && libvirt.IsNotFound(err) {
			ref, err = h.rpc.DomainLookupByUUID(uuid)
		}
		if libvirt.IsNotFound(err) {
			return nil, fmt.Errorf("%w %q (virsh list --all shows the names)", errNoDomain, name)
		} else if err != nil {
			return nil, fmt.Errorf("looking for %s: %w", name, err)
		}
		if slices.ContainsFunc(domains, func(d *domain) bool { return d.ref.UUID == ref.UUID }) {
			continue
		}
		d, err := h.describe(ref)
		if err != nil {
			return nil, fmt.Errorf("reading %s: %w", name, err)
		}
		domains = append(domains, d)
	}
	return domains, nil
}

func (h *Host) list() ([]libvirt.Domain, error) {
	refs, _, err := h.rpc.ConnectListAllDomains(1, 0)
	return refs, err
}

// Names returns those of all domains.
func (h *Host) Names() (names []string, err error) {
	refs, err := h.list()
	for _, ref := range refs {
		names = append(names, ref.Name)
	}
	return names, err
}

func (h *Host) describe(ref libvirt.Domain) (*domain, error) {
	state, _, err := h.state(ref)
	if err != nil {
		return nil, err
	}
	persistent, err := h.rpc.DomainIsPersistent(ref)
	if err != nil {
		return nil, err
	}
	d := &domain{ref: ref}
	if state != libvirt.DomainShutoff {
		d.paused = state != libvirt.DomainRunning && state != libvirt.DomainBlocked
		if d.live, _, err = h.definition(ref, 0); err != nil {
			return nil, err
		}
	}
	if d.image, err = h.managedSave(ref); err != nil {
		return nil, err
	}
	if persistent != 0 {
		d.saved, d.savedXML, err = h.definition(ref, libvirt.DomainXMLInactive|libvirt.DomainXMLSecure)
	}
	return d, err
}

func (h *Host) managedSave(ref libvirt.Domain) (*libvirtxml.Domain, error) {
	if saved, err := h.rpc.DomainHasManagedSaveImage(ref, 0); err != nil || saved == 0 {
		return nil, err
	}
	def, _, err := parseDomain(h.rpc.DomainManagedSaveGetXMLDesc(ref, 0))
	return def, err
}

func (h *Host) state(ref libvirt.Domain) (libvirt.DomainState, libvirt.DomainShutoffReason, error) {
	state, reason, err := h.rpc.DomainGetState(ref, 0)
	return libvirt.DomainState(state), libvirt.DomainShutoffReason(reason), err
}

func (h *Host) definition(ref libvirt.Domain, flags libvirt.DomainXMLFlags) (*libvirtxml.Domain, string, error) {
	return parseDomain(h.rpc.DomainGetXMLDesc(ref, flags))
}

func parseDomain(text string, err error) (*libvirtxml.Domain, string, error) {
	if err != nil {
		return nil, "", err
	}
	def := new(libvirtxml.Domain)
	if err := def.Unmarshal(text); err != nil {
		return nil, "", err
	}
	if def.Devices == nil {
		return nil, "", errors.New("its XML lists no devices")
	}
	return def, text, nil
}
