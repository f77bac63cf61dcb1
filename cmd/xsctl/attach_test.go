package main

import (
	"os"
	"slices"
	"strings"
	"testing"
)

func TestWithoutLibvirt(t *testing.T) {
	dir := t.TempDir()
	for _, c := range []struct {
		args   string
		status int
		phrase string
	}{
		{"attach", 1, "name at least one domain"},
		{"detach", 1, "name at least one domain"},
		{"attach vm1", 1, "cannot reach libvirt"},
		{"attach vm1 --group ../x", 1, "cannot name a group"},
		{"attach vm1 --size 0", 1, "cannot be empty"},
		{"attach vm1 --mode 0400", 1, "octal"},
		{"attach vm1 --owner root", 1, "USER:GROUP"},
		{"attach vm1 --device dimm", 1, "ivshmem, pmem or nvdimm"},
		{"attach vm1 --owner root:", 1, "write USER:GROUP"},
		{"attach --print qemu --dry-run --state-dir=", 1, "--state-dir is empty"},
		{"attach vm1 --connect qemu://system", 1, "use qemu:///system"},
		{"attach vm1 --connect qemu://far/system", 1, "names another machine"},
		{"resize 128M", 1, "give the size with --size"},
		{"attach --print libvirt --dry-run", 0, "Dry run"},
		{"detach vm1 --timeout 0", 1, "above zero"},
		{"attach vm1 --print qemu", 1, "name none"},
		{"attach --print xen", 1, "qemu or libvirt"},
		{"attach --print qemu --dry-run --device ivshmem --size 3M", 1, "the next is 4 MiB"},
		{"attach --print qemu --dry-run --device pmem --size 1M", 1, "the next is 4 MiB"},
		{"attach --print qemu --dry-run --size 128G", 1, "the most is 64 GiB"},
		{"attach --print qemu --dry-run --device pmem --group a", 0, "-a,size=64M,share=on -device virtio-pmem-pci,memdev=xensock-a -object"},
		{"attach --print qemu --dry-run --device pmem --group a", 0, "-a.interlock,size=1M,share=on -device ivshmem-plain,id=xensock-a.interlock,memdev=xensock-a.interlock -m maxmem=256G\n"},
		{"attach --print libvirt --dry-run --device ivshmem --json", 0, `"text": "<shmem name=`},
	} {
		var out strings.Builder
		args := slices.Insert(strings.Fields(c.args), 1, "--state-dir", dir+"/state", "--connect", "qemu:///session?socket="+dir+"/absent")
		if got := run(args, &out, &out); got != c.status || !strings.Contains(out.String(), c.phrase) {
			t.Errorf("%s: status %d: %s", c.args, got, &out)
		}
	}
	if left, _ := os.ReadDir(dir); len(left) != 0 {
		t.Errorf("left behind: %v", left)
	}
}
