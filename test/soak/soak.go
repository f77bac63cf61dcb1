package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/syncx"
)

const (
	workers = 4
	// The survivors are never killed, so that leaks show. They keep two streams and a
	// job open for the whole run.
	survivors  = 2
	visitors   = 4 // other sessions at any time
	regionSize = 64 << 20
	// patience is how long anything may take before it counts as a hang.
	patience = time.Minute
)

// The ways to fail, besides an error that no fault explains.
var (
	errSpoilt = errors.New("the traffic is spoilt")
	errHang   = errors.New("a hang")
	errLeak   = errors.New("a leak")
)

type plan struct {
	length time.Duration
	seed   uint64
	dir    string
	env    []string      // for the workers
	settle time.Duration // how long they have at the end to give all back
}

// A soak is the supervisor's state.
type soak struct {
	plan
	region string
	// ctx ends with the first failure.
	ctx  context.Context
	fail context.CancelCauseFunc

	sessions, drains, kills, stops atomic.Uint64
	// These count the cuts of links between ranks, and of links between the processes of sockets.
	rankCuts, socketCuts atomic.Uint64

	mu      sync.Mutex
	places  [workers]*child
	started int
	ofDead  counts
}

func (p plan) run(ctx context.Context, out io.Writer) error {
	dir, err := os.MkdirTemp(p.dir, "xensock-soak-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	s := &soak{plan: p, region: filepath.Join(dir, "region")}
	if _, err := grant.CreateRegion(s.region, regionSize, 0o600); err != nil {
		return err
	}
	s.ctx, s.fail = context.WithCancelCause(ctx)
	defer s.fail(nil)
	fmt.Fprintf(out, "Seed %d, for %v. Memory and descriptors are those of the %d workers that are never killed.\n\n", p.seed, p.length, survivors)
	if err = s.supervise(out); err == nil {
		return nil
	}
	s.fail(err)
	// Go's answer to SIGQUIT shows where each goroutine waits.
	if errors.Is(err, errHang) {
		s.dismiss(syscall.SIGQUIT)
	}
	s.dismiss(syscall.SIGKILL)
	return err
}

func (s *soak) supervise(out io.Writer) error {
	for place := range workers {
		if err := s.replace(place); err != nil {
			return err
		}
	}
	var before [survivors]usage
	for place := range before {
		if err := s.await("at the start", func() error {
			before[place] = s.at(place).latest.Load().usage
			return unless(before[place].Heap > 0, "worker %d does not report", place)
		}); err != nil {
			return err
		}
	}
	t := newTable(s, out)
	s.exercise(t)
	if err := context.Cause(s.ctx); err != nil {
		t.row()
		return err
	}
	err := s.checkEnd(before, t.resident)
	t.row()
	if err != nil {
		return err
	}
	fmt.Fprintln(out)
	for place, was := range before {
		c := s.at(place)
		fmt.Fprintf(out, "At rest, %s has %v. It began with %v.\n", c.name, c.latest.Load().usage, was)
	}
	s.dismiss(syscall.SIGKILL)
	return errors.Join(s.checkPages(0), context.Cause(s.ctx))
}

// exercise runs traffic until the last fault is over.
func (s *soak) exercise(t *table) {
	faults, endFaults := context.WithTimeout(s.ctx, s.length)
	defer endFaults()
	traffic, endTraffic := context.WithCancel(s.ctx)
	var sequence uint64
	random := func() *rand.Rand {
		sequence++
		return rand.New(rand.NewPCG(s.seed, sequence))
	}
	var causing, talking sync.WaitGroup
	for _, o := range []order{{Medium: streams}, {Medium: streams, Rests: true}, {Medium: messages}} {
		r := random()
		talking.Go(func() { s.session(traffic, r, o, s.at(0), s.at(1)) })
	}
	for range visitors {
		r := random()
		talking.Go(func() { s.visits(traffic, r) })
	}
	cause := func(calm time.Duration, fault func(*rand.Rand) error) {
		r := random()
		causing.Go(func() { s.repeat(faults, r, calm, fault) })
	}
	cause(longestCalm, s.kill)
	cause(longestCalm, s.stop)
	cause(2*longestCalm, s.drain)
	cause(longestCalm/8, s.cut)
	t.follow()
	causing.Wait()
	r := random()
	if err := s.await("before the first cuts", func() error { return s.checkCuts(r) }); err != nil {
		s.fail(err)
	}
	// Drains seldom leave a stream in peace for long enough.
	if err := s.await("after the last fault", s.checkStreams); err != nil {
		s.fail(err)
	}
	endTraffic()
	talking.Wait()
}

// checkCuts passes once both kinds of link have been cut, and until then cuts more.
func (s *soak) checkCuts(r *rand.Rand) error {
	missing := errors.Join(
		unless(s.rankCuts.Load() > 0, "no link between ranks has been cut"),
		unless(s.socketCuts.Load() > 0, "no link between the processes of sockets has been cut"))
	if missing == nil {
		return nil
	}
	return errors.Join(missing, s.cut(r))
}

// checkStreams passes once streams have changed their path in every way.
func (s *soak) checkStreams() error {
	total := s.total()
	return errors.Join(
		unless(total.Joins > 0, "no stream has moved to shared memory"),
		unless(total.Overflows > 0, "no stream has gone on over TCP from a full ring"),
		unless(total.Idles > 0, "no idle stream has given its pages back"))
}

func (s *soak) checkEnd(before [survivors]usage, resident []int) error {
	err := s.awaitFor(s.settle, func() error {
		errs := []error{s.checkPages(workers)} // a status page each
		for place, was := range before {
			now := s.at(place).latest.Load()
			errs = append(errs, unless(now.Open == 0, "sessions are open"), checkRest(was, now.usage))
		}
		return errors.Join(errs...)
	}, errLeak)
	total := s.total()
	return errors.Join(err, checkTrend(resident),
		unless(total.Shared > 0, "no bytes went over shared memory"),
		unless(total.Switches > 0, "no link switched"),
		unless(s.kills.Load() > 0, "no worker was killed"))
}

// replace starts a worker in a place that is empty, or whose worker is gone.
func (s *soak) replace(place int) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.started
	s.started++
	ip := fmt.Sprintf("127.83.%d.%d", n/250%250, n%250+1)
	c, err := startChild(fmt.Sprint("worker ", n), posting{s.region, ip, s.seed}, s.env, s.fail)
	if err != nil {
		return err
	} else if old := s.places[place]; old != nil {
		s.ofDead.add(old.latest.Load().counts)
	}
	s.places[place] = c
	return nil
}

func (s *soak) at(place int) *child {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.places[place]
}

func (s *soak) dismiss(how syscall.Signal) {
	for place := range workers {
		if c := s.at(place); c != nil {
			c.kill(how)
		}
	}
}

// total adds up the counts of all workers so far, and the survivors' usage.
func (s *soak) total() report {
	s.mu.Lock()
	defer s.mu.Unlock()
	sum := report{counts: s.ofDead}
	for place, c := range s.places {
		r := c.latest.Load()
		sum.add(r.counts)
		sum.OnTCP += r.OnTCP
		if place < survivors {
			sum.Resident += r.Resident
			sum.Descriptors += r.Descriptors
		}
	}
	return sum
}

// await waits until check passes.
func (s *soak) await(when string, check func() error) error {
	return s.awaitFor(patience, check, fmt.Errorf("%w %s", errHang, when))
}

func (s *soak) awaitFor(limit time.Duration, check func() error, otherwise error) error {
	for start := time.Now(); s.ctx.Err() == nil; syncx.Sleep(s.ctx, reportEvery/2) {
		if err := check(); err == nil {
			return nil
		} else if time.Since(start) > limit {
			return fmt.Errorf("%w: after %v, %w", otherwise, limit, err)
		}
	}
	return context.Cause(s.ctx)
}
