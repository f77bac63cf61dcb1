package measure

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/xensock/xensock/internal/xsbench/samefloor"
)

const (
	// burstTime is short, so that a burst sees one floor. That changes about once a second.
	burstTime = 4 * time.Millisecond
	// On a slow path a burst is longer, for the sake of wantedMessages. With
	// fewer, it would time little but the two ends waking up.
	longBurstTime, wantedMessages = 100 * time.Millisecond, 16
	// minRounds are run however slow the path is.
	minRounds = 3
)

// A series is all that is measured at one size.
type series struct {
	size   int
	cells  []cell // by contender
	rounds int
	spent  time.Duration
	// bursts has the median of each, between its two floors.
	bursts     []samefloor.Sample
	floor      histogram
	floorTrips int
}

// A cell is one contender at one size. Times are one way, for one message, in ns.
type cell struct {
	contender Contender
	next      burst
	times     histogram
	route     Route
}

type leader struct {
	session
	plan  Plan
	clock time.Duration
}

// Lead runs the plan with a peer that is in Follow. Between bursts it reports
// the share of the work that is done, from 0 to 1.
func Lead(ctx context.Context, end End, plan Plan, progress func(done float64)) (Result, error) {
	l := &leader{session: session{End: end}, plan: plan, clock: clockStep()}
	defer l.close()
	if err := l.open(ctx, &plan); err != nil {
		return Result{}, err
	}
	var all []*series
	var requests []RequestRow
	var err error
	if plan.Test == Requests {
		requests, err = l.requests(ctx, progress)
	} else {
		all, err = l.sweep(ctx, progress)
	}
	if err == nil {
		// Xen is slow to take back a page that its reader still has mapped.
		l.unmapPeer()
		err = l.sendControl(order{})
	}
	if err == nil {
		err = l.recvControl(new(outcome))
	}
	if err != nil {
		return Result{}, err
	}
	return l.result(all, requests), nil
}

// sweep gives the next round to the size that is furthest behind. So all sizes
// are spread over the whole run, and see the same changes in the floor.
func (l *leader) sweep(ctx context.Context, progress func(float64)) ([]*series, error) {
	var all []*series
	for _, size := range l.plan.Sizes {
		all = append(all, &series{size: size})
	}
	done := func(s *series) float64 {
		return min(1, float64(s.spent)/float64(l.plan.Time), float64(s.rounds)/minRounds)
	}
	for {
		var sum float64
		for _, s := range all {
			sum += done(s)
		}
		progress(sum / float64(len(all)))
		s := slices.MinFunc(all, func(a, b *series) int { return cmp.Compare(done(a), done(b)) })
		if done(s) == 1 {
			return all, nil
		} else if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		start := now()
		if err := l.round(ctx, s); err != nil {
			return nil, err
		}
		s.spent += now() - start
	}
}

// round gives each contender one burst. Each round begins with a different contender.
func (l *leader) round(ctx context.Context, s *series) error {
	for _, contender := range l.contenders[len(s.cells):] {
		first, err := l.calibrate(ctx, contender, l.plan.step(s.size))
		if err != nil {
			return err
		}
		s.cells = append(s.cells, cell{contender: contender, next: first})
	}
	for turn := range s.cells {
		i := (s.rounds + turn) % len(s.cells)
		c := &s.cells[i]
		t, err := l.time(ctx, order{Contender: c.contender, Burst: c.next})
		if err != nil {
			return err
		}
		var times histogram
		trips := float64(c.next.Batch * c.next.Window)
		if l.plan.Test == Latency {
			trips *= 2
		}
		for _, sample := range t.samples {
			times.add(float64(max(sample, 1)) / trips)
		}
		median := times.median()
		c.times.merge(times)
		c.route.Add(t.route)
		c.next.fit(time.Duration(median * trips))
		s.bursts = append(s.bursts, samefloor.Sample{Contender: i, Before: t.before, Time: median, After: t.after})
		if l.floor != nil {
			s.floor.add(t.before)
			s.floor.add(t.after)
			s.floorTrips += t.floorTrips
		}
	}
	s.rounds++
	return nil
}

// Add counts a burst's bytes. If any burst used TCP, the reason for that is the one kept.
func (r *Route) Add(more Route) {
	if r.TCP == 0 || more.TCP > 0 {
		r.Why = more.Why
	}
	r.Shared += more.Shared
	r.TCP += more.TCP
}

// fit sizes the burst for samples of the given length.
func (b *burst) fit(sample time.Duration) {
	length := min(max(burstTime, wantedMessages*sample/time.Duration(b.Window)), longBurstTime)
	b.Samples = int(max(1, min(length/max(sample, 1), maxSamples)))
	b.Warm = min(b.Samples*b.Batch/8, maxBatch-1)
}

// calibrate warms a contender up, and returns its first burst.
func (l *leader) calibrate(ctx context.Context, contender Contender, st step) (burst, error) {
	b := burst{step: st, Samples: 1, Batch: 1}
	quickest := MaxTime
	// The quickest of three timings counts. One is enough if the steps are very slow.
	for timings := 0; timings < 3 && (timings == 0 || quickest < 10*burstTime); {
		t, err := l.time(ctx, order{Contender: contender, Burst: b})
		if err != nil {
			return b, err
		}
		if elapsed := t.samples[0]; elapsed >= max(burstTime/8, clockShare*l.clock) || b.Batch == maxBatch {
			quickest = min(quickest, elapsed/time.Duration(b.Batch))
			timings++
		} else {
			b.Batch *= 4
		}
	}
	b.Batch = batchFor(quickest, l.clock)
	b.fit(quickest * time.Duration(b.Batch))
	return b, nil
}

// A timing is the result of one order: the burst's samples, and the floor before and after.
type timing struct {
	samples       []time.Duration
	before, after float64
	floorTrips    int
	route         Route
}

func (l *leader) time(ctx context.Context, o order) (t timing, err error) {
	if err := l.sendControl(o); err != nil {
		return t, err
	}
	var tripsBefore, tripsAfter int
	start := l.Link.Route()
	if t.before, tripsBefore, err = l.floor.lead(ctx, l.clock); err != nil {
		return t, err
	}
	if t.samples, err = l.lead(l.transports[o.Contender], o.Burst); err != nil {
		return t, err
	}
	if t.after, tripsAfter, err = l.floor.lead(ctx, l.clock); err != nil {
		return t, err
	}
	t.floorTrips = tripsBefore + tripsAfter
	t.route = l.Link.Route().since(start)

	var peer outcome
	err = l.recvControl(&peer)
	if fault := l.verifier.firstFault(); fault != nil {
		return t, corrupted(o.Contender, l.own, fault.Error())
	} else if peer.Error != "" {
		return t, corrupted(o.Contender, l.peer, peer.Error)
	}
	return t, err
}

// Follow does what the peer's Lead asks for, until that is done.
func Follow(ctx context.Context, end End) error {
	s := &session{End: end}
	defer s.close()
	if err := s.open(ctx, nil); err != nil {
		return err
	}
	for {
		var o order
		if err := s.recvControl(&o); err != nil {
			return err
		}
		if o.Workload != nil {
			if err := s.followWorkload(ctx, *o.Workload); err != nil {
				return err
			}
			continue
		}
		if o.Contender == "" {
			s.unmapPeer()
			return s.sendControl(outcome{})
		}
		if err := s.followBurst(ctx, o); err != nil {
			return err
		}
		fault := s.verifier.firstFault()
		err := s.sendControl(outcomeOf(fault))
		if fault != nil {
			return corrupted(o.Contender, s.own, fault.Error())
		} else if err != nil {
			return err
		}
	}
}

func (s *session) followBurst(ctx context.Context, o order) error {
	t, known := s.transports[o.Contender]
	if !known {
		return fmt.Errorf("the peer asks for %q, which was not set up", o.Contender)
	} else if err := o.Burst.check(); err != nil {
		return err
	}
	if err := s.floor.follow(ctx); err != nil {
		return err
	}
	if err := s.follow(t, o.Burst); err != nil {
		return err
	}
	return s.floor.follow(ctx)
}

func corrupted(c Contender, at hello, fault string) error {
	return fmt.Errorf("data was corrupted on its way over %s to %s: %s", c, at.Machine.Host, fault)
}
