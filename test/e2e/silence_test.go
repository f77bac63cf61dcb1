//go:build mpi

package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// These test that no job goes without shared memory in silence.

// atSite returns m's launcher, for an Open MPI whose system-wide file has the lines given, and no others.
func (m openMPI) atSite(t *testing.T, lines ...string) launcher {
	return locally(m.Installation, siteSettings(t, lines...)[0])
}

// siteSettings writes that file. It returns the variable with which ranks read it, and
// the one with which the mpirun of Open MPI 5 reads it for them.
func siteSettings(t *testing.T, lines ...string) []string {
	home := t.TempDir()
	dir := filepath.Join(home, "etc")
	Check(t, os.Mkdir(dir, 0o755), os.WriteFile(filepath.Join(dir, "openmpi-mca-params.conf"), []byte(strings.Join(lines, "\n")+"\n"), 0o644))
	// The copy of Open MPI 5 takes the path to start at its own root.
	return []string{"OPAL_SYSCONFDIR=" + strings.Repeat("/..", 20) + dir, "OMPIHOME=" + home}
}

// ucxWins are a site's settings with which UCX takes every job, as on RHEL.
var ucxWins = []string{"btl = ^openib,ofi,uct", "pml_ucx_tls = any", "pml_ucx_devices = any"}

const (
	overSharedMemory = "-n 2 -x UCX_TLS=posix,self"
	lazyModex        = "--mca pmix_base_async_modex 1 --mca pmix_base_collect_data 0"
	notInUse         = "not in use: Open MPI chose the ucx PML"
)

func (j *job) printsOnce(text string) *job {
	j.t.Helper()
	if count := strings.Count(j.output(), text); count != 1 {
		j.fatalf("the output has %q %d times", text, count)
	}
	return j
}

func TestNamingXensockSelectsOb1(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		program := overSharedMemory + " " + m.program("bystander") + " environment"
		rhel := m.atSite(t, ucxWins...)
		rhel.start(t, unnamed, program).passes().printsOnce(notInUse)
		rhel.start(t, program).passes("OMPI_MCA_pml=[]").routes(0, viaLocal)
		rhel.start(t, "--mca pml ^cm", program).passes("OMPI_MCA_pml=[^cm]").routes(0, viaLocal)
		rhel.start(t, "--mca btl ^openib,ofi,uct,"+m.sharedMemoryBTL, "require_shm=1", program).passes().routes(0, viaLocal)
		fixed := append(ucxWins, "pml = ucx")
		m.atSite(t, fixed...).start(t, program).passes().routes(0, viaLocal)
		locally(m.Installation, siteSettings(t, fixed...)...).start(t, program).passes().routes(0, viaLocal)
	})
}

func TestUsersOwnPMLIsObeyed(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		program := overSharedMemory + " " + m.program("traffic") + " one 1"
		rhel := m.atSite(t, ucxWins...)
		rhel.start(t, "--mca pml ucx report=0", program).passes("add --mca pml ob1").printsOnce(notInUse)
		rhel.start(t, "--mca pml ucx report=0", unnamed, program).printsOnlyPassed()
		rhel.start(t, "--mca pml ucx require_shm=1", unnamed, program).fails(hang, `require_shm is set: pml is set to "ucx"`)
		// A site's list of BTLs is no reason to take a job off its fabric.
		m.atSite(t, append(ucxWins, "btl = xensock,tcp,self")...).start(t, "report=0", unnamed, program).passes().printsOnce(notInUse)
	})
}

func TestRequiredSharedMemoryTakesWindowsFromUCX(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		m.atSite(t, append(ucxWins, "osc_ucx_priority = 200")...).
			start(t, overSharedMemory, "require_shm=1", yield, m.program("window/server"), "xensock").passes().routes(0, viaLocal).carries(servedBytes, 1)
	})
}

func TestRequiredSharedMemoryTakesWindowsFromOtherBTLs(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		m.acrossHosts(t, "--mca btl ^uct,openib --mca btl_ofi_provider_include sockets require_shm=1", yield, m.program("window/server"), "xensock").
			passes().routes(0, viaLocal).carries(servedBytes, 1)
	})
}

func TestRequiredSharedMemoryUnderAWrapperOfOb1(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		m.start(t, "-n 2 require_shm=1 --mca pml_monitoring_enable 1", m.program("traffic"), "one 1").passes().routes(0, viaLocal)
	})
}

func TestRequiredSharedMemoryInOpenMPI5(t *testing.T) {
	t.Parallel()
	const ends = "ending the job, as require_shm is set"
	openMPI5.start(t, "-n 2 require_shm=1 --mca btl tcp,self", openMPI5.program("sessions")).fails(wellBeforeTimeout, ends)
	openMPI5.start(t, "-n 3 require_shm=1 --with-ft ulfm", onRankOne(t, "prlimit -v1000000000"), openMPI5.program("traffic"), "one 1").
		fails(wellBeforeTimeout, ends, "ulimit -v")
}

func TestRequiredSharedMemoryOrTheReason(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		for _, c := range []struct{ options, reason string }{
			{unnamed + " prlimit -v1000000000", `"ulimit -v"`},
			{unnamed + " if_include=nosuch0", "no address to listen on"},
			{"--mca btl tcp,self", `btl is set to "tcp,self", which leaves xensock out`},
			{"--mca btl xensock,tcp,self exclusivity=100", "the tcp BTL bids 100 for peers, and xensock only 100"},
			{unnamed + " " + onRankOne(t, "env OMPI_MCA_btl_xensock_require_shm=0 OMPI_MCA_btl=tcp,self"), "it has not loaded xensock"},
		} {
			j := m.acrossHosts(t, "require_shm=1", c.options, m.program("traffic"), "one 1").fails(hang, "ending the job, as require_shm is set", c.reason)
			if strings.Contains(j.output(), "passed") {
				j.fatalf("the program ran to its end")
			}
		}
	})
}

func TestReportSaysWhyAnotherBTLHasAPeer(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		program := m.program("traffic") + " all 1"
		m.start(t, "-n 2 --mca btl xensock,self,"+m.sharedMemoryBTL, program).passes().bypasses(0, 1, "on one machine", m.sharedMemoryBTL+" BTL bids 65536")
		m.start(t, "-n 2 --mca btl tcp,self", program).passes().printsOnce(`standing aside: btl is set to "tcp,self"`)
		for options, reason := range map[string]string{
			"exclusivity=10": "the tcp BTL bids 100, and xensock only 10",
			"backends=none":  "backends is none",
			"backends=xen":   "no kernel, region or Xen host ID in common",
			"backends=region region=" + filepath.Join(t.TempDir(), "missing"): "does not exist",
			onRankOne(t, "env OMPI_MCA_btl=tcp,self"):                         "it has not loaded xensock",
		} {
			m.acrossHosts(t, unnamed, options, program).passes().bypasses(0, 1, reason)
		}
		// Open MPI fetches these peers' records only when they are needed, or has them on this machine.
		without := onRankOne(t, "env OMPI_MCA_btl=tcp,self")
		m.acrossHosts(t, unnamed, lazyModex, without, program).passes().bypasses(0, 1, "it has not loaded xensock")
		m.acrossHosts(t, unnamed, lazyModex, program).passes().routes(0, viaLocal)
		m.start(t, "-n 2 --mca btl xensock,tcp,self", without, program).passes().bypasses(0, 1, "it has not loaded xensock")
		// A peer that xensock has got, and never used, is not among them.
		if j := m.start(t, "-n 3", m.program("bystander"), "holdings").passes(); strings.Contains(j.output(), "path=other") {
			j.fatalf("the report gives a peer away")
		}
	})
}

func TestMisspeltParameterIsNamed(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		tune := filepath.Join(t.TempDir(), "tune")
		Check(t, os.WriteFile(tune, []byte("--mca btl_xensock_eager 4k\n"), 0o644))
		site := m.atSite(t, "btl = ^openib,ofi,uct", "pml = ob1", "btl_xensock_ringsize = 64k")
		site.start(t, "-n 2 report=0 requre_shm=1 rendezvous=:7000 --tune", tune, unnamed, m.program("traffic"), "one 1").passes().
			printsOnce("ignoring btl_xensock_requre_shm: there is no such parameter; the nearest is btl_xensock_require_shm").
			printsOnce("ignoring btl_xensock_ringsize").printsOnce("the nearest is btl_xensock_ring_size").
			printsOnce("the nearest is btl_xensock_eager_limit").printsOnce("ignoring btl_xensock_re")
	})
}

func TestRegionShareIsDividedAmongTheRanks(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		region := "-n 3 backends=region region=" + RegionFile(t, 16<<20)
		m.start(t, region, "region_share=18k", m.program("traffic"), "all 1").passes("share of 6 KiB").routes(0, viaTCP, viaTCP)
		j := m.start(t, region, "region_share=768k", m.program("traffic"), "all 5000000 5000000").passes().routes(0, viaRegion, viaRegion)
		var taken int64
		for _, r := range j.reports() {
			taken += r.ring
		}
		if taken > 768<<10 {
			j.fatalf("the job's rings take %d bytes", taken)
		}
	})
}
