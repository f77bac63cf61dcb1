//go:build libxensock

package libxensock

import (
	"fmt"
	"os/exec"
	"testing"

	"github.com/xensock/xensock/internal/testkit/seed"
)

func TestRelocate(t *testing.T) {
	program := compile(t, "relocate")
	check := func(name, says string, command ...string) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			out, _ := exec.Command(command[0], command[1:]...).CombinedOutput()
			expect(t, string(out), "^"+says+"passed\n$")
		})
	}
	sample := fmt.Sprint(seed.Value(t))
	for scenario, says := range map[string]string{
		"threads": "", "main_thread_ended": "", "signals": "", "stops": "", "blocked_calls": "", "part": "",
		"tracer_killed": "", "process_killed": "",
		"seccomp":  `the program has a seccomp filter.*\(run it without the filter\)\n`,
		"debugger": `process \d+ is tracing the program.*\(detach that debugger\)\n`,
	} {
		check(scenario, says, program, scenario, sample)
		check(scenario+" unprivileged", says, program, scenario, sample, "unprivileged")
	}
	check("stuck_thread", `thread \d+ did not pause within 1 s .*\n`, program, "stuck_thread", sample)
	check("not_dumpable", `the program is not dumpable.*\n`, program, "not_dumpable", sample, "unprivileged")
	check("valgrind", `the program runs under Valgrind.*\n`, "valgrind", "-q", "--tool=none", program, "refusal", sample)
}
