//go:build mpi

package e2e

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/xensock/xensock/btl"
	. "github.com/xensock/xensock/internal/testkit"
)

func ompiInfo(t *testing.T, env ...string) string {
	cmd := exec.Command("ompi_info", "--param", "btl", "xensock", "--parsable")
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("ompi_info: %v\n%s", err, out)
	}
	return string(out)
}

func TestEveryParameterHasHelp(t *testing.T) {
	t.Parallel()
	out := ompiInfo(t, "OMPI_MCA_mca_base_component_path="+componentDir()+":SYSTEM_DEFAULT")
	for _, p := range btl.Parameters() {
		if !strings.Contains(out, btl.Prefix+p.Name+":help:"+p.Help) {
			t.Errorf("no help for %s in:\n%s", p.Name, out)
		}
	}
}

func TestEagerLimitIsObeyed(t *testing.T) {
	// The limit includes ob1's longest header, of 56 bytes.
	here.start(t, "-n 2 eager_limit=2KiB", traffic, "eager 1992 1993").passes("eager\nwaits\n")
	here.start(t, "-n 2 eager_limit=64K", traffic, "eager 65480 65481").passes("eager\nwaits\n")
}

func TestFragmentLimitsAreObeyed(t *testing.T) {
	t.Parallel()
	// Each fragment adds a header of 32 bytes, so the bytes sent tell how many there were.
	const size, header = 100000, 32
	for _, c := range []struct{ first, later int }{{0, 128}, {20000, 128}, {20000, 4096}} {
		j := here.start(t, fmt.Sprintf("-n 2 rndv_eager_limit=%d max_send_size=%d", c.first, c.later), traffic, "one", fmt.Sprint(size)).passes()
		room := c.later - header
		fragments := 1 + (size-c.first+room-1)/room
		if got := j.reports()[[2]int{0, 1}].shmSent; got != int64(size+header*fragments) {
			j.fatalf("%+v: %d bytes were sent, which is not %d fragments", c, got, fragments)
		}
	}
}

func TestFragmentsAreLongerOnTCP(t *testing.T) {
	t.Parallel()
	const size = 1000000
	for backends, fragment := range map[string]int64{"local": 32 << 10, "none": 254 << 10} {
		j := here.start(t, "-n 2 rndv_eager_limit=0 backends="+backends, traffic, "one", fmt.Sprint(size)).passes()
		if fragments := 2 + size/(fragment-32); j.sent(0, 1) != size+32*fragments {
			j.fatalf("%s: that is not %d fragments", backends, fragments)
		}
	}
}

func TestShortRestGoesInHalvesOnARing(t *testing.T) {
	t.Parallel()
	const size = 40000
	for backends, fragments := range map[string]int64{"local": 3, "none": 2} {
		j := here.start(t, "-n 2 backends="+backends, traffic, "one", fmt.Sprint(size)).passes()
		if j.sent(0, 1) != size+32*fragments {
			j.fatalf("%s: that is not %d fragments", backends, fragments)
		}
	}
}

func TestRingSizeIsObeyed(t *testing.T) {
	t.Parallel()
	for _, size := range []int64{4 << 10, 64 << 10} {
		j := here.start(t, fmt.Sprint("-n 2 ring_size=", size), traffic, "one 100000000").passes()
		if got := j.reports()[[2]int{0, 1}].ring; got != size {
			j.fatalf("a ring of %d bytes, want %d", got, size)
		}
	}
}

func TestFlagsAndThePipelineAreObeyed(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		// The receiver's bytes grow by the same amount with each put, and with each get.
		replies := func(parameters ...string) int64 {
			const fixed = "-n 2 eager_limit=4k rndv_eager_limit=0"
			return m.start(t, fixed, strings.Join(parameters, " "), m.program("traffic"), "one 1000000").passes().routes(0, viaLocal).sent(1, 0)
		}
		plain := replies("flags=send rdma_pipeline_frag_size=1000")
		put := replies("flags=send,put min_rdma_pipeline_size=999999") - plain
		get := replies("flags=send,get")
		if put <= 0 || get == plain {
			t.Fatalf("%d bytes for sends, %d more for a put, %d for a get", plain, put, get)
		}
		for parameters, want := range map[string]int64{
			"flags=3 min_rdma_pipeline_size=1000000":                                  plain,
			"flags=3 rdma_pipeline_send_length=997000":                                plain,
			"flags=3 rdma_pipeline_frag_size=100000 rdma_pipeline_send_length=299999": plain + 8*put,
			"flags=3 put_limit=100000 rdma_pipeline_send_length=300000":               plain + 7*put,
			"flags=5 get_limit=99999":                                                 11 * get,
			"flags=7 min_rdma_pipeline_size=1000000":                                  get,
			"flags=7 min_rdma_pipeline_size=999999":                                   plain + put,
		} {
			if got := replies(parameters); got != want {
				t.Errorf("%s: the receiver sent %d bytes, want %d", parameters, got, want)
			}
		}
		m.start(t, "-n 2 flags=7 backends=none eager_limit=4k rdma_pipeline_send_length=0 min_rdma_pipeline_size=64k", m.program("traffic"), "near 4096 65536").
			passes().routes(0, viaTCP)
	})
}

func TestFormerNameEndsTheJob(t *testing.T) {
	t.Parallel()
	onBothVersions(t, func(t *testing.T, m openMPI) {
		m.start(t, "-n 1 max_rdma_size=1M", m.program("traffic"), "all 1").fails(hang, "btl_xensock_max_rdma_size", "set rdma_pipeline_frag_size instead")
	})
}

func TestPortsAreObeyed(t *testing.T) {
	// The first port of the range is taken.
	taken := Must(net.Listen("tcp", "127.0.0.1:0"))
	defer taken.Close()
	port := taken.Addr().(*net.TCPAddr).Port
	where := fmt.Sprint("-n 2 if_include=127.0.0.1/32 port_min=", port)
	here.start(t, where, "port_range=1", traffic, "one 1").fails(hang, fmt.Sprintf("no port from %d to %d is free", port, port), "port_range")

	stop := filepath.Join(t.TempDir(), "stop")
	j := here.start(t, where, "port_range=20", traffic, "until", stop)
	pids := j.ready()
	sockets := string(Must(exec.Command("ss", "-Hltnp").Output()))
	for _, pid := range pids {
		var host string
		var got int
		found := regexp.MustCompile(fmt.Sprintf(`(?m)(\S+):(\d+) .*pid=%d,`, pid)).FindAllStringSubmatch(sockets, -1)
		if len(found) == 1 {
			Must(fmt.Sscan(found[0][1]+" "+found[0][2], &host, &got))
		}
		if host != "127.0.0.1" || got <= port || got >= port+20 {
			t.Errorf("process %d listens at %q; want only 127.0.0.1, above %d", pid, found, port)
		}
	}
	Check(t, os.WriteFile(stop, nil, 0o600))
	j.passes()
}

func TestBadValueEndsTheJob(t *testing.T) {
	t.Parallel()
	// Even where another BTL could have carried it.
	openMPI4.acrossHosts(t, "--mca btl default ring_size=3M", traffic, "one 1").fails(hang, "btl_xensock_ring_size", "2048k or 4096k")
	here.start(t, "-n 2 if_include=nosuch0", traffic, "one 1").fails(hang, "no address to listen on", "lo (127.0.0.1)")
}

func TestExclusivity(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ options, via string }{
		"below vader":            {"--mca btl xensock,vader,self", viaOther},
		"below vader by default": {"--mca btl default", viaOther},
		"above tcp":              {"--mca btl xensock,tcp,self", viaLocal},
		"below tcp if not near":  {"--mca btl xensock,tcp,self backends=none", viaOther},
		"raised above vader":     {"--mca btl xensock,vader,self exclusivity=70000", viaLocal},
		"lowered below tcp":      {"--mca btl xensock,tcp,self exclusivity=10", viaOther},
	} {
		t.Run(name, func(t *testing.T) {
			here.start(t, "-n 2", c.options, traffic, "all 1 1000000").passes().routes(0, c.via).routes(1, c.via)
		})
	}
}
