// Package virttest runs a real libvirtd for a test: an unprivileged one, in
// directories of its own, with no driver but QEMU's and so no network.
package virttest

import (
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/digitalocean/go-libvirt"

	"github.com/xensock/xensock/internal/testkit"
)

// A Daemon is a libvirtd, and a connection to it while it runs.
type Daemon struct {
	*libvirt.Libvirt
	Dir, URI string

	t       *testing.T
	process *exec.Cmd
}

// Start runs a daemon until the test ends, and then destroys its domains.
func Start(t *testing.T) *Daemon {
	// The paths of sockets must be short, and t.TempDir's is not.
	dir := testkit.Must(os.MkdirTemp("", "xsvirt"))
	d := &Daemon{Dir: dir, URI: "qemu+unix:///session?socket=" + dir + "/libvirt/libvirt-sock", t: t}
	t.Cleanup(func() { os.RemoveAll(dir) })
	drivers := testkit.Must(filepath.Glob("/usr/lib/*/libvirt/connection-driver/libvirt_driver_qemu.so"))
	if len(drivers) == 0 {
		t.Fatal("libvirtd is not installed (run scripts/install-deps)")
	}
	testkit.Check(t, os.MkdirAll(dir+"/config/libvirt", 0o700),
		os.WriteFile(dir+"/config/libvirt/qemu.conf", []byte("security_driver=\"none\"\nstdio_handler=\"file\"\n"), 0o600),
		os.Symlink(drivers[0], filepath.Join(dir, filepath.Base(drivers[0]))))
	t.Cleanup(func() {
		if d.process == nil {
			d.Resume()
		}
		defer d.Kill()
		if d.Libvirt != nil {
			d.DestroyAll()
		}
	})
	d.Resume()
	return d
}

// Resume starts the daemon again after Kill.
func (d *Daemon) Resume() {
	log := testkit.Must(os.Create(d.Dir + "/log"))
	defer log.Close()
	cmd := exec.Command("/usr/sbin/libvirtd")
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + d.Dir, "LIBVIRT_DRIVER_DIR=" + d.Dir,
		"XDG_RUNTIME_DIR=" + d.Dir, "XDG_CONFIG_HOME=" + d.Dir + "/config", "XDG_CACHE_HOME=" + d.Dir + "/cache",
		"DBUS_SYSTEM_BUS_ADDRESS=unix:path=" + d.Dir + "/no-bus", "DBUS_SESSION_BUS_ADDRESS=unix:path=" + d.Dir + "/no-bus",
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if os.Geteuid() == 0 {
		// A libvirtd that knows itself as root takes the machine's directories.
		user := []syscall.SysProcIDMap{{ContainerID: 65534, HostID: 0, Size: 1}}
		cmd.SysProcAttr.Cloneflags, cmd.SysProcAttr.UidMappings, cmd.SysProcAttr.GidMappings = syscall.CLONE_NEWUSER, user, user
	}
	testkit.Check(d.t, cmd.Start())
	d.process = cmd
	testkit.Eventually(d.t, "libvirtd answers", func() bool {
		var err error
		d.Libvirt, err = libvirt.ConnectToURI(testkit.Must(url.Parse(d.URI)))
		return err == nil
	})
}

// Kill ends the daemon, and leaves its domains running.
func (d *Daemon) Kill() {
	_ = d.process.Process.Kill() // fails only if it is gone already
	_ = d.process.Wait()
	if d.process = nil; d.t.Failed() {
		d.t.Logf("libvirtd's log:\n%s", testkit.Must(os.ReadFile(d.Dir+"/log")))
	}
}

// FillBus leaves a running domain with no PCI slot to spare.
func (d *Daemon) FillBus(domain libvirt.Domain) {
	const filler = `<controller type="scsi" model="virtio-scsi"/>`
	for d.DomainAttachDeviceFlags(domain, filler, uint32(libvirt.DomainDeviceModifyLive)) == nil {
	}
}

// DestroyAll leaves the daemon with no domain.
func (d *Daemon) DestroyAll() {
	domains, _, err := d.ConnectListAllDomains(1, 0)
	testkit.Check(d.t, err)
	for _, domain := range domains {
		// One fails for a domain that is off, and the other for a transient one.
		_ = d.DomainDestroy(domain)
		_ = d.DomainUndefineFlags(domain, libvirt.DomainUndefineManagedSave)
	}
}
