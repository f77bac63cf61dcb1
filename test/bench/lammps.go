package main

import (
	"context"
	"fmt"
	"math"
	"path/filepath"
	"strings"
)

// lammps runs testdata/melt.lammps, and expects the final state that one rank reaches alone.
type lammps struct {
	input    string
	expected meltState
}

// A meltState has the number of atoms, the temperature, the potential energy and the pressure.
type meltState [4]float64

// meltTolerance is relative. It allows for rounding, which depends on how the atoms are divided among ranks.
const meltTolerance = 1e-6

func (b bench) newLAMMPS(ctx context.Context) (lammps, error) {
	l := lammps{input: filepath.Join(b.testdata, "melt.lammps")}
	out, err := local(ctx, b.stock(b.system()), oneHost(1), mca("btl", "self"), l.command())()
	if err != nil {
		return l, fmt.Errorf("LAMMPS on one rank: %w\n%s", err, out)
	}
	l.expected, _, err = parseMelt(out)
	return l, err
}

func (l lammps) command() []string { return []string{"lmp", "-log", "none", "-in", l.input} }

func (lammps) rows() []row { return []row{{key: "loop", label: "The time steps alone, s"}} }

func (l lammps) judged(job contender, _ int) contender {
	return func() (string, error) {
		out, err := job()
		if err != nil {
			return out, err
		}
		state, seconds, err := parseMelt(out)
		if err != nil {
			return out, err
		}
		for i, expected := range l.expected {
			agrees := math.Abs(state[i]-expected) <= meltTolerance*math.Abs(expected)
			if !agrees {
				return out, fmt.Errorf("LAMMPS ended in the state %v, but one rank alone ends in %v", state, l.expected)
			}
		}
		return out + figureLine("loop", seconds), nil
	}
}

func parseMelt(out string) (state meltState, seconds float64, err error) {
	_, rest, _ := strings.Cut(out, "\nLoop time of ")
	_, err = fmt.Sscan(rest, &seconds)
	if err != nil {
		return state, 0, fmt.Errorf("LAMMPS printed no loop time: %w", err)
	}
	_, rest, _ = strings.Cut(rest, "\nstate ")
	_, err = fmt.Sscan(rest, &state[0], &state[1], &state[2], &state[3])
	if err != nil {
		return state, 0, fmt.Errorf("LAMMPS printed no final state: %w", err)
	}
	return state, seconds, nil
}
