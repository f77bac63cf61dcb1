// Package virt manages regions on a libvirt host. It gives QEMU domains a region and takes it
// away again, drains and migrates them, and frees the pages of those that have stopped.
// "Domain" here always means libvirt's, and a group is the set of domains that share one
// region.
//
// It trusts libvirt and its own state directory. It does not trust what guests write into a
// region, nor other users' files in /dev/shm.
package virt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/digitalocean/go-libvirt"
	"github.com/digitalocean/go-libvirt/socket/dialers"
	"libvirt.org/go/libvirtxml"

	"github.com/xensock/xensock/internal/base/advice"
	"github.com/xensock/xensock/internal/base/syncx"
)

const openTimeout = 30 * time.Second

// An Address says where a libvirt daemon on this machine listens.
type Address struct {
	uri     libvirt.ConnectURI
	sockets []string // to try in order
}

// ParseURI accepts the URIs of QEMU daemons on this machine.
func ParseURI(text string) (Address, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err == nil && u.Host != "" && u.Path != "": // without a path, a slash is missing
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
	system bool
	qemus  map[string]QEMUInfo // by path, once they have been probed
	// capabilities asks libvirt once for each connection.
	capabilities func() (libvirtxml.CapsHost, error)
	// Close ends the connection, and makes the calls that are under way fail.
	Close func()
}

// Connect connects to a daemon that is running, and never starts one. The connection is
// closed when ctx ends.
func (a Address) Connect(ctx context.Context) (*Host, error) {
	conn, err := a.dial()
	if err != nil {
		return nil, err
	}
	h := &Host{
		rpc:    libvirt.NewWithDialer(dialers.NewAlreadyConnected(conn)),
		system: a.System(),
		qemus:  map[string]QEMUInfo{},
		Close:  syncx.CloseOnDone(ctx, conn),
	}
	h.capabilities = sync.OnceValues(h.readCapabilities)
	defer time.AfterFunc(openTimeout, h.Close).Stop()
	if err := h.rpc.ConnectToURI(a.uri); err != nil {
		h.Close()
		return nil, fmt.Errorf("libvirt did not open %s: %w (see its log)", a.uri, err)
	}
	return h, nil
}

func (a Address) dial() (net.Conn, error) {
	var failure error
	for _, socket := range a.sockets {
		conn, err := net.Dial("unix", socket)
		if err == nil {
			return conn, nil
		}
		// The error from a socket that exists is the more useful one.
		if failure == nil || errors.Is(failure, fs.ErrNotExist) {
			failure = err
		}
	}
	return nil, a.explainDial(failure)
}

func (a Address) explainDial(err error) error {
	err = advice.For(fmt.Errorf("cannot reach libvirt: %w", err), "use sudo, or join the group that owns the socket", fs.ErrPermission)
	start := fmt.Sprintf("start libvirtd or virtqemud, or name its socket with --connect '%s?socket=PATH'", a.uri)
	return advice.For(err, start, fs.ErrNotExist, syscall.ENOTDIR, syscall.ECONNREFUSED)
}

// Options are common to the commands that change domains.
type Options struct {
	Store    Store
	Group    string
	DryRun   bool
	NextBoot bool          // leave running guests alone
	Timeout  time.Duration // for a guest to let go of a region or a device
}
