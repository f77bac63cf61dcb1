package measure

import (
	"errors"
	"os"

	"github.com/xensock/xensock/internal/sys/machine"
)

// A Machine is where one end runs.
type Machine struct {
	Host       string `json:"host"`
	Hypervisor string `json:"hypervisor"`
	Emulated   bool   `json:"emulated"`
}

func newHello(plan *Plan) (hello, error) {
	host, hostErr := os.Hostname()
	boot, bootErr := machine.BootID()
	cpu := machine.Processor()
	h := hello{Version: version, Boot: boot, Machine: Machine{Host: host, Hypervisor: machine.Hypervisor(), Emulated: cpu.Emulated}}
	if h.Machine.Hypervisor == "none" && cpu.Virtual {
		h.Machine.Hypervisor = "other"
	}
	if plan != nil {
		h.Verify, h.Compare = plan.Verify, plan.Compare
	}
	return h, errors.Join(hostErr, bootErr)
}
