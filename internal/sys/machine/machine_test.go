package machine

import (
	"os"
	"path/filepath"
	"testing"
)

const dmi = "sys/class/dmi/id/"

func treeOf(t *testing.T, files map[string]string) tree {
	root := t.TempDir()
	for name, text := range files {
		path := filepath.Join(root, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text+"\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return tree(root)
}

func TestBootID(t *testing.T) {
	if id, err := BootID(); err != nil || id == [16]byte{} {
		t.Errorf("BootID() = %x, %v", id, err)
	}
	for _, files := range []map[string]string{nil, {"proc/sys/kernel/random/boot_id": "1234"}} {
		if id, err := treeOf(t, files).bootID(); err == nil {
			t.Errorf("%v gave %x", files, id)
		}
	}
}

func TestUUID(t *testing.T) {
	const want = "6f1c0a52-93be-4d07-8a41-2c5e7b90d3f8"
	for text, known := range map[string]bool{
		want:                                   true,
		"6F1C0A52-93BE-4D07-8A41-2C5E7B90D3F8": true,
		"00000000-0000-0000-0000-000000000000": false,
		"FFFFFFFF-FFFF-FFFF-FFFF-FFFFFFFFFFFF": false,
		"03000200-0400-0500-0006-000700080009": false,
		"Not Settable":                         false,
	} {
		id, ok := treeOf(t, map[string]string{dmi + "product_uuid": text}).uuid()
		if ok != known || ok && FormatUUID(id) != want {
			t.Errorf("%s gave %x, %v", text, id, ok)
		}
	}
	if _, ok := treeOf(t, nil).uuid(); ok {
		t.Error("a machine without DMI has a UUID")
	}
}

func TestHypervisor(t *testing.T) {
	for _, c := range []struct {
		want  string
		files map[string]string
	}{
		{"none", nil},
		{"none", map[string]string{dmi + "sys_vendor": "Dell Inc."}},
		{"qemu", map[string]string{dmi + "sys_vendor": "QEMU"}},
		{"qemu", map[string]string{dmi + "sys_vendor": "Hetzner", "sys/bus/acpi/devices/QEMU0002:00/hid": "QEMU0002"}},
		{"xen", map[string]string{dmi + "sys_vendor": "QEMU", "sys/hypervisor/type": "xen"}},
		{"other", map[string]string{dmi + "product_name": "Virtual Machine"}},
	} {
		if got := treeOf(t, c.files).hypervisor(); got != c.want {
			t.Errorf("%v gave %q, want %q", c.files, got, c.want)
		}
	}
}
