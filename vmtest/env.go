package vmtest

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xensock/xensock/internal/guest/agentproto"
	"github.com/xensock/xensock/vmtest/internal/xen"
)

const systemPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// mpiEnv lets a plain mpirun start ranks in other guests. A command line's
// --mca overrides any of it.
var mpiEnv = []string{
	"OMPI_ALLOW_RUN_AS_ROOT=1",
	"OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
	"OMPI_MCA_plm_rsh_agent=" + agentproto.RshPath,
	"PRTE_MCA_plm_ssh_agent=" + agentproto.RshPath,
	// /tmp will not do: it shows the host's session directories, and may even
	// be the shared working directory.
	"OMPI_MCA_orte_tmpdir_base=/dev/shm",
	"PRTE_MCA_prte_tmpdir_base=/dev/shm",
	// Open MPI 5 takes a guest's slots for its CPUs, and refuses to bind more ranks than it has.
	"PRTE_MCA_hwloc_default_binding_policy=none",
	// Looking for GPUs and network adapters that no guest has would take a
	// large part of each job's start-up under emulation.
	"HWLOC_PLUGINS_PATH=/nonexistent",
	"HWLOC_COMPONENTS=-linux:pci,-linux:io",
	"OMPI_MCA_mtl=^ofi,psm,psm2",
}

// jobKey lets Go ranks in different guests meet under any launcher. They cannot
// make a key file, as the home directory is read-only.
var jobKey = "OMPI_MCA_btl_xensock_key=" + rand.Text()

// guestEnv is the environment of every command. Later settings win.
func guestEnv(cfg Config) []string {
	env := []string{"PATH=" + guestPath(cfg.BinDir, os.Getenv("PATH")), "XSVM_ACCEL=" + cfg.Accel.String(), jobKey}
	// These say where the host's programs find their parts.
	for _, name := range []string{"HOME", "LD_LIBRARY_PATH"} {
		if value, ok := os.LookupEnv(name); ok {
			env = append(env, name+"="+value)
		}
	}
	return slices.Concat(env, mpiEnv, cfg.Env)
}

// xenEnv is added to guestEnv in a Xen domain.
func xenEnv(role agentproto.Role, x xen.Xen, env []string) []string {
	value := func(name string) string {
		for _, setting := range slices.Backward(env) {
			if v, ok := strings.CutPrefix(setting, name+"="); ok {
				return v
			}
		}
		return ""
	}
	if role == agentproto.DomU {
		return []string{"PATH=" + value("PATH") + ":" + x.Tools}
	}
	return []string{
		// These come first, in case the host has another version of Xen.
		"PATH=" + x.Tools + ":" + value("PATH"),
		"LIBXL_SAVE_HELPER=" + filepath.Join(x.Tools, "libxl-save-helper"),
		"LD_LIBRARY_PATH=" + strings.TrimSuffix(x.Libraries+":"+value("LD_LIBRARY_PATH"), ":"),
	}
}

// guestPath adds the system directories because commands run as root.
func guestPath(binDir, hostPath string) string {
	var dirs []string
	for _, dir := range slices.Concat([]string{agentproto.ToolDir, binDir}, filepath.SplitList(hostPath), filepath.SplitList(systemPath)) {
		if dir != "" && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return strings.Join(dirs, ":")
}
