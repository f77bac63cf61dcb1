//go:build full

package realhost

import (
	"bytes"
	"cmp"
	"context"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"text/template"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/xensock/xensock/internal/sys/tsc"
	. "github.com/xensock/xensock/internal/testkit"
)

var (
	hold = flag.Bool("hold", false, "after a failure, keep the host running until Ctrl-C")
	port = flag.Int("port", 0, "use the host that another run holds, whose ssh server has this port")
)

// plainDefinitions is the host's file that has the domains as they were first defined.
const plainDefinitions = "plain-definitions"

// kernelArgs suit a machine that is emulated on busy cores.
const kernelArgs = "root=/dev/vda rw console=ttyS0 quiet no_timer_check tsc=reliable nowatchdog rcupdate.rcu_cpu_stall_suppress=1 " +
	"mitigations=off cryptomgr.notests norandmaps"

// A guest is one of the host's domains.
type guest struct {
	machine
	// Number is also the host's CPU on which the guest runs. QEMU's emulator now and then
	// crashes a host that runs a guest on CPU 0: see guestCPUs in package vmtest.
	Number  int
	Machine string
}

func (g *guest) Name() string       { return g.name }
func (g *guest) KernelArgs() string { return kernelArgs }

// A host is an emulated AMD machine. It has no route out, and its disk is discarded after the test.
type host struct {
	machine
	q35, pc *guest
}

func (h *host) guests() []*guest { return []*guest{h.q35, h.pc} }

// openHost returns a host whose guests are running.
func openHost(t *testing.T) *host {
	images := buildImages(t)
	if *port != 0 {
		h := logInToHost(context.Background(), t, "host", images, &net.TCPAddr{IP: loopback, Port: *port})
		h.logInToGuests(t)
		return h
	}
	h := bootHost(t, "host", images, nil)
	h.createGuests(t)
	return h
}

// buildImages returns the directory that has a host's disk.
func buildImages(t *testing.T) string {
	build := exec.CommandContext(t.Context(), "testdata/build-images")
	build.Stderr = os.Stderr
	return strings.TrimSpace(string(Must(build.Output())))
}

// bootHost returns a host that has no domains yet. Its cable may be nil.
func bootHost(t *testing.T, name, images string, c *cable) *host {
	address := freeAddress()
	alive := startQEMU(t, name, images, address, c)
	return logInToHost(alive, t, name, images, address)
}

func logInToHost(alive context.Context, t *testing.T, name, images string, address *net.TCPAddr) *host {
	keyFile := filepath.Join(images, "key")
	key := Must(ssh.ParsePrivateKey(Must(os.ReadFile(keyFile))))
	dial := func(ctx context.Context) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", address.String())
	}
	h := &host{machine: machine{name: name, key: key, dial: dial, alive: alive}}
	h.q35, h.pc = h.newGuest(1, "q35"), h.newGuest(2, "pc")
	t.Logf("to log in: ssh -i %s -p %d -o NoHostAuthenticationForLocalhost=yes %s@%s", keyFile, address.Port, user, address.IP)
	t.Cleanup(func() {
		if t.Failed() {
			h.explainFailure(t)
		}
	})
	h.logIn(t)
	return h
}

var loopback = net.IPv4(127, 0, 0, 1)

func freeAddress() *net.TCPAddr {
	listener := Must(net.ListenTCP("tcp", &net.TCPAddr{IP: loopback}))
	defer listener.Close()
	return listener.Addr().(*net.TCPAddr)
}

// A cable is one host's end of a connection to another host.
type cable struct {
	socket *os.File
	mac    string
}

// startQEMU returns a context that ends with the process.
func startQEMU(t *testing.T, name, images string, sshAddress *net.TCPAddr, c *cable) context.Context {
	qemu := exec.Command("qemu-system-x86_64", "-nodefaults", "-no-user-config", "-display", "none", "-serial", "stdio",
		"-accel", "tcg,thread=multi", "-smp", "3", "-m", "4G",
		"-cpu", "qemu64,+ssse3,+sse4.1,+sse4.2,+popcnt,+rdrand,+svm,+npt,model-id=QEMU TCG CPU",
		"-kernel", "vmlinuz", "-initrd", "initrd.img",
		"-append", fmt.Sprintf("%s systemd.hostname=%s nohz_full=1-2 tsc_early_khz=%d", kernelArgs, name, tsc.KHz()),
		"-drive", "file=host.img,format=raw,if=virtio,snapshot=on",
		"-nic", fmt.Sprintf("user,model=virtio-net-pci,restrict=on,ipv6=off,hostfwd=tcp:%s-:22", sshAddress))
	if c != nil {
		qemu.ExtraFiles = []*os.File{c.socket}
		qemu.Args = append(qemu.Args, "-nic", "socket,model=virtio-net-pci,fd=3,mac="+c.mac)
	}
	var console bytes.Buffer
	qemu.Dir, qemu.Stdout, qemu.Stderr = images, &console, &console
	qemu.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	Check(t, qemu.Start())
	alive, gone := context.WithCancelCause(context.Background())
	go func() { gone(fmt.Errorf("the host's QEMU has ended: %w", qemu.Wait())) }()
	t.Cleanup(func() {
		_ = qemu.Process.Kill() // fails only if it has ended
		<-alive.Done()
		if t.Failed() {
			t.Logf("%s's console:\n%s", name, &console)
		}
	})
	return alive
}

func (h *host) newGuest(number int, machineType string) *guest {
	name := fmt.Sprint("vm", number)
	dial := func(ctx context.Context) (net.Conn, error) { return h.login.DialContext(ctx, "tcp", name+":22") }
	return &guest{machine: machine{name: name, key: h.key, dial: dial, alive: h.alive}, Number: number, Machine: machineType}
}

// explainFailure logs what an administrator would look at.
func (h *host) explainFailure(t *testing.T) {
	if h.login != nil {
		ctx, cancel := context.WithTimeout(h.alive, time.Minute)
		defer cancel()
		logs, err := h.exec(ctx, `sudo sh -c 'journalctl -b -n 20 -p warning -t libvirtd -t xsctl -t systemd -t kernel; journalctl -n 20 -g DENIED _TRANSPORT=audit; tail -n 8 /var/log/libvirt/qemu/*.log'`, nil)
		t.Log(cmp.Or[any](err, logs))
	}
	if *hold {
		t.Log("the host runs until Ctrl-C")
		ctx, stop := signal.NotifyContext(h.alive, os.Interrupt)
		defer stop()
		<-ctx.Done()
	}
}

// createGuests defines the domains, sets them to start with the host, and starts them.
func (h *host) createGuests(t *testing.T) {
	h.receive(t, []string{"testdata/network.xml"})
	h.output(t, "sudo virsh 'net-define network.xml; net-autostart guests; net-start guests'")
	definition := template.Must(template.ParseFiles("testdata/domain.xml"))
	for _, g := range h.guests() {
		var xml bytes.Buffer
		Check(t, definition.Execute(&xml, g))
		h.write(t, g.name+".xml", xml.Bytes())
		h.output(t, fmt.Sprintf(`sudo qemu-img create -f qcow2 -F raw -b %[1]s/debian.img %[1]s/%[2]s.qcow2
			sudo virsh define %[2]s.xml
			sudo virsh autostart %[2]s
			sudo virsh start %[2]s`, "/var/lib/libvirt/images", g.name))
	}
	h.write(t, plainDefinitions, []byte(h.definitions(t)))
	h.logInToGuests(t)
}

func (h *host) definitions(t *testing.T) string {
	t.Helper()
	return h.output(t, "sudo virsh dumpxml --inactive vm1; sudo virsh dumpxml --inactive vm2")
}

func (h *host) logInToGuests(t *testing.T) {
	t.Helper()
	h.gives(t, "sudo virsh list --name | sort | xargs", "vm1 vm2")
	if t.Failed() {
		t.FailNow()
	}
	for _, g := range h.guests() {
		g.logIn(t)
	}
}

// awaitShutdown waits until no domain runs.
func (h *host) awaitShutdown(t *testing.T) {
	t.Helper()
	h.await(t, "the guests' shutdown", func(ctx context.Context) error {
		return Second(h.exec(ctx, `running=$(sudo virsh list --name); test -z "$running"`, nil))
	})
}

// reboot returns when the host is up again.
func (h *host) reboot(t *testing.T) {
	const bootID = "cat /proc/sys/kernel/random/boot_id"
	before := h.output(t, bootID)
	// The connection may end before the command's status arrives.
	_, _ = h.try(t, "sudo systemctl reboot")
	h.await(t, "the reboot", func(ctx context.Context) error {
		// A login that is made during the shutdown may fall silent, and never be closed.
		ctx, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		if err := h.connect(ctx); err != nil {
			return err
		}
		return Second(h.exec(ctx, fmt.Sprintf(`test "$(%s)" != %s`, bootID, before), nil))
	})
	h.logIn(t)
}
