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
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/digitalocean/go-libvirt"

	"github.com/xensock/xensock/internal/base/advice"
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

func (a Address) dial() (*Host, error) {
	var failure error
	for _, socket := range a.sockets {
		conn, err := net.Dial("unix", socket)
		if err == nil {
			return &Host{rpc: libvirt.NewWithDialer(dialed{conn}), conn: conn, system: a.System()}, nil
		}
		// A socket that is there says more than one that is not.
		if failure == nil || errors.Is(failure, fs.ErrNotExist) {
			failure = err
		}
	}
	return nil, a.explainDial(failure)
}

func (a Address) explainDial(err error) error {
	err = fmt.Errorf("cannot reach libvirt: %w", err)
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w (use sudo, or join the group that owns the socket)", err)
	}
	start := fmt.Sprintf("start libvirtd or virtqemud, or name its socket with --connect '%s?socket=PATH'", a.uri)
	return advice.For(err, start, fs.ErrNotExist, syscall.ENOTDIR, syscall.ECONNREFUSED)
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

// Options are common to the commands that change domains.
type Options struct {
	Store    Store
	Group    string
	DryRun   bool
	NextBoot bool          // leave running guests alone
	Timeout  time.Duration // for a guest to let go of a region or a device
}
