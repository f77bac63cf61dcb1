//go:build mpi && long

package e2e

import (
	"archive/zip"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

const module = "github.com/xensock/xensock"

// commandNames returns xsctl and its kin.
func commandNames() (names []string) {
	for _, dir := range Must(os.ReadDir(filepath.Join(root, "cmd"))) {
		names = append(names, dir.Name())
	}
	return names
}

// publish returns a directory that serves the tree as a module proxy would.
func publish(t *testing.T, version string) string {
	proxy := t.TempDir()
	dir := filepath.Join(proxy, module, "@v")
	Check(t, os.MkdirAll(dir, 0o755),
		os.WriteFile(filepath.Join(dir, "list"), []byte(version+"\n"), 0o644),
		os.WriteFile(filepath.Join(dir, version+".info"), []byte(`{"Version":"`+version+`"}`), 0o644),
		os.WriteFile(filepath.Join(dir, version+".mod"), Must(os.ReadFile(filepath.Join(root, "go.mod"))), 0o644))
	file := Must(os.Create(filepath.Join(dir, version+".zip")))
	archive := zip.NewWriter(file)
	Check(t, fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
			return err
		case entry.IsDir() && (path == "build" || path == ".git" || path != "." && Second(os.Stat(filepath.Join(root, path, "go.mod"))) == nil):
			return fs.SkipDir
		case !entry.Type().IsRegular() || path == ".git":
			return nil
		}
		return Second(Must(archive.Create(module + "@" + version + "/" + path)).Write(Must(os.ReadFile(filepath.Join(root, path)))))
	}), archive.Close(), file.Close())
	return proxy
}

func TestGoInstall(t *testing.T) {
	t.Parallel()
	const version = "v0.7.1"
	// The other modules come from this machine's cache, which must not learn of that version.
	download := exec.Command("go", "mod", "download")
	download.Dir = root
	outputOf(t, download)
	cache := strings.TrimSpace(outputOf(t, exec.Command("go", "env", "GOMODCACHE")))
	bin := t.TempDir()
	install := exec.Command("go", "install", module+"/cmd/...@latest")
	install.Dir = t.TempDir()
	install.Env = append(os.Environ(), "GOPROXY=file://"+publish(t, version)+",file://"+cache+"/cache/download",
		"GOSUMDB=off", "GONOPROXY=none", "GOMODCACHE="+t.TempDir(), "GOBIN="+bin,
		"GOFLAGS=-modcacherw -trimpath", "CGO_ENABLED=0") // as make has them, so that little is compiled again
	outputOf(t, install)
	for _, name := range commandNames() {
		if got, want := outputOf(t, exec.Command(filepath.Join(bin, name), "--version")), name+" version "+version+"\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	region := filepath.Join(t.TempDir(), "region")
	outputOf(t, exec.Command(filepath.Join(bin, "xsctl"), "region", "create", region, "--size", "1M"))
	Must(os.Stat(region))
}

func TestPackageRefusals(t *testing.T) {
	for args, want := range map[string]string{
		"VERSION=one":                       `"one" is no Debian version`,
		"VERSION=1.0-rc1 PACKAGEFORMAT=rpm": `"1.0-rc1" is no RPM version`,
		"VERSION=1 PACKAGEFORMAT=apk":       "give deb or rpm",
		"VERSION=1 PACKAGEFORMAT=RPM":       "no RPM has /usr/lib",
		"VERSION=1 GO=false":                "install Go, or set GO",
		"VERSION=1 BUILD=build/openmpi5 ENGINE=build MPICC=build/openmpi5/bin/mpicc": "use make component",
	} {
		dir := t.TempDir()
		out, err := tryMake(append(strings.Fields(args), "package", "PACKAGEDIR="+dir)...)
		if err == nil || !strings.Contains(out, want) || len(Must(os.ReadDir(dir))) > 0 {
			t.Errorf("%s: want only a failure with %q, got %v\n%s", args, want, err, out)
		}
	}
}
