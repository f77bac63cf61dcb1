// Soak runs checked traffic between processes that share a region file, while it
// drains the region, cuts their links, and stops and kills them. It prints a table over
// time, and fails at the first thing that those faults do not explain.
//
// The seed fixes sizes, contents and the choice of faults, but not their timing.
package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"
	"time"
)

func main() {
	workIfTold()
	p := plan{settle: patience}
	flag.DurationVar(&p.length, "time", 30*time.Second, "how long to run")
	flag.Uint64Var(&p.seed, "seed", 0, "the seed of an earlier run; 0 picks one")
	flag.StringVar(&p.dir, "dir", "/dev/shm", "where to make the region file")
	flag.Parse()
	if p.length < time.Second || flag.NArg() > 0 {
		fmt.Fprintln(os.Stderr, "soak: give -time of a second or more, as in -time 30m, and no other words")
		os.Exit(2)
	}
	if p.seed == 0 {
		p.seed = 1 + rand.Uint64N(1e9)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := p.run(ctx, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "soak: failed with seed %d: %v\n", p.seed, err)
		os.Exit(1)
	}
}
