package shmtest

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/xensock/xensock/internal/testkit"
)

func WriteAt(t testing.TB, path string, offset int64, data []byte) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	testkit.Check(t, err)
	_, err = f.WriteAt(data, offset)
	testkit.Check(t, err)
	testkit.Check(t, f.Close())
}

func Contents(t testing.TB, path string) []byte {
	t.Helper()
	b, err := os.ReadFile(path)
	testkit.Check(t, err)
	return b
}

func WriteFiles(t *testing.T, dir string, files map[string]string) {
	for name, text := range files {
		path := filepath.Join(dir, name)
		testkit.Check(t, os.MkdirAll(filepath.Dir(path), 0o700))
		testkit.Check(t, os.WriteFile(path, []byte(text+"\n"), 0o600))
	}
}

// FakeDevice makes a directory like that of a PCI device in sysfs, and returns its memory file.
func FakeDevice(t *testing.T, dir, kind string) string {
	path := filepath.Join(dir, "resource2")
	testkit.Check(t, os.Mkdir(dir, 0o700))
	testkit.Check(t, os.Rename(testkit.RegionFile(t, 1<<20), path))
	device := "0x1110\n"
	switch kind {
	case "network":
		device = "0x1000\n"
	case "foreign":
		WriteAt(t, path, 1<<19, []byte("frame"))
	case "driver":
		testkit.Check(t, os.Symlink("../../drivers/kvmfr", filepath.Join(dir, "driver")))
	case "later":
		WriteAt(t, path, 0, []byte("xensock\x02"))
	}
	testkit.Check(t, os.WriteFile(filepath.Join(dir, "vendor"), []byte("0x1af4\n"), 0o600))
	testkit.Check(t, os.WriteFile(filepath.Join(dir, "device"), []byte(device), 0o600))
	return path
}
