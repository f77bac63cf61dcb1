package device

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/shm"
	"github.com/xensock/xensock/internal/sys/kmod"
	. "github.com/xensock/xensock/internal/testkit"
	. "github.com/xensock/xensock/internal/testkit/shmtest"
)

func TestDAXDevicesOfTheClassAreListed(t *testing.T) {
	finder := Finder{DAXClass: t.TempDir()}
	for name, uuid := range map[string]string{
		"dax0.0": "6f1c0a52-93be-4d07-8a41-2c5e7b90d3f8",
		"dax1.0": "78656e73-6f63-6b20-7265-67696f6e2031",
	} {
		parent := t.TempDir()
		WriteFiles(t, parent, map[string]string{"uuid": uuid, "dax/" + name + "/size": "0"})
		Check(t, os.Symlink(filepath.Join(parent, "dax", name), filepath.Join(finder.DAXClass, name)))
	}
	got, err := finder.List()
	if !slices.Equal(got, []string{"/dev/dax1.0"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAdviceForAMissingDAXDeviceFitsTheKernel(t *testing.T) {
	const (
		rhel   = "acpi/nfit/nfit.ko.xz: nvdimm/libnvdimm.ko.xz\nnvdimm/nd_pmem.ko.xz:\ndax/dax_pmem.ko.xz:\n"
		debian = rhel + "nvdimm/virtio_pmem.ko:\n"
		cloud  = "acpi/nfit/nfit.ko:\n"
	)
	for name, c := range map[string]struct {
		hardware         Type
		modules          string
		advice, unwanted string
	}{
		"Debian":           {Pmem, debian, "--device pmem, and run modprobe -a virtio_pmem nd_pmem dax_pmem device_dax)", "lacks"},
		"RHEL":             {Pmem, rhel, "lacks virtio_pmem (on Ubuntu, install linux-modules-extra-1.2-3; on RHEL, attach with --device nvdimm)", "modprobe"},
		"RHEL, NVDIMM":     {NVDIMM, rhel, "--device nvdimm, and run modprobe -a nfit nd_pmem dax_pmem device_dax)", "virtio"},
		"a cloud's Ubuntu": {NVDIMM, cloud, "lacks nd_pmem, dax_pmem (on Ubuntu, install linux-modules-extra-1.2-3)", "modprobe"},
	} {
		dir := t.TempDir()
		finder := Finder{PCI: dir + "/pci", NFIT: dir + "/NFIT", Modules: kmod.Tree(dir + "/1.2-3")}
		WriteFiles(t, dir, map[string]string{"1.2-3/modules.dep": c.modules, "1.2-3/modules.builtin": "dax/device_dax.ko\n"})
		WriteFiles(t, dir, map[Type]map[string]string{
			Pmem:   {"pci/0/vendor": "0x1af4", "pci/0/device": "0x105b"},
			NVDIMM: {"NFIT": ""},
		}[c.hardware])
		_, err := finder.List()
		WantError(t, err, shm.ErrAbsent, c.advice)
		if strings.Contains(err.Error(), c.unwanted) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestADeviceWithoutAnAddressIsExplained(t *testing.T) {
	for name, c := range map[string]struct {
		bar     string
		hasFile bool
	}{
		"given up": {"0x0000000000000000 0x0000000000000000 0x0000000000000000", false},
		"unset":    {"0x0000000000000000 0x00000000000fffff 0x000000002014220c", true},
	} {
		finder := Finder{PCI: t.TempDir()}
		resource := FakeDevice(t, filepath.Join(finder.PCI, "0000:02:01.0"), "blank")
		WriteFiles(t, filepath.Dir(resource), map[string]string{"resource": "0x0 0x0 0x0\n0x0 0x0 0x0\n" + c.bar})
		if !c.hasFile {
			Check(t, os.Remove(resource))
		}
		_, err := finder.Find("", true)
		WantError(t, err, nil, "0000:02:01.0 has no address", "restart the guest")
		if errors.Is(err, shm.ErrAbsent) {
			t.Errorf("%s: a rank would not warn of %q", name, err)
		}
	}
}
