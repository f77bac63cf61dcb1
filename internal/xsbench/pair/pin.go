package pair

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/xensock/xensock/internal/sys/machine"
)

// twoCPUs picks from those that the process may use, on different cores if it
// can. Left alone, the kernel would often put two processes that wake each other
// on one.
func twoCPUs() (first, second int, err error) {
	cpus, err := machine.AllowedCPUs()
	if err != nil {
		return 0, 0, err
	}
	for _, cpu := range cpus {
		if core(cpu) != core(cpus[0]) {
			return cpus[0], cpu, nil
		}
	}
	return cpus[0], cpus[len(cpus)-1], nil
}

// core is the same for the threads of one core, and empty if that is not known.
func core(cpu int) string {
	siblings, _ := os.ReadFile(fmt.Sprintf("/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list", cpu))
	return string(siblings)
}

// pin puts the whole process on one CPU, as mpirun does with a rank.
func pin(cpu int) error {
	runtime.GOMAXPROCS(1)
	var want unix.CPUSet
	want.Set(cpu)
	// A thread that has not been moved yet may start another.
	for moved := true; moved; {
		moved = false
		threads, err := os.ReadDir("/proc/self/task")
		if err != nil {
			return err
		}
		for _, thread := range threads {
			var has unix.CPUSet
			id, _ := strconv.Atoi(thread.Name())
			if err = unix.SchedGetaffinity(id, &has); err == nil && has != want {
				moved, err = true, unix.SchedSetaffinity(id, &want)
			}
			if err != nil && !errors.Is(err, unix.ESRCH) {
				return err
			}
		}
	}
	return nil
}
