package vmtest

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestLayout(t *testing.T) {
	for want, cfg := range map[string]Config{
		"vm1":                       {Guests: 1, Hosts: 1},
		"vm1, vm2":                  {Guests: 2, Hosts: 1},
		"vm1 | vm2":                 {Guests: 2, Hosts: 2},
		"vm1, vm2 | vm3":            {Guests: 3, Hosts: 2},
		"vm1, vm2 | vm3 | vm4":      {Guests: 4, Hosts: 3},
		"vm1, vm2 | vm3, vm4 | vm5": {Guests: 5, Hosts: 3},
	} {
		lastHost, _ := cfg.locate(cfg.Guests - 1)
		if got := layout(cfg); got != want || lastHost != cfg.Hosts-1 {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestZeroConfig(t *testing.T) {
	bin, err := realPath(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(bin, "xsvm"), nil, 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", bin)
	t.Chdir(bin)
	cfg, err := Config{}.resolve()
	if err != nil || layout(cfg) != "vm1, vm2" || cfg.RegionSize != 64<<20 || cfg.Dir != bin || cfg.BinDir != bin {
		t.Errorf("got %+v, %v", cfg, err)
	}
}

func TestBadConfig(t *testing.T) {
	odd := filepath.Join(t.TempDir(), "odd")
	if err := os.WriteFile(odd, make([]byte, 5000), 0o644); err != nil {
		t.Fatal(err)
	}
	for want, cfg := range map[string]Config{
		"ask for 1 to 254":    {Guests: -1},
		"2 guests over 3":     {Hosts: 3},
		"1000 CPUs":           {CPUs: 1000},
		"at least 256 MiB":    {Memory: 512},
		"use 2 MiB or 4 MiB":  {RegionSize: 3 << 20},
		"from 4 KiB":          {RegionSize: 64},
		"use 4 KiB or 8 KiB":  {ExtraDevices: []string{odd}},
		"at most 8":           {ExtraDevices: make([]string, 9)},
		"Pmem or NVDIMM":      {MemoryDevice: 9},
		"at least 4 MiB":      {MemoryDevice: Pmem, RegionSize: 2 << 20},
		"no memory device":    {Hypervisor: Xen, MemoryDevice: Pmem},
		"Accel(9)":            {Accel: 9},
		"Hypervisor(9)":       {Hypervisor: 9},
		"only Xen takes":      {XenArgs: []string{"noreboot"}},
		"choose QEMU":         {Hypervisor: Xen, ExtraDevices: []string{odd}},
		"cannot share /":      {Dir: "/"},
		"is not a directory":  {Dir: odd},
		"(build it with make": {BinDir: t.TempDir()},
	} {
		if _, err := cfg.resolve(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
