//go:build mpi

package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// listeners runs a job across two hosts, and returns the IPv4 addresses and the ports at which rank 1 listens.
// The tcp BTL listens on every address at once, and is left out.
func (m openMPI) listeners(t *testing.T, options string) (addresses []string, ports []int) {
	t.Helper()
	dir := t.TempDir()
	stop, list := filepath.Join(dir, "stop"), filepath.Join(dir, "list")
	// Rank 1's shell looks from inside the job's namespace, once there is a link.
	watch := script(t, `[ "$OMPI_COMM_WORLD_RANK" != 1 ] || {`,
		`(while kill -0 $$ && ! grep -q memfd:xensock /proc/$$/maps; do sleep 0.05; done; ss -4Hltnp | grep "pid=$$," >`+list+`; touch `+stop+`) &`, `}`)
	m.acrossHosts(t, options, watch, m.program("traffic"), "until", stop).passes().routes(0, viaLocal)
	for _, found := range regexp.MustCompile(`([1-9][\d.]+):(\d+) `).FindAllStringSubmatch(string(Must(os.ReadFile(list))), -1) {
		addresses, ports = append(addresses, found[1]), append(ports, Must(strconv.Atoi(found[2])))
	}
	slices.Sort(addresses)
	return addresses, ports
}

func TestSitesFirewallSettingsAreTheDefaults(t *testing.T) {
	t.Parallel()
	const loopback, ethernet = "127.0.0.1", "192.0.2.1"
	const sitePorts = " --mca btl_tcp_port_min_v4 40000 --mca btl_tcp_port_range_v4 5000"
	onBothVersions(t, func(t *testing.T, m openMPI) {
		for _, c := range []struct {
			options, address string
			firstPort        int
		}{
			{unnamed + " --mca btl_tcp_if_include 192.0.2.0/24" + sitePorts, ethernet, 40000},
			// Open MPI does not load the tcp BTL for these.
			{"--mca btl_tcp_if_exclude eth" + sitePorts, loopback, 40000},
			{"--mca btl_tcp_if_include lo if_include=eth0 port_min=50000" + sitePorts, ethernet, 50000},
		} {
			addresses, ports := m.listeners(t, c.options)
			if !slices.Equal(addresses, []string{c.address}) || ports[0] < c.firstPort || ports[0] >= c.firstPort+10 {
				t.Errorf("%s: rank 1 listens on %v, at %v", c.options, addresses, ports)
			}
		}
	})
}

func TestSitesFirewallSettingsHarmNoJob(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		program := m.program("traffic") + " all 1"
		launch := launcher(m.isolated)
		// Each rank's tcp BTL needs one of the two ports.
		launch.start(t, "-n 2 --mca btl xensock,tcp,self --mca btl_tcp_port_min_v4 40000 --mca btl_tcp_port_range_v4 2", program).passes().
			bypasses(0, 1, "btl_tcp_port_range_v4 is 2", "need 4 ports")
		// This job's two ranks have room, but that of the job beside it would be gone.
		m.acrossHosts(t, unnamed, "--mca btl_tcp_port_min_v4 40000 --mca btl_tcp_port_range_v4 3", program).passes().
			bypasses(0, 1, "btl_tcp_port_range_v4 is 3")
		m.acrossHosts(t, unnamed, "--mca btl_tcp_port_min_v4 -1", program).passes().routes(0, viaLocal)
		alias := script(t, "ip address replace 192.0.2.9/24 dev eth0 label eth0:1")
		m.acrossHosts(t, "--mca btl_tcp_if_include eth0:1", alias, program).passes().routes(0, viaLocal)
		launch.start(t, "-n 2 --mca btl_tcp_if_include ib0", program).passes().routes(0, viaLocal)
		m.acrossHosts(t, "--mca btl_tcp_if_include ib0", program).fails(hang, "no address to listen on", "btl_tcp_if_include")
	})
}
