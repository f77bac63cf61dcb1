//go:build mpi

package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/xensock/xensock/internal/admin/doctor"
	"github.com/xensock/xensock/internal/shm/procstatus"
	. "github.com/xensock/xensock/internal/testkit"
	"github.com/xensock/xensock/internal/testkit/doctortest"
)

// xsctlHere runs a command that looks at one region, and at no records.
func xsctlHere(t *testing.T, region string, args ...string) *exec.Cmd {
	return exec.CommandContext(t.Context(), filepath.Join(build, "bin", "xsctl"), append(args, "--json", "--state-dir", t.TempDir(), region)...)
}

// A statusReport is part of what xsctl status --json prints.
type statusReport struct {
	Regions []regionSpace
	Xen     *struct {
		Domain int
		Name   string
		Budget int64 `json:"budget_bytes"`
		Free   int64 `json:"free_bytes"`
		Guests []struct {
			Name    string
			Drained bool
		}
	}
	Processes []struct {
		Guest, Command, Rank string
		PID                  int
		Links                []procstatus.Row
	}
}

type regionSpace struct {
	Usable int64 `json:"usable_bytes"`
	Free   int64 `json:"free_bytes"`
}

// awaitRanks waits until status shows each rank of "traffic until", once, sending
// to the other through a region and not over TCP.
func awaitRanks(t *testing.T, pids [2]int, status func() string) (s statusReport) {
	t.Helper()
	Eventually(t, "status shows both ranks", func() bool {
		s = statusReport{}
		Check(t, json.Unmarshal([]byte(status()), &s))
		var seen []string
		for _, p := range s.Processes {
			for _, l := range p.Links {
				if l.Shared == 1 && l.Backend == viaRegion && l.SharedSent > 0 && l.SharedReceived > 0 && l.TCPSent == 0 {
					seen = append(seen, fmt.Sprintf("%.6s %d %s %.6s", p.Rank, p.PID, p.Command, l.Peer))
				}
			}
		}
		slices.Sort(seen)
		return slices.Equal(seen, []string{fmt.Sprintf("rank 0 %d traffic rank 1", pids[0]), fmt.Sprintf("rank 1 %d traffic rank 0", pids[1])})
	})
	return s
}

func TestStatusOfAJob(t *testing.T) {
	region, stop := RegionFile(t, 16<<20), filepath.Join(t.TempDir(), "stop")
	j := here.start(t, "-n 2 backends=region --mca btl_xensock_region", region, traffic, "until", stop)
	status := func() string { return string(Must(xsctlHere(t, region, "status").Output())) }
	if s := awaitRanks(t, j.ready(), status); s.Regions[0].Free == s.Regions[0].Usable {
		t.Errorf("%+v", s)
	}
	Check(t, os.WriteFile(stop, nil, 0o644))
	j.passes().routes(0, viaRegion)
	var s statusReport
	Check(t, json.Unmarshal([]byte(status()), &s))
	if len(s.Processes) > 0 || s.Regions[0].Free != s.Regions[0].Usable {
		t.Errorf("after the job: %+v", s)
	}
}

func TestDoctorOfTheComponent(t *testing.T) {
	t.Parallel()
	region, garbage := RegionFile(t, 1<<20), t.TempDir()
	Check(t, os.WriteFile(filepath.Join(garbage, "mca_btl_xensock.so"), []byte("no library"), 0o644))
	examine := func(t *testing.T, m openMPI, components string) doctortest.Report {
		cmd := xsctlHere(t, region, "doctor", "--ompi-info", m.Tool("ompi_info"))
		// With no SYSTEM_DEFAULT, a xensock that is installed stays out of sight.
		cmd.Env = append(os.Environ(), "OMPI_MCA_opal_mca_base_component_path="+components)
		out, err := cmd.Output()
		return doctortest.Read(t, string(out), err != nil)
	}
	onBothVersions(t, func(t *testing.T, m openMPI) {
		examine(t, m, m.Components).Healthy().Finds("component", doctor.OK, "Open MPI "+m.name)
		examine(t, m, t.TempDir()).Healthy().Finds("component", doctor.Warning, "does not find it")
		examine(t, m, garbage).Finds("component", doctor.Broken, "cannot load it", "make component")
		alone := t.TempDir()
		Check(t, os.WriteFile(filepath.Join(alone, "mca_btl_xensock.so"), Must(os.ReadFile(m.component())), 0o644))
		examine(t, m, alone).Finds("component", doctor.Broken, "libxensock-go.so: No such file", "install xensock again")
		for _, file := range []string{"libxensock-go.so", "mca_osc_xensock.so", "mca_hook_xensock.so"} {
			Check(t, os.Symlink(filepath.Join(m.Components, file), filepath.Join(alone, file)))
		}
		examine(t, m, alone).Healthy().Finds("component", doctor.Warning, "but not mca_coll_xensock.so", "install all")
	})
	examine(t, openMPI5, openMPI4.Components).Finds("component", doctor.Broken, "built for Open MPI 4.1", "this is Open MPI 5", "make component")
	examine(t, openMPI4, openMPI5.Components).Finds("component", doctor.Broken, "make component")
}

func TestDoctorOfOpenMPIsSettings(t *testing.T) {
	t.Parallel()
	region := RegionFile(t, 1<<20)
	onBothVersions(t, func(t *testing.T, m openMPI) {
		examine := func(settings ...string) doctortest.Report {
			cmd := xsctlHere(t, region, "doctor", "--ompi-info", m.Tool("ompi_info"))
			cmd.Env = append(os.Environ(), "OMPI_MCA_opal_mca_base_component_path=SYSTEM_DEFAULT:"+m.Components)
			for _, setting := range settings {
				cmd.Env = append(cmd.Env, "OMPI_MCA_"+setting)
			}
			out, err := cmd.Output()
			return doctortest.Read(t, string(out), err != nil)
		}
		examine("pml=^ucx", "mtl=^ofi").Healthy().Finds("selection", doctor.OK)
		// RHEL's Open MPI leaves out no PML.
		examine("pml=^v", "mtl=^ofi").Healthy().Finds("selection", doctor.Warning, "may prefer ucx to ob1", "--mca pml ob1")
		examine("pml=^ucx", "mtl=ofi").Healthy().Finds("selection", doctor.Warning, "may prefer cm to ob1")
		examine("pml=ucx").Finds("selection", doctor.Broken, "pml = ucx", "environment")
		examine("pml=ob1", "btl=tcp,self").Healthy().Finds("selection", doctor.Warning, "btl = tcp,self", "leaves xensock out")
	})
}
