package main

import (
	"bytes"
	"net"
	"os"
	"strings"
	"testing"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/admin/doctor"
	shmregion "github.com/xensock/xensock/internal/shm/region"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/doctortest"
)

// Guests and Open MPI are examined in test/e2e.

// TestMain keeps commands from any libvirt but the one that they name. It also lets the
// test binary be the xsctl that doctor --peer starts.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == doctor.PeerCommand {
		main()
	}
	Must(0, os.Setenv("LIBVIRT_DEFAULT_URI", "qemu+unix:///session?socket=/dev/null/none"))
	m.Run()
}

// looker returns the arguments of a command that sees none of this machine's records.
func looker(t *testing.T, args string) []string {
	words := strings.Fields(args)
	return append([]string{words[0], "--state-dir", t.TempDir()}, words[1:]...)
}

func look(t *testing.T, args string) (stdout, stderr string, exit int) {
	var out, errs strings.Builder
	exit = run(looker(t, args), &out, &errs)
	return out.String(), errs.String(), exit
}

func examine(t *testing.T, args string) doctortest.Report {
	t.Helper()
	out, _, exit := look(t, "doctor --json --ompi-info= "+args)
	return doctortest.Read(t, out, exit != 0)
}

func TestAWindowDoesNotMakeARegionTooSmallForRings(t *testing.T) {
	path := RegionFile(t, 1<<20)
	backend := Must(shmregion.This().Open(path))
	defer backend.Close()
	_, _, err := backend.OfferArea(grant.NoDomain, 600<<10)
	Check(t, err)
	examine(t, path).Finds("space", doctor.OK, "300 KiB of 300 KiB")
	out, errs, exit := look(t, "status "+path)
	if exit != 0 || strings.Contains(out, "too small") {
		t.Errorf("status %d:\n%s%s", exit, out, errs)
	}
}

func TestDoctorOfARegion(t *testing.T) {
	path := RegionFile(t, 1<<20)
	examine(t, path).Healthy().Finds("region", doctor.OK, "blank").Finds("links", doctor.Untested, "xsctl doctor --peer")
	b := Must(grant.OpenRegion(path))
	defer b.Close()
	examine(t, path).Healthy().Finds("local memory", doctor.OK).Finds("memory", doctor.OK, "write-back", "MB/s").Finds("space", doctor.OK, "904 KiB of 904 KiB")

	Check(t, os.Chmod(path, 0o666))
	examine(t, path).Healthy().Finds("permissions", doctor.Warning, "every user", "chmod o-rw")

	for _, step := range []struct {
		take int
		want doctor.Result
	}{{500 << 10, doctor.Warning}, {400 << 10, doctor.Broken}} {
		_, _, err := b.Offer(b.Identity(), step.take)
		Check(t, err)
		examine(t, path).Finds("space", step.want, "larger region").Finds("size", doctor.Warning, "should have 2 MiB", "xsctl resize")
	}

	Check(t, grant.DrainRegion(path, [16]byte{}))
	before := Must(os.ReadFile(path))
	out, errs, exit := look(t, "doctor --ompi-info= "+path)
	if exit != 1 || !strings.Contains(out, "this guest is drained") || !strings.Contains(out, "Cure: unless it is being migrated, run xsctl resume") || !strings.Contains(errs, "2 of ") {
		t.Errorf("status %d:\n%s%s", exit, out, errs)
	}
	if !bytes.Equal(Must(os.ReadFile(path)), before) {
		t.Error("the region was changed")
	}
}

func TestDoctorOfWhatIsNotThere(t *testing.T) {
	damaged := Must(os.ReadFile(abandoned(t)))
	t.Chdir(t.TempDir())
	copy(damaged[8:], "nonsense")
	Check(t, os.WriteFile("damaged", damaged, 0o600), os.WriteFile("foreign", bytes.Repeat([]byte("x"), 1<<20), 0o600),
		os.WriteFile("default.region.json", []byte("{"), 0o600))
	examine(t, "missing damaged foreign").Finds("region", doctor.Broken, "does not exist", "xsctl region create").
		Finds("region", doctor.Broken, "is damaged", "create it again").Finds("region", doctor.Broken, "another program's data")
	examine(t, "--state-dir . foreign").Finds("records", doctor.Broken, "default.region.json is damaged")
	examine(t, "foreign --ompi-info no-such-ompi_info").Finds("component", doctor.Warning, "not on the PATH")
	examine(t, "foreign --ompi-info true").Finds("component", doctor.Broken, "another program")
	examine(t, "--connect qemu+unix:///session?socket=none").Finds("libvirt", doctor.Broken, "start libvirtd")

	// A daemon that hangs up.
	socket := Must(net.Listen("unix", "rude"))
	defer socket.Close()
	go func() {
		if conn, err := socket.Accept(); err == nil {
			conn.Close()
		}
	}()
	examine(t, "--connect qemu+unix:///session?socket=rude").Finds("libvirt", doctor.Broken, "did not open")
}

func TestDoctorTellsAFailingOmpiInfoFromAMissingOne(t *testing.T) {
	t.Chdir(t.TempDir())
	examine(t, "region --ompi-info false").Finds("component", doctor.Broken, "false --version to see why")
	examine(t, "region --ompi-info ./absent").Finds("component", doctor.Broken, "name Open MPI's ompi_info")
}
