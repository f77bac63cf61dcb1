//go:build full

package realhost

import (
	"context"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// largestMessage is the size of the job's last messages, each of which goes there and back several times.
const largestMessage = 1 << 20

// tableRow matches a row of xsbench's table, up to its path.
var tableRow = regexp.MustCompile(`(?m)^ *\d+ (?:B|KiB|MiB) +(\w+) `)

// networkBytes returns how much the host has passed to and from the guests' network adapters.
func (h *host) networkBytes(t *testing.T) (sum int) {
	t.Helper()
	for count := range strings.FieldsSeq(h.output(t, "cat /sys/class/net/vnet*/statistics/?x_bytes")) {
		sum += Must(strconv.Atoi(count))
	}
	return sum
}

// expectPath runs the job in the first guest. It takes xsbench's word for the path only if the host's counters agree.
func (h *host) expectPath(t *testing.T, job, path string) {
	t.Helper()
	before := h.networkBytes(t)
	table := h.q35.run(t, job)
	carried := h.networkBytes(t) - before
	t.Logf("the network carried %d bytes", carried)
	if !strings.Contains(table, " 1 MiB ") {
		t.Fatal("the job did not send its largest message")
	}
	for _, row := range tableRow.FindAllStringSubmatch(table, -1) {
		if row[1] != path {
			t.Errorf("the path is not %s: %s", path, row[0])
		}
	}
	if overNetwork := carried >= largestMessage; overNetwork != (path == "tcp") {
		t.Errorf("the network carried %d bytes, which does not fit the path %s", carried, path)
	}
}

// expectWorking takes the manual's last steps.
func (h *host) expectWorking(t *testing.T, s steps) {
	h.expectConfined(t)
	h.gives(t, "systemctl is-active xensock-regions xensock-watch", "active", "active")
	h.run(t, s.doctor)
	h.q35.run(t, s.doctorPeer)
	h.expectPath(t, s.job, "shm")
}

// buildPackages returns the files that the command makes.
func buildPackages(t *testing.T, command string) []string {
	build := exec.CommandContext(t.Context(), "sh", "-c", command)
	build.Dir = root
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
	return Must(filepath.Glob(filepath.Join(root, "build/xensock_*.deb")))
}

func (h *host) install(t *testing.T, s steps) {
	packages := buildPackages(t, s.build)
	h.output(t, "rm -f *.deb")
	h.receive(t, packages)
	h.run(t, s.installOnHost)
	h.gives(t, "command -v xsctl mpirun || true", "/usr/bin/xsctl")
	for _, g := range h.guests() {
		g.output(t, "rm -f *.deb")
		g.receive(t, packages)
		g.run(t, s.installInGuest)
		g.run(t, s.joinGroup)
		g.logIn(t)
	}
}

// attach needs a restart, because the host is an AMD machine and so uses virtio-pmem.
func (h *host) attach(t *testing.T, s steps) {
	if !strings.Contains(h.run(t, s.attach), "shut down and started") {
		t.Error("attach does not ask for a restart")
	}
}

// forEachGuest runs a command that the manual shows for vm1.
func (h *host) forEachGuest(t *testing.T, command string) {
	t.Helper()
	for _, g := range h.guests() {
		h.run(t, strings.ReplaceAll(command, "vm1", g.name))
	}
}

func (h *host) restartGuests(t *testing.T, s steps) {
	h.forEachGuest(t, s.shutdown)
	h.awaitShutdown(t)
	h.forEachGuest(t, s.start)
	h.logInToGuests(t)
}

// hotPlug gives ivshmem to a guest whose profile was loaded before xensock had a rule.
func (h *host) hotPlug(t *testing.T) {
	g := h.pc
	before := h.definitions(t)
	h.run(t, "sudo xsctl attach --device ivshmem --group x "+g.name)
	g.await(t, "access to the region", func(ctx context.Context) error {
		return Second(g.exec(ctx, "xsctl region status", nil))
	})
	h.expectConfined(t)
	h.run(t, "sudo xsctl detach --group x "+g.name)
	h.expectDefinitions(t, before)
}

// drainAndResume unplugs the interlock of the q35 guest, and has its QEMU open a new one.
func (h *host) drainAndResume(t *testing.T, s steps) {
	h.run(t, "sudo xsctl drain "+h.q35.name)
	h.q35.refuses(t, s.doctorPeer, "drained")
	h.run(t, "sudo xsctl resume "+h.q35.name)
	h.q35.run(t, s.doctorPeer)
}

// detach takes two runs, since a guest keeps virtio-pmem until it is shut down.
func (h *host) detach(t *testing.T, s steps) {
	plain := h.output(t, "cat "+plainDefinitions)
	h.run(t, s.detach)
	h.expectDefinitions(t, plain)
	h.forEachGuest(t, s.shutdown)
	h.awaitShutdown(t)
	h.run(t, s.detach)
	h.expectDefinitions(t, plain)
	h.gives(t, "sudo find /dev/shm /var/lib/xensock -name 'xensock-*' -o -name '*.json'")
}

func (h *host) expectDefinitions(t *testing.T, definitions string) {
	t.Helper()
	if now := h.definitions(t); now != definitions {
		t.Errorf("the domains were:\n%s\nand are now:\n%s", definitions, now)
	}
}

// stepper returns a function that runs a subtest on which the later ones build.
func stepper(t *testing.T) func(name string, f func(*testing.T)) {
	return func(name string, f func(*testing.T)) {
		if !t.Run(name, f) {
			t.FailNow()
		}
	}
}

func TestTheManualOnARealHost(t *testing.T) {
	s := readSteps(t)
	h := openHost(t)
	step := stepper(t)
	step("install", func(t *testing.T) { h.install(t, s) })
	step("without a region the job uses TCP", func(t *testing.T) { h.expectPath(t, s.job, "tcp") })
	step("attach refuses where it cannot add its rule", func(t *testing.T) { h.refusesWithoutAnInclude(t, s.attach) })
	step("attach", func(t *testing.T) { h.attach(t, s) })
	step("ivshmem is plugged into a confined guest", h.hotPlug)
	step("restart the guests", func(t *testing.T) { h.restartGuests(t, s) })
	step("the job uses shared memory", func(t *testing.T) { h.expectWorking(t, s) })
	step("reboot the host", h.reboot)
	step("the guests start by themselves", h.logInToGuests)
	step("the job uses shared memory again", func(t *testing.T) { h.expectWorking(t, s) })
	step("a confined guest is drained and resumed", func(t *testing.T) { h.drainAndResume(t, s) })
	step("a confined guest starts with an NVDIMM", h.nvdimmStarts)
	step("a profile of one's own", h.obeysAProfileOfOnesOwn)
	step("AppArmor allows regions and nothing else", h.expectOnlyRegionsAllowed)
	step("detach", func(t *testing.T) { h.detach(t, s) })
}
