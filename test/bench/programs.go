package main

import (
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
)

// An application is one of Debian's MPI programs, with its input.
type application interface {
	command() []string
	rows() []row
	// judged runs a job of the command, fails if its results are wrong, and otherwise adds its figures.
	judged(job contender, ranks int) contender
}

// programs runs real programs on two cores, with a rank for each core and with two.
func (b bench) programs(ctx context.Context) error {
	for _, program := range []string{"lmp", "hpcc"} {
		_, err := exec.LookPath(program)
		if err != nil {
			return fmt.Errorf("%w (run scripts/install-deps bench)", err)
		}
	}
	melt, err := b.newLAMMPS(ctx)
	if err != nil {
		return err
	}
	challenge := hpcc{dir: b.dir, template: b.e2eFile("hpccinf.txt")}
	for _, ranks := range []int{2, 4} {
		if err := b.compareApplication(ctx, "LAMMPS", melt, ranks); err != nil {
			return err
		}
		if err := b.compareApplication(ctx, "HPCC", challenge, ranks); err != nil {
			return err
		}
	}
	return nil
}

// compareApplication gives each of xensock's ranks a host, so Open MPI cannot know if they share cores.
// The peers' ranks are on one host, and are then told to yield.
func (b bench) compareApplication(ctx context.Context, name string, app application, ranks int) error {
	title := fmt.Sprintf("%s, %d ranks", name, ranks)
	if !b.picked.MatchString(title) {
		return nil
	}
	command := b.onOwnCores(app.command())
	peerOptions := oneHost(ranks)
	if ranks > len(b.cores) {
		cores := strconv.Itoa(b.cores[0]) + "," + strconv.Itoa(b.cores[1])
		command = append([]string{"taskset", "-c", cores}, app.command()...)
		peerOptions = append(peerOptions, yielding...)
	}
	command = append([]string{"--wdir", b.dir}, command...)
	measured := func(job contender) contender { return app.judged(withCost(job), ranks) }
	stock := b.stock(b.system())
	return tally{
		title: title + " on two cores",
		own:   []entrant{{"xensock", measured(local(ctx, b.system(), b.hosts(ranks), b.overRegion(), command))}},
		peers: []entrant{
			{"`vader`", measured(local(ctx, stock, peerOptions, ownSharedMemory("vader", true), command))},
			{"`tcp`", measured(local(ctx, stock, peerOptions, overTCP, command))},
		},
		rows: slices.Concat(costRows, app.rows()), rounds: cmp.Or(*rounds, 3),
	}.print()
}
