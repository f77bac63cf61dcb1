package report

import (
	"strings"
	"testing"

	"github.com/xensock/xensock/internal/xsbench/measure"
)

func result(test measure.Test) measure.Result {
	return measure.Result{
		Test: test,
		Ends: [2]measure.Machine{{Host: "vm1", Hypervisor: "xen"}, {Host: "vm2", Hypervisor: "xen", Emulated: true}},
		Rows: []measure.Row{
			{Size: 1024, Contender: measure.Xensock, Path: measure.OverShared, Why: "pages", Samples: 2000, PerSample: 1, Median: 512, P99: 999.7},
			{Size: 1024, Contender: measure.TCP, Samples: 9, PerSample: 1, Median: 20480, Ratio: 40},
			{Size: 1024, Contender: measure.Floor, Samples: 30, PerSample: 8, Median: 64, Ratio: 0.125, RatioFloor: 64},
		},
		LeftOut: []measure.LeftOut{{Contender: measure.Unix, Why: "two kernels"}},
	}
}

func TestTable(t *testing.T) {
	for test, phrases := range map[measure.Test][]string{
		measure.Latency: {
			"1 KiB xensock shm 512 ns 1.00 µs - 2000 1", "tcp 20.5 µs - - 9 1 ~40.0x faster", "floor 64.0 ns - - 30 8 8.00x slower",
			"vm2 (hypervisor: xen, emulated)", "figures are emulated", "Path shm: pages.", "Left out: unix (two kernels)",
		},
		measure.Bandwidth: {"shm 2.00 GB/s 1.02 GB/s -", "tcp 50.0 MB/s", "floor 64.0 ns"},
		measure.Rate:      {"shm 1.95 M/s 1.00 M/s -", "tcp 48.8 k/s", "floor 64.0 ns"},
	} {
		var out strings.Builder
		if err := Table(&out, result(test)); err != nil {
			t.Fatal(err)
		}
		for _, phrase := range phrases {
			if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), phrase) {
				t.Errorf("no %q in:\n%s", phrase, &out)
			}
		}
	}
}

func TestChartOfOneSize(t *testing.T) {
	var out strings.Builder
	if err := SVG(&out, result(measure.Latency)); err != nil {
		t.Fatal(err)
	}
	for _, phrase := range []string{">1 KiB<", ">10 ns<", ">1 µs<", ">100 µs<", "emulated", "fill:#FFFFFF", "sans-serif"} {
		if !strings.Contains(out.String(), phrase) {
			t.Errorf("the chart lacks %q", phrase)
		}
	}
	if strings.Contains(out.String(), "NaN") || strings.Contains(out.String(), "vm1") {
		t.Errorf("the chart has a point that is nowhere, or a host's name:\n%s", &out)
	}
}
