//go:build guests && long && full

package vmtest_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/xensock/xensock/vmtest"
)

// The tests in test/e2e boot, pause and destroy Xen guests for every change, so this one is left to the schedule.
// One cluster serves all the subtests, because a boot takes half a minute.
func TestXen(t *testing.T) {
	// The comma and the space have to survive xl's settings too.
	dir := filepath.Join(t.TempDir(), "work, dir")
	if err := os.Mkdir(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	descriptors := countDescriptors(t)
	c, err := vmtest.Boot(t.Context(), vmtest.Config{
		Hypervisor: vmtest.Xen, XenArgs: []string{"gnttab_max_frames=48"},
		Guests: 3, Hosts: 2, Memory: 384 << 20, Dir: dir, BinDir: binDir, BootTimeout: 10 * time.Minute,
	})
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	vm1, vm2, vm3, dom0 := c.Guests[0], c.Guests[1], c.Guests[2], c.Dom0(0)

	t.Run("identity", func(t *testing.T) {
		expect(t, "domains", fmt.Sprint(vm1.Domain, vm2.Domain, vm3.Domain), "1 2 1")
		for _, g := range c.Guests {
			got := sh(t, g, `read uuid </sys/hypervisor/uuid; echo $uuid $(xenstore-read name domid) /dev/xen/*`)
			expect(t, g.Name, got, fmt.Sprintf("%s %s %d /dev/xen/evtchn /dev/xen/gntalloc /dev/xen/gntdev /dev/xen/xenbus", g.UUID, g.Name, g.Domain))
		}
	})

	t.Run("dom0", func(t *testing.T) {
		expect(t, "pinning", sh(t, dom0, `xl vcpu-list vm1 vm2 | awk 'NR > 1 { print $1, $7 }'`), "vm1 1\nvm2 2")
		if got := sh(t, dom0, `xl info xen_commandline`); !strings.HasSuffix(got, " gnttab_max_frames=48") {
			t.Errorf("Xen's command line is %q", got)
		}
		expect(t, "the other host", sh(t, c.Dom0(1), `xenstore-read /local/domain/1/name`), "vm3")
	})

	t.Run("files and commands stay off eth0 and gntalloc", func(t *testing.T) {
		traffic := func() (total int) {
			for field := range strings.FieldsSeq(sh(t, vm1, `cat /sys/class/net/eth0/statistics/[rt]x_bytes`)) {
				n, err := strconv.Atoi(field)
				if err != nil {
					t.Fatal(err)
				}
				total += n
			}
			return total
		}
		data := make([]byte, 256<<10)
		rand.Read(data)
		before := traffic()
		var stdout bytes.Buffer
		err := vm1.Run(t.Context(), vmtest.Cmd{Args: []string{"tee", "file"}, Stdin: bytes.NewReader(data), Stdout: &stdout})
		if err != nil || !bytes.Equal(stdout.Bytes(), data) || readFile(t, filepath.Join(dir, "file")) != string(data) {
			t.Errorf("the data changed on its way through the guest (error: %v)", err)
		}
		if n := traffic() - before; n > 16<<10 {
			t.Errorf("eth0 carried %d bytes", n)
		}
		expect(t, "without gntalloc", sh(t, vm1, `rmmod xen_gntalloc; echo /dev/xen/gnt*; modprobe xen-gntalloc; echo /dev/xen/gnt*`),
			"/dev/xen/gntdev\n/dev/xen/gntalloc /dev/xen/gntdev")
	})

	t.Run("working directory", func(t *testing.T) {
		sh(t, vm1, `echo one > file`)
		expect(t, "in vm3", sh(t, vm3, `cat file; echo two >> file`), "one")
		expect(t, "in vm2", sh(t, vm2, `cat file`), "one\ntwo")
		writeFile(t, filepath.Join(dir, "file"), "rewritten by the host")
		expect(t, "in vm1", sh(t, vm1, `cat file`), "rewritten by the host")
	})

	t.Run("mpirun", func(t *testing.T) {
		expect(t, "ranks", sh(t, vm1, `mpirun --host vm1,vm2,vm3 hostname | sort`), "vm1\nvm2\nvm3")
	})

	t.Run("pause", func(t *testing.T) {
		if err := vm2.Pause(); err != nil {
			t.Fatal(err)
		}
		expect(t, "state", sh(t, dom0, `xl list vm2 | awk 'NR > 1 { print substr($5, 3, 1) }'`), "p")
		if err := vm2.Resume(); err != nil {
			t.Fatal(err)
		}
		expect(t, "after the pause", sh(t, vm2, `echo awake`), "awake")
	})

	t.Run("kill and restart", func(t *testing.T) {
		_, result := startCat(t, vm2)
		vm2.Kill()
		if err := <-result; !errors.Is(err, vmtest.ErrGuestDown) {
			t.Errorf("got %v, want ErrGuestDown", err)
		}
		expect(t, "domains", sh(t, dom0, `xl list | awk 'NR > 1 { print $1 }'`), "Domain-0\nvm1")
		if err := vm2.Restart(t.Context()); err != nil {
			t.Fatal(err)
		}
		expect(t, "the new domain", fmt.Sprint(vm2.Domain, " ", sh(t, vm3, `xsvm-rsh vm2 xenstore-read domid`)), "3 3")
	})

	t.Run("crash", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		_, err := vm3.Output(ctx, "sh", "-c", "echo c > /proc/sysrq-trigger")
		if console := vm3.Console(); !errors.Is(err, vmtest.ErrGuestDown) || !strings.Contains(console, "Kernel panic") {
			t.Errorf("got %v, and this console:\n%s", err, console)
		}
	})

	_, result := startCat(t, vm1)
	c.Close()
	if err := <-result; !errors.Is(err, vmtest.ErrGuestDown) {
		t.Errorf("a command during Close: got %v, want ErrGuestDown", err)
	}
	if n := countDescriptors(t); n > descriptors {
		t.Errorf("%d descriptors are open after Close, and %d were before Boot", n, descriptors)
	}
}
