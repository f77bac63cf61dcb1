//go:build mpi

package e2e

import (
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// isolated runs mpirun in a network namespace of its own, on all its interfaces.
// The one beside loopback leads nowhere. Open MPI 5 needs it to start other hosts.
func (m openMPI) isolated(ctx context.Context, output io.Writer, args []string) error {
	const setUp = `ip link set lo up; ip link add eth0 type veth; ip address add 192.0.2.1/24 dev eth0; ip link set eth0 up; exec "$@"`
	cmd := m.Local(ctx, append([]string{"--oversubscribe"}, args...)...)
	cmd.Path = Must(exec.LookPath("unshare"))
	unshare := []string{"unshare", "--net"}
	if os.Getuid() != 0 {
		unshare = append(unshare, "--map-current-user", "--keep-caps")
	}
	cmd.Args = slices.Concat(unshare, []string{"sh", "-ec", setUp, "sh"}, cmd.Args)
	cmd.Env = slices.DeleteFunc(cmd.Env, func(setting string) bool { return strings.HasSuffix(setting, "if_include=lo") })
	cmd.Env = append(cmd.Env, "TMPDIR="+Must(os.MkdirTemp(programDir, "job")))
	cmd.Stdout, cmd.Stderr = output, output
	return cmd.Run()
}

// twoHosts has mpirun take two addresses of the loopback network for hosts.
func (m openMPI) twoHosts() string { return m.hosts("rsh-here", "127.0.0.2,127.0.0.3") }

// hosts has mpirun reach a list of hosts through one of the scripts in testdata.
func (m openMPI) hosts(rsh, list string) string {
	agent := "--mca rtc ^hwloc --mca plm_rsh_no_tree_spawn 1 --mca plm_rsh_agent "
	if m.major >= 5 {
		agent = "--prtemca plm_ssh_no_tree_spawn 1 --prtemca plm_ssh_agent "
	}
	return agent + Must(filepath.Abs("testdata/"+rsh)) + " --bind-to none --host " + list
}

// acrossHosts starts a job with a slot on each of two hosts, which are both this machine.
func (m openMPI) acrossHosts(t *testing.T, words ...string) *job {
	return m.withSlots(t, "127.0.0.2,127.0.0.3", words...)
}

// withSlots is acrossHosts for any list of loopback addresses. Each host gets a name of
// its own, without which the ranks of Open MPI 5 disagree on who is their neighbour.
func (m openMPI) withSlots(t *testing.T, hosts string, words ...string) *job {
	options := m.hosts("rsh-named", hosts)
	return launcher(m.isolated).start(t, append([]string{options}, words...)...)
}

// script returns a command that runs the lines given, and then its own arguments.
func script(t *testing.T, lines ...string) string {
	path := filepath.Join(t.TempDir(), "script")
	Check(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\nexec \"$@\"\n"), 0o644))
	return "sh " + path
}

// onRankOne returns a command that puts a prefix before its arguments, for that rank alone.
func onRankOne(t *testing.T, prefix string) string {
	return script(t, `[ "$OMPI_COMM_WORLD_RANK" != 1 ] || exec `+prefix+` "$@"`)
}
