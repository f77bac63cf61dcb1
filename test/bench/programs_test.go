package main

import (
	"errors"
	"strings"
	"testing"
)

func printing(out string) contender { return func() (string, error) { return out, nil } }

func TestAWrongStateOfLAMMPSGivesNoFigure(t *testing.T) {
	const loop = "\nLoop time of 1.5 on 2 procs\n"
	melt := lammps{expected: meltState{2048, 1, -5, 3}}
	out, err := melt.judged(printing(loop+"state 2048 1.00000001 -5 3\n"), 2)()
	if err != nil || !strings.HasSuffix(out, "figure loop 1.5\n") {
		t.Errorf("a state within rounding gave %q, %v", out, err)
	}
	for _, wrong := range []string{"state 2047 1 -5 3\n", "state 2048 1 -5.0001 3\n", "state 2048 1 -5 nan\n", ""} {
		if _, err := melt.judged(printing(loop+wrong), 2)(); err == nil {
			t.Errorf("%q passed", wrong)
		}
	}
	failing := func() (string, error) { return loop + "state 2048 1 -5 3\n", errors.New("exit status 1") }
	if _, err := melt.judged(failing, 2)(); err == nil {
		t.Error("a job that failed at its end passed")
	}
}

func TestAFailedCheckOfHPCCGivesNoFigure(t *testing.T) {
	const report = `0 tests completed and failed residual checks.
Success=1
CommWorldProcs=2
HPL_N=1000
HPL_NB=80
HPL_time=0.25
PTRANS_residual=0
MPIRandomAccess_Errors=0
MPIRandomAccess_LCG_Errors=0
MPIFFT_maxErr=1.3e-15
`
	figures, err := hpcc{}.figures(report, 2)
	if err != nil || !strings.Contains(figures, "figure HPL_time 0.25\n") {
		t.Errorf("a good report gave %q, %v", figures, err)
	}
	for right, wrong := range map[string]string{
		"0 tests": "1 tests", "Success=1": "Success=0", "Procs=2": "Procs=1", "N=1000": "N=64", "residual=0": "residual=0.5",
		"Access_Errors=0": "Access_Errors=3", "LCG_Errors=0": "LCG_Errors=3", "1.3e-15": "nan",
	} {
		if _, err := (hpcc{}).figures(strings.Replace(report, right, wrong, 1), 2); err == nil {
			t.Errorf("a report with %q passed", wrong)
		}
	}
}
