package kernel

import (
	"bytes"
	"compress/gzip"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func TestCustomKernelAndItsModules(t *testing.T) {
	var packed bytes.Buffer
	zw := gzip.NewWriter(&packed)
	if _, err := zw.Write([]byte("net")); err != nil || zw.Close() != nil {
		t.Fatal("cannot compress")
	}
	dir := t.TempDir()
	for name, content := range map[string]string{
		"vmlinuz-0.0":     "",
		"modules.builtin": "kernel/pci.ko\n",
		"modules.dep":     "my-net.ko.gz: ring.ko core.ko\nring.ko: core.ko\ncore.ko:\n",
		"my-net.ko.gz":    packed.String(),
		"ring.ko":         "ring",
		"core.ko":         "core",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("XSVM_KERNEL", filepath.Join(dir, "vmlinuz-0.0"))
	t.Setenv("XSVM_MODULES", "")
	if _, err := Find(t.Context(), t.TempDir(), t.Logf); err == nil || !strings.Contains(err.Error(), "/lib/modules/0.0") {
		t.Errorf("without XSVM_MODULES: got %v, want the default directory named", err)
	}
	t.Setenv("XSVM_MODULES", dir)
	k, err := Find(t.Context(), t.TempDir(), t.Logf)
	if err != nil {
		t.Fatal(err)
	}

	got, err := k.Load(t.Context(), "pci", "my_net", "ring")
	want := []Module{{"core", []byte("core")}, {"ring", []byte("ring")}, {"my_net", []byte("net")}}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %s, %v; want %s", got, err, want)
	}
	if _, err := k.Load(t.Context(), "9p"); err == nil || !strings.Contains(err.Error(), "module 9p") {
		t.Errorf("missing module: got %v", err)
	}
}

func TestXZPayload(t *testing.T) {
	const payload = "\xfd7zXZ\x00data"
	image := make([]byte, 3*512+7)
	image[0x1f1], image[0x248] = 2, 7
	copy(image[0x202:], "HdrS")
	if got := xzPayload(append(image, payload...)); string(got) != payload {
		t.Errorf("got %q, want %q", got, payload)
	}
	for _, other := range [][]byte{nil, image[:1024], append(image, "\x28\xb5\x2f\xfdzstd"...)} {
		if got := xzPayload(other); got != nil {
			t.Errorf("found %q in an image of %d bytes that has no xz stream", got, len(other))
		}
	}
}
