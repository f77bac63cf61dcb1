package metrics

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/xensock/xensock/internal/admin/inventory"
	"github.com/xensock/xensock/internal/shm/procstatus"
	. "github.com/xensock/xensock/internal/testkit"
)

func TestEachFailureToListenHasItsCure(t *testing.T) {
	for cause, cure := range map[error]string{
		syscall.EADDRINUSE:    "a free port",
		syscall.EADDRNOTAVAIL: "this machine's addresses",
		syscall.EACCES:        "from 1024 up",
		syscall.EMFILE:        "ulimit -n",
	} {
		if err := explainListen(cause); !strings.Contains(err.Error(), cure) {
			t.Errorf("want %q in: %v", cure, err)
		}
	}
}

func TestGuestsCannotFloodAScrape(t *testing.T) {
	var p inventory.Process
	for i := range maxPeerRows + 50 {
		p.Links = append(p.Links, procstatus.Row{Peer: fmt.Sprint(i), TCPSent: 1})
	}
	series, sums := map[string]int{}, map[string]float64{}
	for _, family := range Must(gather(inventory.Snapshot{Processes: []inventory.Process{p}})) {
		for _, m := range family.Metric {
			series[family.GetName()]++
			sums[family.GetName()] += m.GetCounter().GetValue()
		}
	}
	if series["xensock_peer_bytes_total"] != 4*maxPeerRows || sums["xensock_process_bytes_total"] != maxPeerRows+50 {
		t.Error(series, sums)
	}
}
