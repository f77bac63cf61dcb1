//go:build mpi && guests && long && full

package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/vmtest"
)

// pastingQEMU stands in for QEMU. It leaves out vmtest's own region, and adds arguments at the
// end, where Proxmox puts those of a VM's configuration. vmtest's -m is a plain size.
const pastingQEMU = `#!/bin/bash
kept=()
while (($#)); do
	case $2 in *id=shm16,* | *memdev=shm16,*) shift 2 ;; *) kept+=("$1"); shift ;; esac
done
exec %s "${kept[@]}" %s
`

// proxmoxBridges are those that Proxmox gives every VM of the type i440fx.
const proxmoxBridges = "-device pci-bridge,id=pci.1,chassis_nr=1,addr=0x1e -device pci-bridge,id=pci.2,chassis_nr=2,addr=0x1f "

// findDevice loads the drivers, as udev would, and waits until they have found the region.
const findDevice = "modprobe -a virtio_pmem nfit nd_pmem dax_pmem device_dax; until xsctl region status; do sleep 1; done"

func TestPrintedForProxmoxSurvivesARestart(t *testing.T) {
	const qemu = "qemu-system-x86_64"
	installed := Must(exec.LookPath(qemu))
	for _, device := range []string{"ivshmem", "pmem", "nvdimm"} {
		t.Run(device, func(t *testing.T) {
			dir := t.TempDir()
			attach := exec.Command(filepath.Join(build, "bin/xsctl"), "attach", "--print", "proxmox", "--device", device, "--size", "16M", "--state-dir", dir)
			args := strings.TrimPrefix(string(Must(attach.Output())), "args: ")
			t.Cleanup(func() {
				for _, option := range strings.Split(args, ",") {
					if path, isFile := strings.CutPrefix(option, "mem-path="); isFile {
						Check(t, os.Remove(path))
					}
				}
			})
			Check(t, os.WriteFile(filepath.Join(dir, qemu), fmt.Appendf(nil, pastingQEMU, installed, proxmoxBridges+args), 0o755))
			t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
			c := boot(t, vmtest.Config{Accel: vmtest.TCG})
			shell(t, c.Guests[0], findDevice)
			shell(t, c.Guests[1], findDevice)
			c.doctorOfALink(t, "region")
			c.Guests[1].Kill()
			Check(t, c.Guests[1].Restart(t.Context()))
			shell(t, c.Guests[1], findDevice)
			c.doctorOfALink(t, "region")
			if regions := statusIn(t, c.Guests[1]).Regions; len(regions) != 1 || regions[0].Usable > 16<<20 {
				t.Errorf("want only the printed region: %+v", regions)
			}
		})
	}
}
