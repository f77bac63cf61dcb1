// Package virttest runs a real libvirtd for a test: an unprivileged one, in
// directories of its own, with no driver but QEMU's and so no network.
package virttest

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/digitalocean/go-libvirt"

	"github.com/xensock/xensock/internal/sys/machine"
	"github.com/xensock/xensock/internal/testkit"
)

// A Daemon is a libvirtd, and a connection to it while it runs.
type Daemon struct {
	*libvirt.Libvirt
	Dir, URI string

	t       *testing.T
	process *exec.Cmd
	shm     string // the directory that it sees as /dev/shm, if not the machine's
}

// Start runs a daemon until the test ends, and then destroys its domains.
func Start(t *testing.T) *Daemon { return start(t, false) }

// StartHost is Start for a daemon that stands for a host of its own: it, its
// QEMUs and its xsctl have a /dev/shm that no other sees.
func StartHost(t *testing.T) *Daemon { return start(t, true) }

func start(t *testing.T, apart bool) *Daemon {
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
	if apart {
		// libvirt refuses to migrate to a host with the same UUID.
		var uuid [16]byte
		rand.Read(uuid[:])
		d.shm = dir + "/shm"
		testkit.Check(t, os.Mkdir(d.shm, 0o700),
			os.WriteFile(dir+"/config/libvirt/libvirtd.conf", fmt.Appendf(nil, "host_uuid=%q\n", machine.FormatUUID(uuid)), 0o600))
	}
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

// Path returns the test's name for a file that the daemon has in /dev/shm.
func (d *Daemon) Path(path string) string {
	return filepath.Join(cmp.Or(d.shm, "/dev/shm"), filepath.Base(path))
}

// inside returns a command line that runs another with the daemon's /dev/shm.
func (d *Daemon) inside(args ...string) []string {
	if d.shm == "" {
		return args
	}
	return append([]string{"unshare", "--map-root-user", "--mount", "sh", "-c", `mount -n --bind "$0" /dev/shm && exec "$@"`, d.shm}, args...)
}

// MigrationURI is where its QEMUs can listen for a guest with no network.
func (d *Daemon) MigrationURI() string { return "unix://" + d.Dir + "/migration" }

// MigrateTo migrates a domain as virsh would, with no thought of its regions.
func (d *Daemon) MigrateTo(to *Daemon, domain libvirt.Domain) error {
	params := []libvirt.TypedParam{{Field: libvirt.MigrateParamURI, Value: *libvirt.NewTypedParamValueString(to.MigrationURI())}}
	return testkit.Second(d.DomainMigratePerform3Params(domain, libvirt.OptString{to.URI}, params, nil,
		libvirt.MigrateLive|libvirt.MigratePeer2peer|libvirt.MigratePersistDest|libvirt.MigrateUndefineSource))
}

// Resume starts the daemon again after Kill.
func (d *Daemon) Resume() {
	log := testkit.Must(os.Create(d.Dir + "/log"))
	defer log.Close()
	// A libvirtd that knows itself as root takes the machine's directories.
	args := []string{"/usr/sbin/libvirtd"}
	if os.Geteuid() == 0 || d.shm != "" {
		args = d.inside("unshare", "--map-user=65534", "--map-group=65534", args[0])
	}
	// libvirtd forgets what it knows of QEMU if the CPU's description has changed since
	// its last start. On Intel, that description includes the number of the core.
	var cores []string
	for _, cpu := range testkit.Must(machine.AllowedCPUs()) {
		cores = append(cores, strconv.Itoa(cpu))
	}
	cmd := exec.Command("taskset", append([]string{"--cpu-list", cores[0]}, args...)...)
	cmd.Stdout, cmd.Stderr = log, log
	cmd.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + d.Dir, "LIBVIRT_DRIVER_DIR=" + d.Dir,
		"XDG_RUNTIME_DIR=" + d.Dir, "XDG_CONFIG_HOME=" + d.Dir + "/config", "XDG_CACHE_HOME=" + d.Dir + "/cache",
		"DBUS_SYSTEM_BUS_ADDRESS=unix:path=" + d.Dir + "/no-bus", "DBUS_SESSION_BUS_ADDRESS=unix:path=" + d.Dir + "/no-bus",
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	testkit.Check(d.t, cmd.Start())
	d.process = cmd
	testkit.Eventually(d.t, "libvirtd answers", func() bool {
		var err error
		d.Libvirt, err = libvirt.ConnectToURI(testkit.Must(url.Parse(d.URI)))
		return err == nil
	})
	// This fails if one of its threads ends meanwhile.
	testkit.Eventually(d.t, "libvirtd may use every core", func() bool {
		return exec.Command("taskset", "--all-tasks", "--cpu-list", "--pid", strings.Join(cores, ","), strconv.Itoa(cmd.Process.Pid)).Run() == nil
	})
}

// Kill ends the daemon, and leaves its domains running.
func (d *Daemon) Kill() {
	_ = d.process.Process.Kill() // fails only if it is gone already
	_ = d.process.Wait()
	d.process = nil
	if d.t.Failed() {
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
