package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/xensock/xensock/grant"
	"github.com/xensock/xensock/internal/base/syncx"
	"github.com/xensock/xensock/test/internal/sever"
)

const (
	longestCalm  = 4 * time.Second // between kills, and between stops
	longestBurst = 3               // cuts, of which the later ones may hit a reconnection
	longestStop  = 500 * time.Millisecond
	longestDrain = 1500 * time.Millisecond
)

// repeat causes one kind of fault at random times, and at least once.
func (s *soak) repeat(faults context.Context, r *rand.Rand, calm time.Duration, fault func(*rand.Rand) error) {
	for {
		syncx.Sleep(s.ctx, upTo(r, min(calm, s.length/2)))
		if err := fault(r); err != nil {
			s.fail(err)
		}
		if faults.Err() != nil {
			return
		}
	}
}

func (s *soak) kill(r *rand.Rand) error {
	place := survivors + r.IntN(workers-survivors)
	s.at(place).kill(syscall.SIGKILL)
	s.kills.Add(1)
	return s.replace(place)
}

func (s *soak) stop(r *rand.Rand) error {
	c := s.at(r.IntN(workers))
	c.signal(syscall.SIGSTOP)
	syncx.Sleep(s.ctx, upTo(r, longestStop))
	c.signal(syscall.SIGCONT)
	s.stops.Add(1)
	return nil
}

// cut ends connections of a worker's links, and spares those of its streams.
func (s *soak) cut(r *rand.Rand) error {
	c := s.at(r.IntN(workers))
	for range 1 + r.IntN(longestBurst) {
		err := c.sockets(func(socket sever.Socket) {
			count, harms := s.harmsFor(socket)
			if count != nil && harms[r.IntN(len(harms))]() == nil {
				count.Add(1)
			}
		})
		if err != nil {
			return err
		}
		syncx.Sleep(s.ctx, upTo(r, time.Millisecond))
	}
	return nil
}

// harmsFor returns the ways to cut a link's connection and the count of such cuts, or nil for any other socket.
func (s *soak) harmsFor(socket sever.Socket) (*atomic.Uint64, []func() error) {
	flow := socket.Flow()
	switch {
	case socket.ServesSockets():
		return &s.socketCuts, []func() error{socket.HangUp, socket.FIN}
	case socket.Established() && flow.Local.Addr().String() == rankIP && flow.Remote.Addr().String() == rankIP:
		return &s.rankCuts, socket.RankCuts()
	}
	return nil, nil
}

// drain takes all sessions to TCP and back. Every other time a drain that is
// given up comes first, which only some workers notice.
func (s *soak) drain(r *rand.Rand) error {
	var own [16]byte
	if r.IntN(2) == 0 {
		err := grant.DrainRegion(s.region, own)
		syncx.Sleep(s.ctx, upTo(r, longestDrain))
		if err := errors.Join(err, grant.ResumeRegion(s.region, own)); err != nil {
			return err
		}
		syncx.Sleep(s.ctx, upTo(r, longestDrain))
	}
	if err := grant.DrainRegion(s.region, own); err != nil {
		return err
	} else if err := s.await("after a drain", func() error { return s.checkPages(0) }); err != nil {
		return err
	}
	before := s.total()
	if err := s.await("while drained", func() error { return unless(s.total().TCP > before.TCP, "no bytes go over TCP") }); err != nil {
		return err
	}
	syncx.Sleep(s.ctx, upTo(r, longestDrain))
	if err := grant.ResumeRegion(s.region, own); err != nil {
		return err
	}
	s.drains.Add(1)
	return s.await("after a resume", func() error {
		now := s.total()
		return unless(now.OnTCP == 0 && now.Shared > before.Shared, "%d ends are not back on shared memory", now.OnTCP)
	})
}

// checkPages frees the pages of the dead, and allows so many others.
func (s *soak) checkPages(allowed int) error {
	status, err := grant.InspectRegion(s.region)
	if err != nil {
		return err
	}
	used := pagesInUse(status)
	return unless(used <= allowed, "%d pages have not come back, and %d processes have the region open", used-allowed, len(status.Processes))
}

func pagesInUse(s grant.RegionStatus) int {
	return int((s.Space.Total - s.Space.Free) / grant.PageSize)
}

func unless(good bool, format string, args ...any) error {
	if good {
		return nil
	}
	return fmt.Errorf(format, args...)
}
