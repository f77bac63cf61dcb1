//go:build full

package realhost

import (
	"context"
	"fmt"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/xensock/xensock/internal/testkit"
)

// joinHosts is a script that gives a host its address on the cable, and lets root log in at the other end.
const joinHosts = `printf '192.168.78.1 host1\n192.168.78.2 host2\n' | sudo tee -a /etc/hosts
	sudo ip address add 192.168.78.%d/24 dev "$(ip -brief link | awk '$3 == "%s" {print $1}')"
	echo "host1,host2 $(cat .ssh/authorized_keys)" | sudo tee -a /etc/ssh/ssh_known_hosts
	sudo cp -r .ssh /root`

// bootTwoHosts returns host1 and host2, which a cable joins.
func bootTwoHosts(t *testing.T) (hosts [2]*host) {
	images := buildImages(t)
	sockets := Must(unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0))
	for i, socket := range sockets {
		number := i + 1
		end := &cable{os.NewFile(uintptr(socket), "cable"), fmt.Sprint("52:54:00:78:00:0", number)}
		t.Cleanup(func() { end.socket.Close() })
		hosts[i] = bootHost(t, fmt.Sprint("host", number), images, end)
		hosts[i].output(t, fmt.Sprintf(joinHosts, number, end.mac))
	}
	return hosts
}

// startMover starts a guest that has one region on virtio-pmem, and another on ivshmem.
func (h *host) startMover(t *testing.T) {
	h.receive(t, []string{"testdata/mover.xml"})
	h.output(t, "sudo virsh define mover.xml")
	// attach --print leaves a host so, and xensock-watch must still be enabled.
	h.run(t, "sudo systemctl enable --now xensock-regions")
	h.run(t, "sudo xsctl attach mover")
	h.run(t, "sudo xsctl attach --device ivshmem --group x mover")
	h.run(t, "sudo virsh start mover")
	h.await(t, "the guest's kernel", func(ctx context.Context) error {
		return Second(h.exec(ctx, "sudo grep 'Waiting for root device' /var/log/libvirt/qemu/mover-console.log", nil))
	})
	h.expectMover(t)
}

// expectMover checks that the guest runs here under its profile, on this host's two regions and its interlock.
func (h *host) expectMover(t *testing.T) {
	t.Helper()
	files := strings.Fields(h.output(t, "find /dev/shm -name 'xensock-*' | sort"))
	if len(files) != 3 {
		t.Errorf("%s has the files %q", h.name, files)
	}
	const process = "/proc/$(sudo cat /run/libvirt/qemu/mover.pid)"
	h.gives(t, "sudo awk '/xensock/ {print $6}' "+process+"/maps | sort -u", files...)
	h.gives(t, "sudo virsh domstate mover | xargs; cat "+process+"/attr/current", "running", h.profileOf(t, "mover"))
	h.gives(t, "systemctl is-active xensock-regions xensock-watch", "active", "active")
	h.run(t, "sudo xsctl doctor")
	h.expectNoDenials(t)
}

// migrateTo returns the command that the manual gives for a migration.
func migrateTo(destination *host) string {
	return "sudo xsctl migrate mover qemu+ssh://" + destination.name + "/system"
}

// sendMover returns the migration's report.
func (h *host) sendMover(t *testing.T, destination *host) string {
	report := h.run(t, migrateTo(destination))
	destination.expectMover(t)
	h.gives(t, "sudo virsh list --all --name; find /dev/shm -name 'xensock-*'")
	return report
}

// keepsMover has a destination at which xsctl cannot add its rule.
func (h *host) keepsMover(t *testing.T, destination *host) {
	destination.dropIncludes(t)
	h.neitherChanges(t, destination, func() {
		h.refuses(t, migrateTo(destination)+" --dry-run", "AppArmor", abstraction)
		h.refuses(t, migrateTo(destination), "AppArmor", abstraction)
	})
	h.expectMover(t)
}

func (h *host) neitherChanges(t *testing.T, other *host, f func()) {
	t.Helper()
	h.changesNothing(t, func() { other.changesNothing(t, f) })
}

// Nobody runs attach on the second host, so the migration must do there all that attach has done on the first.
func TestMigrationBetweenConfinedHosts(t *testing.T) {
	s := readSteps(t)
	packages := buildPackages(t, s.build)
	hosts := bootTwoHosts(t)
	first, second := hosts[0], hosts[1]
	step := stepper(t)
	step("install", func(t *testing.T) {
		for _, h := range hosts {
			h.receive(t, packages)
			h.run(t, s.installOnHost)
		}
	})
	step("start the guest", first.startMover)
	step("a dry run changes nothing", func(t *testing.T) {
		first.neitherChanges(t, second, func() { first.run(t, migrateTo(second)+" --dry-run") })
	})
	step("a destination that cannot get the rule is refused", func(t *testing.T) { first.keepsMover(t, second) })
	step("migrate", func(t *testing.T) {
		report := first.sendMover(t, second)
		if !strings.Contains(report, "On the destination: Enabled xensock-regions") {
			t.Error("the report does not say what has been done on the destination")
		}
	})
	step("migrate back", func(t *testing.T) { second.sendMover(t, first) })
	step("the guest starts after a reboot of the host to which it has come", func(t *testing.T) {
		first.run(t, "sudo virsh destroy mover")
		first.reboot(t)
		first.run(t, "sudo virsh start mover")
		first.expectMover(t)
	})
}
