package main

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/render"
	shmregion "github.com/xensock/xensock/internal/shm/region"
	. "github.com/xensock/xensock/internal/testkit"
)

// region runs "xsctl region" and checks its exit status and what it says. A
// failure must be one line on standard error.
func region(t *testing.T, args string, status int, phrases ...string) string {
	t.Helper()
	var stdout, stderr strings.Builder
	got := run(strings.Fields("region "+args), &stdout, &stderr)
	said, silent := stdout.String(), stderr.String()
	if status != 0 {
		said, silent = silent, said
	}
	if got != status || silent != "" || status != 0 && strings.Count(said, "\n") != 1 {
		t.Fatalf("%s: status %d, want %d\nstdout: %s\nstderr: %s", args, got, status, &stdout, &stderr)
	}
	for _, phrase := range phrases {
		if !strings.Contains(said, phrase) {
			t.Errorf("%s: %q lacks %q", args, said, phrase)
		}
	}
	return said
}

func status(t *testing.T, path string) (s render.RegionJSON) {
	t.Helper()
	Check(t, json.Unmarshal([]byte(region(t, "status --json "+path, 0, `"size_bytes"`, `"free_bytes"`, `"guests": [`)), &s))
	return s
}

func TestCreate(t *testing.T) {
	t.Chdir(t.TempDir())
	region(t, "create r --size 2M --mode 0666", 0, "Created", "2 MiB")
	first := status(t, "r")
	region(t, "create r --size 2M", 0, "already")
	region(t, "create r --size 2M --json", 0, `"created": false`, `"size_bytes": 2097152`)
	region(t, "create new --size 1M --json", 0, `"created": true`, `"path": "new"`)
	region(t, "create r --size 4M", 1, "already exists with 2 MiB")
	info, err := os.Stat("r")
	Check(t, err)
	if s := status(t, "r"); s.ID != first.ID || !s.Formatted || s.Size != 2<<20 || s.Free != s.Usable || info.Mode() != 0o666 {
		t.Errorf("%+v, mode %v", s, info.Mode())
	}

	for name, data := range map[string][]byte{"empty": nil, "zeros": make([]byte, 1<<20)} {
		Check(t, os.WriteFile(name, data, 0o600))
		region(t, "create "+name+" --size 1M", 0, "Created")
	}
	Check(t, os.WriteFile("notes", []byte("keep"), 0o600))
	region(t, "create notes --size 1M", 1, "left alone")
	if b, _ := os.ReadFile("notes"); string(b) != "keep" {
		t.Errorf("the file now holds %d bytes", len(b))
	}
}

func TestStatusShowsAreas(t *testing.T) {
	path := RegionFile(t, 1<<20)
	backend := Must(shmregion.This().Open(path))
	defer backend.Close()
	_, _, err := backend.OfferArea(grant.NoDomain, 15*grant.PageSize)
	Check(t, err)
	region(t, "status "+path, 0, "Areas   64 KiB")
	if s := status(t, path); s.InAreas != 64<<10 || len(s.Guests) != 1 || s.Guests[0].Held != 64<<10 {
		t.Errorf("%+v", s)
	}
}

func TestMistakes(t *testing.T) {
	t.Chdir(t.TempDir())
	for args, phrase := range map[string]string{
		"create r --size 3M":             "the next is 4 MiB",
		"create r --size 64":             "the least is 1 MiB",
		"create r --size 128G":           "the most is 64 GiB",
		"create r --size big":            "not a size",
		"create r":                       "--size 64M",
		"create --size 1M":               "name one file",
		"create r --size 1M --mode rw":   "octal",
		"create r --size 1M --mode 4755": "octal",
		"create no/r --size 1M":          "no such file or directory",
		"create . --size 1M":             "not a plain file",
		"status r":                       "xsctl region create r",
		"status r --jsn":                 "xsctl region status --help",
		"reclaim r --domain 1 --uuid 2":  "not both",
		"reclaim r --uuid vm1":           "not a UUID",
		"stat":                           "unknown command",
	} {
		region(t, args, 1, phrase)
	}
	if left, _ := os.ReadDir("."); len(left) != 0 {
		t.Errorf("left behind: %v", left)
	}
}

// abandoned returns a copy of a region that two guests left without closing.
// Each offered 8 KiB that the other mapped, and vm1 another 16 KiB.
func abandoned(t *testing.T) string {
	packed, err := os.ReadFile("testdata/abandoned-v1.gz")
	Check(t, err)
	r, err := gzip.NewReader(bytes.NewReader(packed))
	Check(t, err)
	data, err := io.ReadAll(r)
	Check(t, err)
	path := filepath.Join(t.TempDir(), "r")
	Check(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestReclaim(t *testing.T) {
	const vm2 = "02000000-0000-0000-0000-000000000000"
	path := abandoned(t)
	region(t, "status "+path, 0, "872 KiB of 904 KiB", "vm1", vm2, "32 KiB")
	region(t, "status --json "+path, 0, `"domain": 2`, `"name": "vm2"`, `"uuid": "`+vm2, `"held_bytes": 16384`)
	region(t, "reclaim "+path, 0, "vm1", "vm2", "xsctl region reclaim "+path+" --domain N")
	region(t, "reclaim --json "+path, 0, `"candidates": [`, `"name": "vm2"`)
	region(t, "reclaim --json --domain 1 "+abandoned(t), 0, `"name": "vm1"`, `"freed_bytes": 16384`)
	region(t, "reclaim --domain 3 "+path, 1, "no guest with domain ID 3")
	region(t, "reclaim --domain 1 "+path, 0, "(vm1): 16 KiB freed", "still hold the other 16 KiB")
	region(t, "reclaim --uuid "+vm2+" "+path, 0, "(vm2): 16 KiB freed")
	if s := status(t, path); s.Free != s.Usable || len(s.Guests) != 0 {
		t.Errorf("%+v", s)
	}

	b, err := grant.OpenRegion(path)
	Check(t, err)
	defer b.Close()
	region(t, "status "+path, 0, "(this machine)")
	region(t, "reclaim "+path, 0, "nothing to reclaim")
	region(t, "reclaim --domain 1 "+path, 1, "is alive")
}

func TestDryDrainOnlyNames(t *testing.T) {
	path := abandoned(t)
	b, err := grant.OpenRegion(path)
	Check(t, err)
	defer b.Close()
	var said strings.Builder
	if run([]string{"drain", "--dry-run", "--region", path}, &said, &said) != 0 || !strings.Contains(said.String(), "let go: in ") {
		t.Error(&said)
	}
	Check(t, grant.Standing(b))
}
